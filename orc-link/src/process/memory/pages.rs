//! Whole pages of this process's address space.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;

use orc_core::Segment;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

pub(in crate::process) use crate::process::paging::{down, inside, pointer, size, up};

/// Pages cost nothing, not even a promise of swap space, until they are touched.
const LAZY: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// The pages that `range` touches.
pub(super) fn around(range: &Range<usize>) -> Range<usize> {
    down(range.start)..up(range.end)
}

fn protection(segment: Segment) -> ProtFlags {
    match segment {
        Segment::Code => ProtFlags::READ | ProtFlags::EXEC,
        Segment::Constants => ProtFlags::READ,
        Segment::Data => ProtFlags::READ | ProtFlags::WRITE,
    }
}

/// Puts untouched pages, with the permissions of `segment`, in place of `pages`.
///
/// # Safety
///
/// The caller must own `pages`, and nothing may need their contents.
pub(super) unsafe fn renew(pages: &Range<usize>, segment: Segment) -> io::Result<()> {
    let (start, flags) = (pointer(pages.start), LAZY | MapFlags::FIXED);
    // SAFETY: the caller owns the pages.
    unsafe { mm::mmap_anonymous(start, pages.len(), protection(segment), flags) }?;
    Ok(())
}

/// Puts a private view of `file` in place of `pages`, in one step as other threads see it.
///
/// # Safety
///
/// The file must hold all that anyone needs of the pages' contents.
pub(super) unsafe fn replace(
    pages: &Range<usize>,
    segment: Segment,
    file: impl AsFd,
) -> io::Result<()> {
    let (start, flags) = (pointer(pages.start), LAZY | MapFlags::FIXED);
    // SAFETY: the contents that matter stay the same.
    unsafe { mm::mmap(start, pages.len(), protection(segment), flags, file, 0) }?;
    Ok(())
}

/// Gives `pages` the permissions of `segment`.
///
/// # Safety
///
/// Nothing may need a permission that this takes away.
pub(super) unsafe fn protect(pages: &Range<usize>, segment: Segment) -> io::Result<()> {
    let flags = MprotectFlags::from_bits_retain(protection(segment).bits());
    // SAFETY: as the caller promises.
    Ok(unsafe { mm::mprotect(pointer(pages.start), pages.len(), flags) }?)
}

/// Gives anonymous `pages` back to the system, so that they read as zeros. Unlike [`renew`], this
/// cannot disturb a thread that is reading them, but it fails on pages that are locked in memory.
///
/// # Safety
///
/// Nothing may need their contents.
pub(in crate::process) unsafe fn discard(pages: &Range<usize>) -> io::Result<()> {
    // SAFETY: as the caller promises.
    Ok(unsafe { mm::madvise(pointer(pages.start), pages.len(), Advice::LinuxDontNeed) }?)
}

/// Faults writable `pages` in with one system call, if there are enough of them for that to pay.
pub(in crate::process) fn prefault(pages: &Range<usize>) {
    if pages.len() >= 8 * size() {
        // SAFETY: this changes no contents. Where it fails, the pages are faulted in one by one.
        let _ =
            unsafe { mm::madvise(pointer(pages.start), pages.len(), Advice::LinuxPopulateWrite) };
    }
}

/// Inaccessible pages that nobody else can map until this is dropped.
pub(super) struct Mapping(Range<usize>);

impl Mapping {
    /// Takes `size` bytes at `hint` if they are free, and otherwise where the kernel likes.
    pub(super) fn new(hint: usize, size: usize) -> io::Result<Self> {
        // SAFETY: without `MAP_FIXED`, no existing mapping is affected.
        let start = unsafe { mm::mmap_anonymous(pointer(hint), size, ProtFlags::empty(), LAZY) }?;
        let start = start.expose_provenance();
        Ok(Self(start..start + size))
    }

    pub(super) fn range(&self) -> &Range<usize> {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the pages. If the call fails they merely stay reserved.
        let _ = unsafe { mm::munmap(pointer::<c_void>(self.0.start), self.0.len()) };
    }
}
