//! Telling whether a child process can use its parent's connection.
//!
//! The child of a `vfork` can: it shares the parent's memory, where the listener leaves answers.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The process that made it.
pub(super) struct Origin {
    process: u32,
    /// Holds the number of a process until the kernel copies that one's memory.
    mark: Option<&'static AtomicU32>,
}

impl Origin {
    pub(super) fn here() -> Self {
        static MARK: OnceLock<Option<&AtomicU32>> = OnceLock::new();
        let (process, mark) = (std::process::id(), *MARK.get_or_init(word_wiped_on_fork));
        mark.inspect(|mark| mark.store(process, Relaxed));
        Self { process, mark }
    }

    /// Whether this is a process with a copy of the origin's memory.
    pub(super) fn is_left_behind(&self) -> bool {
        std::process::id() != self.process
            && self.mark.is_none_or(|mark| mark.load(Relaxed) != self.process)
    }
}

#[cfg(target_os = "linux")]
fn word_wiped_on_fork() -> Option<&'static AtomicU32> {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

    let (size, access) = (rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the page is new, and is never unmapped.
    unsafe {
        let page = mmap_anonymous(std::ptr::null_mut(), size, access, MapFlags::PRIVATE).ok()?;
        // An emulator may accept any advice, and follow none.
        let takes = |advice| libc::madvise(page, size, advice) == 0;
        (!takes(-1) && takes(libc::MADV_WIPEONFORK)).then(|| AtomicU32::from_ptr(page.cast()))
    }
}

/// The `vfork` of macOS has been a `fork` since version 12.
#[cfg(not(target_os = "linux"))]
fn word_wiped_on_fork() -> Option<&'static AtomicU32> {
    None
}
