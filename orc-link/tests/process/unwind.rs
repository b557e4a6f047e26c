use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::{Address, Executor, Memory};
use orc_link::InProcess;

use crate::machine_code::RELAY_SIZE;
use crate::support::*;

/// Puts LLVM's unwinder in front of libgcc's.
const WITH_LLVM_UNWINDER: &[&str] = &["LD_PRELOAD=libunwind.so.1"];

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, usize) -> c_int, data: usize) -> c_int;
    fn _Unwind_GetRegionStart(context: *mut c_void) -> u64;
    fn _Unwind_Find_FDE(address: *mut c_void, bases: *mut [usize; 3]) -> *const c_void;
}

fn is_described(address: Address) -> bool {
    // SAFETY: the address is only searched for.
    !unsafe { _Unwind_Find_FDE(address.as_ptr(), &mut [0; 3]) }.is_null()
}

/// The starts of the functions on the stack, when `relay` calls back.
#[inline(never)]
fn backtrace_through(relay: Address) -> Vec<Address> {
    extern "C" fn visit(context: *mut c_void, starts: usize) -> c_int {
        let starts = Address::new(starts as u64).as_ptr::<Vec<Address>>();
        // SAFETY: this is the unwinder's context, and the vector below.
        unsafe { (*starts).push(Address::new(_Unwind_GetRegionStart(context))) };
        0
    }
    extern "C-unwind" fn trace(starts: usize) {
        // SAFETY: `visit` gets what it expects.
        unsafe { _Unwind_Backtrace(visit, starts) };
    }
    let mut starts = Vec::new();
    // SAFETY: that is what was assembled.
    unsafe { function::<Relay>(relay)(trace, (&raw mut starts).expose_provenance()) };
    starts
}

fn reused_hole() {
    let executor = InProcess::new();
    let [below, old, above] =
        [[1, 1], [2, 3], [4, 4]].map(|it| Assembly::new(0, &it).load(&executor));
    let place = old.functions[0];
    old.assert_unwinds();
    drop(old);
    assert!(!is_described(place + 9));

    let new = Assembly::new(16, &[5]).load(&executor);
    assert_eq!(new.functions[0], place + 16);
    assert!(!is_described(place + 9) && is_described(place + 25));
    let caller = Address::from_ptr(backtrace_through as *const ());
    assert!(backtrace_through(place + 16).windows(2).any(|pair| pair == [place + 16, caller]));
    [below, new, above].iter().for_each(Relays::assert_unwinds);
}

