//! Getting out of LLVM before the process's exit destroys its static variables.
//!
//! Work that nobody waits for is given up as soon as the exit begins. Other work goes on while the
//! program's exit handlers run, since they may wait for a thread that needs code. Then it is held.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use orc_core::fork;

use super::enter::abandon;

/// An exit that takes longer than this must be waiting for a thread that it holds.
const LONGEST_HOLD: Duration = Duration::from_secs(5);
const POLLING: Duration = Duration::from_micros(100);

static ARE_HANDLERS_SKIPPED: AtomicBool = AtomicBool::new(false);

static IS_HOLDING: AtomicBool = AtomicBool::new(false);
/// How many threads are in LLVM and not held.
static INSIDE: AtomicUsize = AtomicUsize::new(0);

static EXITING: AtomicBool = AtomicBool::new(false);
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static BEGUN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many calls of [`dispensable`] this thread is in.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Whether this thread is counted in [`INSIDE`].
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static IS_EXITING_THREAD: Cell<bool> = const { Cell::new(false) };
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
        std::thread::sleep(POLLING);
    }
}

/// Makes the process's exit, after the handlers that are registered from now on, hold other threads
/// where they enter LLVM or finish a pass. Only the first call counts.
pub(crate) fn hold_threads_at_exit() {
    static GUARD: Once = Once::new();
    // SAFETY: the handler does not unwind, and the C library runs it if we are unloaded.
    fork::uninterrupted(|| GUARD.call_once(|| _ = unsafe { libc::atexit(hold_others) }));
}

extern "C" fn hold_others() {
    wait_for_others();
    IS_EXITING_THREAD.set(true);
    loop {
        IS_HOLDING.store(true, SeqCst);
        if INSIDE.load(SeqCst) <= usize::from(IS_INSIDE.get()) {
            return;
        }
        std::thread::sleep(POLLING);
    }
}

/// For a program's own `__cxa_atexit`; this crate defines none. Tells whether the handler that is
/// being registered comes from this crate's LLVM work, and so must never be run.
///
/// Once this has been called, [`guard_exit`](crate::process::guard_exit) takes no time.
///
/// # Safety
///
/// The caller must be the `__cxa_atexit` that LLVM's references are bound to, and must register
/// nothing when the answer is yes.
pub unsafe fn should_skip_exit_handler() -> bool {
    ARE_HANDLERS_SKIPPED.store(true, SeqCst);
    IS_INSIDE.get()
}

/// Whether the static variables that LLVM makes from now on will never be destroyed.
pub(crate) fn are_exit_handlers_skipped() -> bool {
    ARE_HANDLERS_SKIPPED.load(SeqCst)
}

/// A thread's stay in LLVM. It must lie within [`fork::uninterrupted`].
pub(super) struct Visit {
    is_outermost: bool,
}

impl Visit {
    pub(super) fn begin() -> Self {
        let is_outermost = !IS_INSIDE.replace(true);
        if is_outermost {
            INSIDE.fetch_add(1, SeqCst);
            wait_while_held();
        }
        Self { is_outermost }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if self.is_outermost {
            IS_INSIDE.set(false);
            INSIDE.fetch_sub(1, SeqCst);
        }
    }
}

fn wait_while_held() {
    while IS_HOLDING.load(SeqCst) && IS_INSIDE.get() && !IS_EXITING_THREAD.get() {
        INSIDE.fetch_sub(1, SeqCst);
        let since = Instant::now();
        fork::at_rest(|| {
            while IS_HOLDING.load(SeqCst) && since.elapsed() < LONGEST_HOLD {
                std::thread::sleep(POLLING);
            }
        });
        IS_HOLDING.store(false, SeqCst);
        INSIDE.fetch_add(1, SeqCst);
    }
}

/// Called between passes. Tells whether it is worth calling again.
pub(super) extern "C" fn checkpoint() -> bool {
    let is_dispensable = DEPTH.get() > 0;
    if is_dispensable && EXITING.load(SeqCst) {
        abandon(|| "the process is exiting".into());
    }
    wait_while_held();
    is_dispensable
}
