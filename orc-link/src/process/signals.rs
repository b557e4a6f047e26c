//! Telling whether code was called by a signal handler, where it must not allocate or lock.

use std::ffi::c_int;

/// One more than the number of the last signal.
const SIGNALS: c_int = if cfg!(target_os = "linux") { 65 } else { 32 };

/// These interrupt only code that has gone wrong, and their handlers often have `SA_NODEFER`.
const CRASHES: [c_int; 5] =
    [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV];

/// While a handler runs, its signal is blocked, unless it was installed with `SA_NODEFER`.
///
/// This errs towards yes, but misses a handler that has unblocked its own signal, and one for a
/// crash that never had it blocked. It is safe in a handler.
pub(super) fn may_be_in_handler() -> bool {
    // SAFETY: zeros are a valid set and a valid action, and the calls only fill those in.
    unsafe {
        let mut blocked: libc::sigset_t = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        (1..SIGNALS).any(|signal| {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            // A handler may have put back the default action, so any blocked signal counts.
            libc::sigismember(&blocked, signal) == 1
                || (action.sa_flags & libc::SA_NODEFER != 0 && !CRASHES.contains(&signal))
        })
    }
}