fn churn() {
    let (executor, done) = (InProcess::new(), AtomicBool::new(false));
    let load = |seed: usize| {
        let shapes = (0..1 + seed % 5).map(|it| ((seed + it) % 7) as u8).collect::<Vec<_>>();
        Assembly::new(seed % 3 * 16, &shapes).load(&executor)
    };
    // The objects that stay lie between those that come and go.
    let (stable, mut changing): (Vec<_>, Vec<_>) =
        (0..64).map(|it| (load(it), load(it * 3))).unzip();
    std::thread::scope(|scope| {
        for half in changing.chunks_mut(32) {
            scope.spawn(|| {
                for step in (0..).take_while(|_| !done.load(Relaxed)) {
                    half[step * 7 % 32] = load(step);
                    if step % 512 == 0 {
                        // Makes the table grow and shrink.
                        drop(executor.allocate(&request(3 * MIB, 0, 0)).unwrap());
                        half[0].assert_unwinds();
                    }
                }
            });
        }
        let throw = || (0..100).for_each(|_| stable.iter().for_each(Relays::assert_unwinds));
        let outcomes = [scope.spawn(throw), scope.spawn(throw)].map(|thread| thread.join());
        done.store(true, Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
}

fn foreign_memory() {
    let (executor, assembly) = (InProcess::new(), Assembly::new(0, &[1, 2]));
    // SAFETY: the page is mapped here, filled, and never unmapped.
    let (base, registration) = unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let page = libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_WRITE, flags, -1, 0);
        page.cast::<u8>().copy_from(assembly.bytes.as_ptr(), assembly.bytes.len());
        assert_eq!(libc::mprotect(page, 4096, libc::PROT_READ | libc::PROT_EXEC), 0);
        (Address::from_ptr(page), assembly.register(&executor, Address::from_ptr(page)))
    };
    assert_unwinds(base);
    assert_unwinds(base + RELAY_SIZE as u64);
    drop(registration);
    assert!(!is_described(base + 9) && !is_described(base + RELAY_SIZE as u64 + 9));
}

fn cpp_exception() {
    let (executor, (_directory, path)) = (InProcess::new(), build_library("throwing.cpp", &[]));
    let relays = Assembly::new(0, &[3]).load(&executor);
    // SAFETY: the fixture is harmless, and has this function.
    unsafe {
        let library = executor.open_library(&path).unwrap();
        let catch = function::<extern "C" fn(u64) -> c_int>(address_of(&*library, "catch_through"));
        assert_eq!(catch(relays.functions[0].get()), 42);
    }
}

macro_rules! with_both_unwinders {
    ($($scenario:ident),*) => {$(
        mod $scenario {
            use super::*;

            #[test]
            fn libgcc() {
                alone($scenario);
            }

            #[test]
            fn llvm() {
                alone_with(WITH_LLVM_UNWINDER, || {
                    assert!(is_loaded(c"libunwind.so.1"), "LLVM's libunwind is not installed");
                    $scenario();
                });
            }
        }
    )*};
}

with_both_unwinders!(reused_hole, churn, foreign_memory, cpp_exception);

#[test]
fn dense_functions_are_all_found_even_after_shrinking() {
    let executor = InProcess::new();
    let assembly = Assembly::new(16, &(0..3000).map(|it| (it % 7) as u8).collect::<Vec<_>>());
    let mut request = assembly.request();
    request.segments[orc_core::Segment::Code].size *= 4;
    let mut memory = executor.allocate(&request).unwrap();
    memory.shrink_code(assembly.bytes.len() as u64);
    let neighbour = Assembly::new(0, &[1]).load(&executor);
    assembly.load_into(&executor, memory).assert_unwinds();
    neighbour.assert_unwinds();
}

#[test]
fn more_functions_than_announced_do_not_displace_a_neighbour() {
    alone(|| {
        let (executor, assembly) = (InProcess::new(), Assembly::new(0, &[2; 50]));
        let mut request = assembly.request();
        request.functions = 0;
        let memory = executor.allocate(&request).unwrap();
        let neighbour = Assembly::new(0, &[1]).load(&executor);
        assembly.load_into(&executor, memory).assert_unwinds();
        neighbour.assert_unwinds();
    });
}

#[test]
fn the_unwinder_is_not_called_for_code_in_an_arena() {
    let (_directory, path) = build_library("no_registration.c", &[]);
    alone_with(&[&format!("LD_PRELOAD={}", path.display())], || {
        let assembly = Assembly::new(16, &[1, 2, 3, 4]);
        // Each size needs a new arena, whose file gets the descriptor that the last one had.
        for size in [1024, 300 * MIB, 600 * MIB] {
            let executor = InProcess::new();
            let mut request = assembly.request();
            request.segments[orc_core::Segment::Code].size = size;
            assembly.load_into(&executor, executor.allocate(&request).unwrap()).assert_unwinds();
        }
    });
}

#[test]
fn a_debugger_neither_hangs_nor_complains() {
    let gdb = ["timeout", "60", "gdb", "-nx", "-batch", "-iex", "set auto-load no", "-ex", "run"];
    let launcher = [&gdb[..], &["-ex", "sharedlibrary", "-ex", "continue", "--args"]].concat();
    let output = launch(&launcher, || {
        Assembly::new(0, &[1]).load(&InProcess::new()).assert_unwinds();
        // SAFETY: the debugger takes the signal.
        unsafe { libc::raise(libc::SIGTRAP) };
    });
    if let Some(text) = output.as_ref().map(text_of) {
        assert!(text.contains("1 passed") && text.contains("exited normally"), "{text}");
        assert!(!text.contains("/proc/") && !text.contains("shared library"), "{text}");
    }
}
