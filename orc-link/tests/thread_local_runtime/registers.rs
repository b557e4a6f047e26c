//! What a first access must leave as it found it.

use std::arch::asm;
use std::backtrace::Backtrace;
use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::MaybeUninit;

use crate::access::{Variable, Word, block};
use crate::allocator::INTRUDER;
use crate::support::on_new_thread;

/// Changes all that a function may change, and needs an aligned stack.
fn clobber() {
    // SAFETY: only the registers that are declared are changed.
    unsafe {
        *libc::__errno_location() = libc::ENOMEM;
        asm!(
            ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
            "mov \\r, -1",
            ".endr",
            "movaps xmm0, [rsp]",
            "vzeroall",
            clobber_abi("C"),
        );
    }
}

/// Loads registers from `state`, calls the resolver and stores them again.
fn resolve_with(variable: &Variable, state: &mut [u64; 72]) -> Word {
    macro_rules! each_register {
        ($vector:literal, $integer:literal) => {
            concat!(
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n",
                $vector,
                "\n.endr\n",
                "lea r13, [r12 + 512]\n",
                ".irp r, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n",
                $integer,
                "\nadd r13, 8\n.endr",
            )
        };
    }
    let offset;
    // SAFETY: `state` has room for sixteen vectors and eight integers.
    unsafe {
        asm!(
            each_register!("vmovdqu ymm\\n, [r12 + 32 * \\n]", "mov \\r, [r13]"),
            "call [rax]",
            each_register!("vmovdqu [r12 + 32 * \\n], ymm\\n", "mov [r13], \\r"),
            inout("rax") &raw const variable.descriptor => offset,
            in("r12") state,
            out("r13") _,
            clobber_abi("C"),
        );
    }
    Word::fixed(offset)
}

#[test]
fn the_resolver_preserves_every_register() {
    assert!(is_x86_feature_detected!("avx"));
    let block = block(8, 8, 5);
    let variable = Variable::first_of(&*block);
    let before = std::array::from_fn(|index| 0x0101_0101_0101_0101 * (index as u64 + 1));
    INTRUDER.set(Some(clobber));
    for _slow_then_fast in 0..2 {
        let mut after = before;
        let word = resolve_with(&variable, &mut after);
        assert!(INTRUDER.take().is_none());
        assert_eq!((after, word.get()), (before, 5));
    }
}

#[test]
fn a_first_access_preserves_errno_and_aligns_the_stack() {
    for access in [Variable::by_index, Variable::by_descriptor] {
        let block = block(8, 8, 5);
        let variable = Variable::first_of(&*block);
        // SAFETY: this thread's `errno`.
        unsafe { *libc::__errno_location() = libc::EDOM };
        INTRUDER.set(Some(clobber));
        let value = access(&variable).get();
        assert_eq!((std::io::Error::last_os_error().raw_os_error(), value), (Some(libc::EDOM), 5));
        assert!(INTRUDER.take().is_none());
    }
}

#[test]
fn a_backtrace_crosses_a_first_access() {
    thread_local!(static TRACE: RefCell<Option<Backtrace>> = const { RefCell::new(None) });

    #[inline(never)]
    fn outer_frame(entry: u64, variable: &Variable) -> String {
        INTRUDER.set(Some(|| TRACE.set(Some(Backtrace::force_capture()))));
        // SAFETY: each entry point finds its argument where it looks.
        unsafe {
            asm!(
                "call {}", in(reg) entry,
                in("rax") &variable.descriptor, in("rdi") &variable.index,
                clobber_abi("C"),
            );
        }
        TRACE.take().unwrap().to_string()
    }

    let block = block(8, 8, 5);
    let variable = Variable::first_of(&*block);
    for entry in [variable.get_address, variable.descriptor[0]] {
        let trace = on_new_thread(|| outer_frame(entry, &variable));
        assert!(trace.contains("outer_frame") && trace.contains("thread_start"), "{trace}");
    }
}

#[test]
fn a_first_access_fits_a_24_kib_stack() {
    extern "C" fn read(variable: *mut c_void) -> *mut c_void {
        // SAFETY: the test passes a variable that outlives the thread.
        unsafe { &*variable.cast::<Variable>() }.word().get() as *mut c_void
    }
    let block = block(1 << 20, 64, 5);
    let mut variable = Variable::first_of(&*block);
    let (mut attributes, mut thread, mut result) = (MaybeUninit::uninit(), 0, std::ptr::null_mut());
    // SAFETY: the attributes are initialised before use, and the thread is joined.
    unsafe {
        let attributes = attributes.as_mut_ptr();
        libc::pthread_attr_init(attributes);
        assert_eq!(libc::pthread_attr_setstacksize(attributes, 24 << 10), 0);
        assert_eq!(
            libc::pthread_create(&mut thread, attributes, read, (&raw mut variable).cast()),
            0
        );
        libc::pthread_join(thread, &mut result);
    }
    assert_eq!(result.addr(), 5);
}
