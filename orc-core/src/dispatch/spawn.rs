//! Starting a thread in somebody else's process.

use std::mem::MaybeUninit;

use super::Thread;

/// The size of each stack that is made for users' code or for a JIT's work, which is what a main
/// thread usually has. Only the pages that are touched cost memory.
pub const STACK_SIZE: usize = 8 << 20;

/// Signals that concern the very thread that gets them: its faults.
const OWN_SIGNALS: [libc::c_int; 6] =
    [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS, libc::SIGTRAP];

/// Starts a thread that takes no signal meant for the process. The host may have blocked one in all
/// the threads that it knows of, in order to wait for it.
pub fn spawn_deaf(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<Thread> {
    let (mut blocked, mut previous) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises the one set, and `pthread_sigmask` the other.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        OWN_SIGNALS
            .into_iter()
            .for_each(|signal| _ = libc::sigdelset(blocked.as_mut_ptr(), signal));
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), previous.as_mut_ptr());
    }
    // The new thread inherits the mask, so that there is no moment without it.
    let thread = Thread::start(name, body);
    // SAFETY: the set was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), std::ptr::null_mut()) };
    thread
}
