//! Getting out of LLVM before the process's exit destroys its static variables.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use orc_core::fork;

use super::enter::abandon;

static EXITING: AtomicBool = AtomicBool::new(false);
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static BEGUN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many calls of [`dispensable`] this thread is in.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Runs `work` that nobody is waiting for, unless the process has begun to exit.
///
/// A program may exit at any moment, and LLVM's static variables then go from under other threads.
/// So the exit waits for `work`. To keep that short, the passes over an
/// [extracted](crate::extract) module stop with [`Error::Fatal`](crate::Error::Fatal).
pub fn dispensable<R>(work: impl FnOnce() -> R) -> Option<R> {
    struct Running;
    impl Drop for Running {
        fn drop(&mut self) {
            DEPTH.set(DEPTH.get() - 1);
            RUNNING.fetch_sub(1, SeqCst);
        }
    }
    // So that the child of a fork counts no thread that it lacks.
    fork::uninterrupted(|| {
        DEPTH.set(DEPTH.get() + 1);
        RUNNING.fetch_add(1, SeqCst);
        let _running = Running;
        if EXITING.load(SeqCst) {
            return None;
        }
        // The newest handler runs first, and LLVM adds more as it first comes to each variable.
        if (BEGUN.fetch_add(1, SeqCst) + 1).is_power_of_two() {
            // SAFETY: the handler does not unwind, and the C library runs it if we are unloaded.
            unsafe { libc::atexit(wait_for_others) };
        }
        Some(work())
    })
}

extern "C" fn wait_for_others() {
    EXITING.store(true, SeqCst);
    while RUNNING.load(SeqCst) > DEPTH.get() {
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Called between passes. Tells whether it is worth calling again.
pub(super) extern "C" fn checkpoint() -> bool {
    let is_dispensable = DEPTH.get() > 0;
    if is_dispensable && EXITING.load(SeqCst) {
        abandon(|| "the process is exiting".into());
    }
    is_dispensable
}
