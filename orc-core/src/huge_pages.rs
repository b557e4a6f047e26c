//! Making very large buffers cheaper to fill.

/// Unless its heap has that much free, glibc gives an allocation of this size a mapping of its own,
/// which takes the advice with it when it goes. The heap is the process's to arrange.
const HAS_OWN_MAPPING: usize = 32 << 20;

/// Tells the system that all of `buffer`, which is newly allocated, is about to be written.
///
/// Filling fresh memory is mostly page faults, of which huge pages leave one in hundreds. This does
/// nothing for less than 32 MiB, or on systems other than Linux.
#[inline]
pub fn prefer_huge_pages<T>(buffer: &mut [T]) {
    if size_of_val(buffer) >= HAS_OWN_MAPPING {
        #[cfg(target_os = "linux")]
        advise(buffer.as_mut_ptr().cast(), size_of_val(buffer));
    }
}

#[cfg(target_os = "linux")]
#[cold]
fn advise(start: *mut u8, size: usize) {
    /// A multiple of every size of ordinary page.
    const STEP: usize = 64 << 10;
    let skipped = start.addr().next_multiple_of(STEP) - start.addr();
    let (start, size) = (start.wrapping_add(skipped), (size - skipped) / STEP * STEP);
    // SAFETY: this changes no contents. If it is refused, the pages are ordinary ones.
    unsafe { libc::madvise(start.cast(), size, libc::MADV_HUGEPAGE) };
}
