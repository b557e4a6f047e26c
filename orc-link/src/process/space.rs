//! Which addresses of a region are free. Nothing here touches the memory itself.

use std::collections::BTreeMap;
use std::ops::Range;

use super::paging;

/// How many freed bytes may wait for reuse before their pages go back to the system.
const IDLE_LIMIT: usize = 2 << 20;

/// How many holes that are large enough are tried for a suitable alignment, before settling for
/// one so large that its alignment cannot matter.
const ALIGNMENT_TRIES: usize = 4;

/// A best-fit allocator that keeps nothing for a range in use.
pub(super) struct Space {
    /// Everything from here to `end` is free. No hole adjoins it.
    top: usize,
    end: usize,
    /// The highest that `top` has been since the last trim.
    peak: usize,
    /// The end of each hole, by its start.
    holes: BTreeMap<usize, usize>,
    /// By each hole's size and start: whether it has grown since the last trim.
    by_size: BTreeMap<(usize, usize), bool>,
    /// Bytes freed since the last trim, less those taken again.
    idle: usize,
}

impl Space {
    pub(super) fn new(region: &Range<usize>) -> Self {
        Self {
            top: region.start,
            end: region.end,
            peak: region.start,
            holes: BTreeMap::new(),
            by_size: BTreeMap::new(),
            idle: 0,
        }
    }

    /// The end of the highest range in use.
    #[cfg(target_os = "linux")]
    pub(super) fn top(&self) -> usize {
        self.top
    }

    pub(super) fn take(&mut self, size: usize, align: usize) -> Option<Range<usize>> {
        let taken = self.take_from_hole(size, align).or_else(|| self.take_from_top(size, align))?;
        self.idle = self.idle.saturating_sub(size);
        Some(taken)
    }

    fn take_from_hole(&mut self, size: usize, align: usize) -> Option<Range<usize>> {
        if self.holes.is_empty() {
            return None;
        }
        let at_least = |size| self.by_size.range((size, 0)..).map(|(&(n, at), _)| at..at + n);
        let hole = at_least(size)
            .take(ALIGNMENT_TRIES)
            .find(|hole| align_up(hole.start, align) + size <= hole.end)
            .or_else(|| at_least(size + align).next())?;
        let start = align_up(hole.start, align);
        let grown = self.remove_hole(&hole);
        self.add_hole(hole.start..start, grown);
        self.add_hole(start + size..hole.end, grown);
        Some(start..start + size)
    }

    fn take_from_top(&mut self, size: usize, align: usize) -> Option<Range<usize>> {
        let start = align_up(self.top, align);
        if start + size > self.end {
            return None;
        }
        self.add_hole(self.top..start, self.peak > self.top);
        self.top = start + size;
        self.peak = self.peak.max(self.top);
        Some(start..self.top)
    }

    /// Frees a range that was taken, or the end of one.
    pub(super) fn give(&mut self, mut range: Range<usize>) {
        self.idle += range.len();
        if let Some((&start, &end)) = self.holes.range(..range.start).next_back()
            && end == range.start
        {
            self.remove_hole(&(start..end));
            range.start = start;
        }
        if range.end == self.top {
            self.top = range.start;
            return;
        }
        if let Some(&end) = self.holes.get(&range.end) {
            self.remove_hole(&(range.end..end));
            range.end = end;
        }
        self.add_hole(range, true);
    }

    /// If enough is idle or the top has fallen far, passes the whole pages freed since last time
    /// to `release`. Returns whether it did.
    pub(super) fn trim(&mut self, mut release: impl FnMut(Range<usize>)) -> bool {
        if self.idle.max(self.peak - self.top) < IDLE_LIMIT {
            return false;
        }
        self.idle = 0;
        let peak = std::mem::replace(&mut self.peak, self.top);
        self.by_size
            .range_mut((paging::size(), 0)..)
            .filter_map(|(&(size, at), grown)| std::mem::take(grown).then_some(at..at + size))
            .chain(std::iter::once(self.top..paging::up(peak)))
            .map(|free| paging::inside(&free))
            .filter(|pages| !pages.is_empty())
            .for_each(&mut release);
        true
    }

    fn add_hole(&mut self, hole: Range<usize>, grown: bool) {
        if !hole.is_empty() {
            self.holes.insert(hole.start, hole.end);
            self.by_size.insert((hole.len(), hole.start), grown);
        }
    }

    fn remove_hole(&mut self, hole: &Range<usize>) -> bool {
        self.holes.remove(&hole.start);
        self.by_size.remove(&(hole.len(), hole.start)) == Some(true)
    }
}

/// `next_multiple_of` for a power of two, without the division.
pub(super) fn align_up(value: usize, align: usize) -> usize {
    (value + align - 1) & !(align - 1)
}
