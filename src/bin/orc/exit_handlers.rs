//! Keeping LLVM's static variables through the program's exit handlers.
//!
//! LLVM makes some of them only when it first compiles, and their destructors would then run before
//! any handler that the program has registered by then. A library must make them all in advance.
//! This command owns its process, so it can stand in front of the C library and pass them over.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

type Register = unsafe extern "C" fn(*const c_void, *mut c_void, *mut c_void) -> c_int;

/// Set before `main`, while the libraries' constructors register their destructors.
static NEXT: LazyLock<Option<Register>> = LazyLock::new(|| {
    // SAFETY: the ABI gives the function this type, and one that is not found is `None`.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"__cxa_atexit".as_ptr())) }
});

/// The linker exports it, because LLVM refers to it.
///
/// # Safety
///
/// As for the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn __cxa_atexit(
    handler: *const c_void,
    argument: *mut c_void,
    library: *mut c_void,
) -> c_int {
    // SAFETY: this is the process's `__cxa_atexit`, and it does as it is told.
    if unsafe { orc_jit::orc_layers::process::should_skip_exit_handler() } {
        return 0;
    }
    // SAFETY: the caller's promise.
    NEXT.map_or(-1, |register| unsafe { register(handler, argument, library) })
}
