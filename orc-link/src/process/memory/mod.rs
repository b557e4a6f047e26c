//! Memory for objects, packed below page size into arenas that the whole process shares.
//!
//! No page is ever both writable and executable. Code and constants are private anonymous pages,
//! which debuggers, profilers and `fork` all handle well, and are filled through [`mem_file`].
//! Where the system refuses that, each object gets whole pages instead.

mod allocation;
mod arena;
mod layout;
mod mem_file;
pub(super) mod pages;
mod placement;
mod store;

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::{Allocation, ExecutorError, MemoryRequest, Segment, Segments, fork};

use self::allocation::Block;
pub(super) use self::arena::Arena;
pub(super) use self::layout::Layout;
use self::layout::REACH;
use self::placement::Reservation;
use super::space;
use super::unwind::SearchTable;

/// Every size in a segment is a multiple of this, so that most alignments leave no holes.
fn granule(segment: Segment, whole_pages: bool) -> usize {
    match segment {
        Segment::Code | Segment::Constants if whole_pages => pages::size(),
        Segment::Code => SearchTable::GRANULE,
        Segment::Constants | Segment::Data => 16,
    }
}

fn round(size: usize, segment: Segment, whole_pages: bool) -> usize {
    space::align_up(size, granule(segment, whole_pages))
}

struct Need {
    size: usize,
    align: usize,
}

/// A request in the arenas' terms. Sizes and alignments are too small to make a sum overflow.
struct Needs {
    segments: Segments<Need>,
    window: Range<usize>,
    /// The code that owns enough slots of the search table for the object's functions.
    least_code: usize,
    whole_pages: bool,
}

impl Needs {
    fn new(request: &MemoryRequest) -> Self {
        let whole_pages = !mem_file::is_available();
        // No address space has room for this size, or an address with this alignment.
        let bounded = |value: u64| value.min(1 << 57) as usize;
        let least_code = SearchTable::code_for(request.functions.min(REACH));
        let segments = Segments::from_fn(|segment| {
            let extent = request.segments[segment];
            let least = if segment == Segment::Code { least_code } else { 0 };
            Need {
                size: round(bounded(extent.size).max(least), segment, whole_pages),
                align: bounded(extent.align).next_power_of_two().max(granule(segment, whole_pages)),
            }
        });
        let (first, last) = (request.within.start().get(), request.within.end().get());
        let window = first as usize..(last as usize).saturating_add(1);
        Self { segments, window, least_code, whole_pages }
    }

    fn is_anywhere(&self) -> bool {
        self.window == (0..usize::MAX)
    }
}

/// Allocates from the process's arenas, keeping one JIT's objects close together.
#[derive(Debug, Default)]
pub(super) struct Allocator {
    /// The start of the arena that served the last request.
    home: AtomicUsize,
}

impl Allocator {
    pub(super) const fn new() -> Self {
        Self { home: AtomicUsize::new(0) }
    }

    pub(super) fn allocate(
        &self,
        request: &MemoryRequest,
    ) -> Result<Box<dyn Allocation>, ExecutorError> {
        let needs = Needs::new(request);
        let home = self.home.load(Relaxed);
        let home = Arena::all().find(|arena| arena.start() == home);
        if let Some(block) = home.and_then(|arena| Block::take(arena, &needs)) {
            return Ok(Box::new(block));
        }
        match self.move_home(&needs, home) {
            Ok(Some(block)) => Ok(Box::new(block)),
            Ok(None) => Err(ExecutorError::NoRoom {
                size: (Segment::ALL.iter())
                    .fold(0, |sum, &each| request.segments[each].size.saturating_add(sum)),
                within: request.within.clone(),
            }),
            Err(cause) => Err(ExecutorError::System { action: "reserve memory for code", cause }),
        }
    }

    /// Allocates from another arena, or from a new one.
    fn move_home(&self, needs: &Needs, home: Option<&Arena>) -> io::Result<Option<Block>> {
        loop {
            let link = Arena::last_link();
            let found = Arena::all()
                .filter(|arena| !(arena.is_outpost && needs.is_anywhere()))
                .find_map(|arena| Some((arena, Block::take(arena, needs)?)));
            if let Some((arena, block)) = found {
                self.home.store(arena.start(), Relaxed);
                return Ok(Some(block));
            }
            // No lock can be held while the dynamic loader works. Of the threads that add an arena
            // at once, one succeeds and the others drop theirs.
            let grown = fork::uninterrupted(|| {
                create_arena(needs, home).map(|it| it.map(|arena| drop(link.set(Box::new(arena)))))
            });
            if link.get().is_none() {
                return grown.map(|_| None);
            }
        }
    }
}

/// Makes as large an arena as the window and the system allow, next to `home` if it can.
fn create_arena(needs: &Needs, home: Option<&Arena>) -> io::Result<Option<Arena>> {
    let window = &needs.window;
    let near_home = home.filter(|home| !home.is_outpost || !needs.is_anywhere()).map(|home| {
        window.start.max(home.start().saturating_sub(REACH / 2))
            ..window.end.min(home.start() + REACH / 2)
    });
    let mut outcome = Ok(None);
    for layout in Layout::candidates(needs) {
        for window in near_home.iter().chain([window]) {
            outcome = Reservation::new(&layout, window).and_then(|reservation| {
                reservation.map(|it| Arena::new(&layout, it, !needs.is_anywhere())).transpose()
            });
            if matches!(outcome, Ok(Some(_))) {
                return outcome;
            }
        }
    }
    outcome
}
