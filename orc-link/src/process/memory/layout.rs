//! How large an arena is, and where its parts lie.

use std::ops::Range;

use orc_core::{Segment, Segments};
use rustix::process::{Resource, getrlimit};

use super::{Needs, pages};
use crate::process::unwind::SearchTable;

/// How far a 32-bit displacement reaches. No arena is larger.
pub(super) const REACH: usize = 1 << 31;

/// Under a cap on address space, an arena takes at most this fraction unless its object needs more.
const SHARE_OF_LIMIT: u64 = 8;

/// A million tiny objects fit in one arena, and several arenas are within reach of each other.
fn usual_size(segment: Segment) -> usize {
    match segment {
        Segment::Code => 256 << 20,
        Segment::Constants => 64 << 20,
        Segment::Data => 160 << 20,
    }
}

/// The parts of an arena, as offsets from its start. The first page is left for an ELF header.
pub(in crate::process) struct Layout {
    pub(in crate::process) regions: Segments<Range<usize>>,
    /// The unwinder's search table, which directly follows the code.
    pub(in crate::process) table: Range<usize>,
    pub(in crate::process) size: usize,
}

impl Layout {
    fn new(sizes: Segments<usize>) -> Self {
        let mut end = pages::size();
        let mut next = |size: usize| {
            let start = end;
            end += pages::up(size.max(1));
            start..end
        };
        let mut regions = Segments::<Range<usize>>::default();
        regions[Segment::Code] = next(sizes[Segment::Code]);
        let table = next(SearchTable::size_for(regions[Segment::Code].len()));
        regions[Segment::Constants] = next(sizes[Segment::Constants]);
        regions[Segment::Data] = next(sizes[Segment::Data]);
        Self { regions, table, size: end }
    }

    /// Layouts with room for `needs`, from a generous one down to one with room for nothing else.
    pub(super) fn candidates(needs: &Needs) -> impl Iterator<Item = Self> {
        let least = Segments::from_fn(|segment| {
            let need = &needs.segments[segment];
            need.size + need.align.saturating_sub(pages::size())
        });
        let tight = Self::new(least);
        let limit = [Resource::As, Resource::Data]
            .into_iter()
            .filter_map(|resource| getrlimit(resource).current)
            .min()
            .map_or(REACH, |limit| tight.size + (limit / SHARE_OF_LIMIT) as usize);
        (0..16)
            .map(move |halvings| {
                Self::new(Segments::from_fn(|each| least[each] + (usual_size(each) >> halvings)))
            })
            .filter(move |layout| layout.size <= limit)
            .chain([tight])
            .filter(|layout| layout.size <= REACH)
    }
}
