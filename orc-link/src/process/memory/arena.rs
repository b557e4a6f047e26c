//! Large reservations that all the objects of the process are packed into.
//!
//! An arena lasts as long as the process. Its pages do not: they go back when they are free.

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use orc_core::fork::Lock;
use orc_core::{Segment, Segments};

use super::layout::Layout;
use super::placement::Reservation;
use super::space::Space;
use super::{Needs, pages};
use crate::process::unwind::SearchTable;

/// A link in the list of arenas, which only grows and is read without a lock.
pub(super) type Link = OnceLock<Box<Arena>>;

static FIRST: Link = OnceLock::new();

/// A region for each kind of segment.
pub(in crate::process) struct Arena {
    regions: Segments<Range<usize>>,
    spaces: Lock<Segments<Space>>,
    table: Option<SearchTable>,
    /// Whether it lies where some object had to be, which may be far from everything else.
    pub(super) is_outpost: bool,
    next: Link,
    _reservation: Reservation,
}

impl Arena {
    /// Every arena, oldest first.
    pub(in crate::process) fn all() -> impl Iterator<Item = &'static Self> {
        std::iter::successors(FIRST.get(), |arena| arena.next.get()).map(Box::as_ref)
    }

    /// Where the next arena will be linked in.
    pub(super) fn last_link() -> &'static Link {
        Self::all().last().map_or(&FIRST, |arena| &arena.next)
    }

    pub(super) fn new(
        layout: &Layout,
        reservation: Reservation,
        is_outpost: bool,
    ) -> io::Result<Self> {
        let start = reservation.start();
        let place = |part: &Range<usize>| start + part.start..start + part.end;
        let regions = Segments::from_fn(|segment| place(&layout.regions[segment]));
        for segment in Segment::ALL {
            // SAFETY: the reservation covers the region, and nothing is in it yet.
            unsafe { pages::renew(&regions[segment], segment) }?;
        }
        let table = match &reservation {
            // SAFETY: the arena keeps the image for as long as the table.
            Reservation::Loaded(image) => Some(unsafe {
                SearchTable::new(image.table_preamble(), regions[Segment::Code].clone())
            }),
            Reservation::Plain(_) => None,
        };
        let spaces = Lock::new(Segments::from_fn(|segment| Space::new(&regions[segment])));
        Ok(Self {
            regions,
            spaces,
            table,
            is_outpost,
            next: Link::new(),
            _reservation: reservation,
        })
    }

    /// The lowest address that an object in this arena can have.
    pub(super) fn start(&self) -> usize {
        self.regions[Segment::Code].start
    }

    pub(in crate::process) fn search_table(&self) -> Option<&SearchTable> {
        self.table.as_ref()
    }

    /// Takes a range for each segment, or none at all.
    pub(super) fn take(&self, needs: &Needs) -> Option<Segments<Range<usize>>> {
        let window = &needs.window;
        if window.end <= self.start() || self.regions[Segment::Data].end <= window.start {
            return None;
        }
        let mut taken =
            Segments::from_fn(|each| self.regions[each].start..self.regions[each].start);
        let mut spaces = self.spaces.lock();
        let complete = Segment::ALL.into_iter().all(|segment| {
            let need = &needs.segments[segment];
            need.size == 0
                || spaces[segment].take(need.size, need.align).is_some_and(|range| {
                    let reaches = window.start <= range.start && range.end <= window.end;
                    taken[segment] = range;
                    reaches
                })
        });
        if !complete {
            for segment in Segment::ALL.into_iter().filter(|&each| !taken[each].is_empty()) {
                spaces[segment].give(taken[segment].clone());
            }
            return None;
        }
        if let Some(table) = &self.table {
            table.grow_to(spaces[Segment::Code].top());
            table.mark_end(&taken[Segment::Code], true);
        }
        Some(taken)
    }

    /// Frees the end of a code segment, from `end` on.
    ///
    /// # Safety
    ///
    /// As for [`give`](Self::give).
    pub(super) unsafe fn shrink_code(&self, code: &Range<usize>, end: usize) {
        let mut tail = Segments::<Range<usize>>::default();
        tail[Segment::Code] = end..code.end;
        // SAFETY: as the caller promises.
        unsafe { self.give(&tail) };
        if let Some(table) = &self.table {
            table.mark_end(&(code.start..end), true);
        }
    }

    /// Frees what [`take`](Self::take) returned.
    ///
    /// # Safety
    ///
    /// The caller must own the ranges and be done with them, and the data must be zeros again.
    pub(super) unsafe fn give(&self, ranges: &Segments<Range<usize>>) {
        if let Some(table) = &self.table {
            table.mark_end(&ranges[Segment::Code], false);
        }
        let mut spaces = self.spaces.lock();
        for segment in Segment::ALL.into_iter().filter(|&each| !ranges[each].is_empty()) {
            let space = &mut spaces[segment];
            space.give(ranges[segment].clone());
            // SAFETY: the pages are free, and stay so while the lock is held. Pages that cannot
            // be renewed are still fit for reuse.
            let trimmed = space.trim(|free| drop(unsafe { pages::renew(&free, segment) }));
            if let (true, Segment::Code, Some(table)) = (trimmed, segment, &self.table) {
                table.shrink_to(space.top());
            }
        }
    }

    /// Runs `work` while no other thread allocates or frees here.
    pub(super) fn exclusively<R>(&self, work: impl FnOnce() -> R) -> R {
        let _spaces = self.spaces.lock();
        work()
    }
}
