//! The calling thread's `errno`.

#[cfg(target_os = "linux")]
use libc::__errno_location as location;
#[cfg(target_os = "macos")]
use libc::__error as location;

/// A C program starts with no error.
pub(super) fn clear() {
    // SAFETY: the C library gives every thread an `errno`.
    unsafe { *location() = 0 };
}

/// For calls that are invisible in the source, which may read `errno` next.
pub(super) fn preserving<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the C library gives every thread an `errno` that lives as long as the thread.
    unsafe {
        let errno = location();
        let saved = *errno;
        let result = work();
        *errno = saved;
        result
    }
}
