//! What a first access must leave as it found it.

use std::backtrace::Backtrace;
use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::MaybeUninit;

use crate::access::arch::{call_either, clobber, resolve_with, state_words};
use crate::access::{Variable, Word, block};
use crate::allocator::INTRUDER;
use crate::support::on_new_thread;

#[test]
fn the_resolver_preserves_every_register() {
    let block = block(8, 8, 5);
    let variable = Variable::first_of(&*block);
    let pattern = |index| 0x0123_4567_89ab_cdef_u64.wrapping_mul(index);
    let before: Vec<_> = (1..).map(pattern).take(state_words()).collect();
    INTRUDER.set(Some(clobber));
    for _slow_then_fast in 0..2 {
        let mut after = before.clone();
        let word = Word::fixed(resolve_with(&variable, &mut after));
        assert!(INTRUDER.take().is_none());
        assert_eq!((&after, word.get()), (&before, 5));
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
        call_either(entry, variable);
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
fn a_first_access_fits_a_small_stack() {
    extern "C" fn read(variable: *mut c_void) -> *mut c_void {
        // SAFETY: the test passes a variable that outlives the thread.
        unsafe { &*variable.cast::<Variable>() }.word().get() as *mut c_void
    }
    let block = block(1 << 20, 64, 5);
    let mut variable = Variable::first_of(&*block);
    let (mut attributes, mut thread, mut result) = (MaybeUninit::uninit(), 0, std::ptr::null_mut());
    let size = libc::PTHREAD_STACK_MIN + (8 << 10);
    // SAFETY: the attributes are initialised before use, and the thread is joined.
    unsafe {
        let attributes = attributes.as_mut_ptr();
        libc::pthread_attr_init(attributes);
        assert_eq!(libc::pthread_attr_setstacksize(attributes, size), 0);
        assert_eq!(
            libc::pthread_create(&mut thread, attributes, read, (&raw mut variable).cast()),
            0
        );
        libc::pthread_join(thread, &mut result);
    }
    assert_eq!(result.addr(), 5);
}
