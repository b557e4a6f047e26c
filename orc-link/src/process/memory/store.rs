//! Getting bytes into an arena, by the best means that the system allows.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::Segment;
use rustix::fs::MemfdFlags;

use super::arena::Arena;
use super::{mem_file, pages};

/// From this size on, changing permissions twice costs less than the memory file's extra copy.
const BULK: usize = 128 << 10;

/// Cleared once pages could not be made executable again, which `PR_SET_MDWE` forbids.
static CAN_REPROTECT: AtomicBool = AtomicBool::new(true);

/// One segment of an allocation.
pub(super) struct Target {
    pub(super) arena: &'static Arena,
    pub(super) segment: Segment,
    /// Whether it shares no page with another allocation, unless it is data.
    pub(super) owns_pages: bool,
}

impl Target {
    /// # Safety
    ///
    /// The destination must lie in the segment, and none of the segment's code may be running.
    pub(super) unsafe fn store(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        let covered = pages::inside(&(address..address + bytes.len()));
        // SAFETY: as the caller promises. Data is writable, and pages that the bytes cover entirely
        // are nobody else's and hold nothing that is needed.
        unsafe {
            if self.segment == Segment::Data {
                copy(address, bytes);
                return Ok(());
            }
            if self.segment == Segment::Code && covered.len() >= BULK && CAN_REPROTECT.load(Relaxed)
            {
                let (head, rest) = bytes.split_at(covered.start - address);
                let (body, tail) = rest.split_at(covered.len());
                if self.unprotect_and_copy(&covered, covered.start, body).is_ok() {
                    self.store_protected(address, head)?;
                    return self.store_protected(covered.end, tail);
                }
                CAN_REPROTECT.store(false, Relaxed);
                pages::renew(&covered, self.segment)?;
            }
            self.store_protected(address, bytes)
        }
    }

    /// # Safety
    ///
    /// As for [`store`](Self::store).
    unsafe fn store_protected(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        let pages = pages::around(&(address..address + bytes.len()));
        // SAFETY: as the caller promises. Without the memory file, whoever else changes a shared
        // page holds the arena's lock too.
        unsafe {
            let is_stored = match self.owns_pages {
                _ if bytes.is_empty() => true,
                true => self.unprotect_and_copy(&pages, address, bytes).is_ok(),
                false => mem_file::write(address, bytes)?,
            };
            if is_stored {
                return Ok(());
            }
            self.arena.exclusively(|| self.replace_pages(&pages, address, bytes))
        }
    }

    /// Makes `pages` writable, and not executable, for a moment. A failure may leave them so.
    ///
    /// # Safety
    ///
    /// The caller must own the pages, which must cover the destination, and none may be executing.
    unsafe fn unprotect_and_copy(
        &self,
        pages: &Range<usize>,
        address: usize,
        bytes: &[u8],
    ) -> io::Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            pages::protect(pages, Segment::Data)?;
            pages::prefault(pages);
            copy(address, bytes);
            pages::protect(pages, self.segment)
        }
    }

    /// Maps an edited copy over `pages`. This is the last resort, because each use costs a mapping.
    ///
    /// # Safety
    ///
    /// The caller must own the destination. The pages must cover it, and nobody may change them.
    unsafe fn replace_pages(
        &self,
        pages: &Range<usize>,
        address: usize,
        bytes: &[u8],
    ) -> io::Result<()> {
        // SAFETY: all of an arena's regions are readable, and nobody changes these pages.
        let read = |it: Range<usize>| unsafe {
            std::slice::from_raw_parts(pages::pointer(it.start), it.len())
        };
        let mut file = File::from(rustix::fs::memfd_create(c"orc-code", MemfdFlags::CLOEXEC)?);
        [read(pages.start..address), bytes, read(address + bytes.len()..pages.end)]
            .into_iter()
            .try_for_each(|part| file.write_all(part))?;
        // SAFETY: the file differs from the pages only in bytes that the caller owns.
        unsafe { pages::replace(pages, self.segment, file) }
    }
}

/// # Safety
///
/// The destination must be writable, and the caller's.
unsafe fn copy(address: usize, bytes: &[u8]) {
    // SAFETY: as the caller promises.
    unsafe { pages::pointer::<u8>(address).copy_from(bytes.as_ptr(), bytes.len()) };
}
