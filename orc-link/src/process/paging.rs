//! Arithmetic with the pages of this process.

use std::ops::Range;
use std::sync::LazyLock;

pub(super) fn size() -> usize {
    static SIZE: LazyLock<usize> = LazyLock::new(rustix::param::page_size);
    *SIZE
}

/// The start of the page that holds `address`.
pub(super) fn down(address: usize) -> usize {
    address & !(size() - 1)
}

/// The first page boundary that is not below `address`.
pub(super) fn up(address: usize) -> usize {
    down(address + size() - 1)
}

/// The pages that lie wholly inside `range`.
pub(super) fn inside(range: &Range<usize>) -> Range<usize> {
    let start = up(range.start).min(range.end);
    start..down(range.end).max(start)
}

pub(super) fn pointer<T>(address: usize) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address)
}
