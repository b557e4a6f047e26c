//! Calling code that may try to unwind.
//!
//! In a linked program, an exception that leaves `main`, a constructor or a destructor finds no
//! handler, and its runtime calls `std::terminate` with the stack intact. So it is on Linux:
//! the search for a handler ends at our frame. A Rust panic, from a host function that the code
//! called, unwinds as far as that frame and becomes an error.
//!
//! `pthread_exit` cannot unwind Rust's frames. On the main thread, whose stack is never freed, they
//! are abandoned instead, and so go on holding the code that the program's other threads run.

#[cfg(target_os = "linux")]
use std::ffi::{c_int, c_void};

use orc_core::{Address, ExecutorError};

use super::arch;

#[derive(Debug, thiserror::Error)]
#[error("the function at {function} panicked: {message}")]
struct Panicked {
    function: Address,
    message: String,
}

/// Calls `function`, which takes up to three integers or pointers.
///
/// # Safety
///
/// The call must be safe.
pub(super) unsafe fn call(
    function: Address,
    arguments: [usize; 3],
) -> Result<usize, ExecutorError> {
    let [first, second, third] = arguments;
    // SAFETY: as the caller promises.
    let call = || unsafe { arch::call_guarded(first, second, third, function.get() as usize) };
    std::panic::catch_unwind(call).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message = text.or(payload.downcast_ref().copied()).unwrap_or("no message").to_owned();
        ExecutorError::Other(Box::new(Panicked { function, message }))
    })
}

/// The personality routine of [`arch::call_guarded`], as the Itanium C++ ABI defines one.
///
/// # Safety
///
/// Only an unwinder may call it.
#[cfg(target_os = "linux")]
pub(super) unsafe extern "C" fn personality(
    _version: c_int,
    actions: c_int,
    class: u64,
    exception: *mut c_void,
) -> c_int {
    const SEARCH_PHASE: c_int = 1;
    const FORCE_UNWIND: c_int = 8;
    const FATAL_PHASE1_ERROR: c_int = 3;
    const CONTINUE_UNWIND: c_int = 8;
    /// Versions of Rust differ in the order of these bytes.
    const RUST: [u8; 8] = *b"MOZ\0RUST";

    if actions & FORCE_UNWIND != 0 && rustix::thread::gettid() == rustix::process::getpid() {
        // SAFETY: the exception is in flight. The frames that are skipped stay in memory, since
        // they are the main thread's.
        unsafe { arch::resume_at_end_of_stack(exception) };
    }
    let is_panic = class.to_le_bytes() == RUST || class.to_be_bytes() == RUST;
    if actions & SEARCH_PHASE != 0 && !is_panic { FATAL_PHASE1_ERROR } else { CONTINUE_UNWIND }
}
