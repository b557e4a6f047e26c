//! Keeping the connection and its threads out of the way of a program's signals.

use std::fs::File;
use std::io::{self, Write};
use std::mem::MaybeUninit;

/// The signals that a thread blocks.
#[derive(Clone, Copy)]
pub(super) struct Mask(libc::sigset_t);

impl Mask {
    fn everything() -> Self {
        let mut set = MaybeUninit::zeroed();
        // SAFETY: zeros are a valid set, which the call fills.
        unsafe {
            libc::sigfillset(set.as_mut_ptr());
            Self(set.assume_init())
        }
    }

    /// This thread's.
    pub(super) fn current() -> Self {
        let current = Self::everything().apply();
        current.apply();
        current
    }

    /// Makes this the calling thread's mask, and returns the one that it had.
    pub(super) fn apply(mut self) -> Self {
        let new = self.0;
        // SAFETY: both sets are valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &new, &mut self.0) };
        self
    }
}

/// Writes to a pipe or a socket. If nobody reads it any more, that is an error and no `SIGPIPE`.
#[cfg(not(target_vendor = "apple"))]
pub(super) fn write_all(mut output: &File, bytes: &[u8]) -> io::Result<()> {
    // SAFETY: zeros are an empty set, and both sets are valid.
    let (pipe, before) = unsafe {
        let (mut pipe, mut before) = std::mem::zeroed();
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut before);
        (pipe, Mask(before))
    };
    let result = output.write_all(bytes);
    if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the arguments are valid. The signal is pending for this thread, and is consumed.
        unsafe { libc::sigtimedwait(&pipe, std::ptr::null_mut(), &at_once) };
    }
    before.apply();
    result
}

/// Writes to a pipe or a socket. If nobody reads it any more, that is an error and no `SIGPIPE`.
#[cfg(target_vendor = "apple")]
pub(super) fn write_all(mut output: &File, bytes: &[u8]) -> io::Result<()> {
    /// From `<sys/fcntl.h>`. Darwin sends the signal to the process, so no mask would stop it.
    const F_SETNOSIGPIPE: libc::c_int = 73;
    // SAFETY: the descriptor is open, and the command takes an integer.
    unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(output), F_SETNOSIGPIPE, 1) };
    output.write_all(bytes)
}
