//! The one way into LLVM.
//!
//! LLVM recurses deeply, and ends the process if the handler of a fatal error returns. So its work
//! runs as a coroutine on a large stack, and the handler suspends that coroutine for good.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use orc_core::fork::{self, Lock};

use super::{exit, fatal, shim};
use crate::Error;

/// Eight times what compilers usually give LLVM. Only the pages that are touched cost memory.
const STACK_SIZE: usize = 64 << 20;

static IDLE_STACKS: Lock<Vec<DefaultStack>> = Lock::new(Vec::new());

thread_local! {
    /// The way out of the innermost coroutine that this thread is running.
    static EXIT: Cell<*const Yielder<(), String>> = const { Cell::new(ptr::null()) };
}

/// Puts back the enclosing coroutine's exit, however the inner one ends.
struct OuterExit(*const Yielder<(), String>);

impl Drop for OuterExit {
    fn drop(&mut self) {
        EXIT.set(self.0);
    }
}

/// A first call can come between a program's `std::call_once` and the function that it runs, which
/// must then find the state that LLVM's own use of `call_once` clears.
struct OnceState([*mut c_void; 2]);

impl OnceState {
    fn put_aside() -> Self {
        let mut state = Self([ptr::null_mut(); 2]);
        // SAFETY: null is how the variables start, and they get their values back in `drop`.
        unsafe { shim::orc_swap_once_state(&mut state.0) };
        state
    }
}

impl Drop for OnceState {
    fn drop(&mut self) {
        // SAFETY: these are the values that this thread had.
        unsafe { shim::orc_swap_once_state(&mut self.0) };
    }
}

/// Runs `work`, which may call LLVM.
///
/// After [`Error::Fatal`], nothing that `work` owned is dropped, and the caller must never again
/// touch an LLVM object that it was using. A nested call gets its own stack, so a fatal error
/// skips no frames but those of the innermost `work`.
pub(crate) fn enter<R>(work: impl FnOnce() -> R) -> Result<R, Error> {
    fork::uninterrupted(|| {
        let _visit = exit::Visit::begin();
        let idle = IDLE_STACKS.lock().pop();
        let stack = idle.map_or_else(|| DefaultStack::new(STACK_SIZE), Ok);
        let stack = stack.map_err(|cause| Error::System {
            action: "map a stack for LLVM",
            cause: cause.kind(),
        })?;
        let _handlers = fatal::Handlers::install();
        let _once = OnceState::put_aside();
        let _outer = OuterExit(EXIT.get());
        let crash_notes = shim::orc_save_crash_notes();

        // SAFETY: the coroutine ends in this function and on this thread, so what `work` borrows
        // outlives it.
        let mut coroutine = unsafe {
            Coroutine::with_stack_unchecked(stack, |exit: &Yielder<(), String>, ()| {
                EXIT.set(exit);
                work()
            })
        };
        let result = match coroutine.resume(()) {
            CoroutineResult::Return(value) => Ok(value),
            CoroutineResult::Yield(reason) => {
                // SAFETY: only LLVM's own objects point into the frames that are given up: the
                // crash notes, which are cut off here, and those that the caller abandons. No
                // `work` holds a lock, a scope of threads or a pinned value while it calls LLVM.
                unsafe {
                    shim::orc_restore_crash_notes(crash_notes);
                    coroutine.force_reset();
                }
                Err(Error::Fatal { reason })
            }
        };
        IDLE_STACKS.lock().push(coroutine.into_stack());
        result
    })
}

/// Makes the innermost [`enter`] on this thread fail. Returns only if there is none.
pub(super) fn abandon(reason: impl FnOnce() -> String) {
    // SAFETY: `EXIT` is set only while its coroutine runs.
    if let Some(exit) = unsafe { EXIT.get().as_ref() } {
        exit.suspend(reason());
    }
}

/// For a program's own handler of `SIGSEGV` and its kin; this crate installs none. If the thread
/// crashed in this crate's LLVM work, calls `first` and makes that work fail with
/// [`Error::Fatal`], never to return. Otherwise it does nothing.
///
/// # Safety
///
/// The handler must run on the thread's current stack, with its signal not blocked. The crash may
/// have followed any damage to memory, so the process should report the error and end.
pub unsafe fn abandon_after_crash(first: impl FnOnce()) {
    abandon(|| {
        first();
        "it crashed, as it can on damaged bitcode or metadata".into()
    });
}
