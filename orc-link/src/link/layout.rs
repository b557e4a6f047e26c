//! Giving each section its offset in a segment, and its place in the image.

use std::ops::Range;

use orc_core::{Extent, Segment, Segments};
use smallvec::SmallVec;

use super::Link;
use crate::error::Result;
use crate::input::{Role, Section, SectionKind};
use crate::limits;

/// Constants of up to this size go with the code, which saves a write and wastes no memory. More
/// than that are worth keeping out of executable pages.
const FOLDED_CONSTANTS: u64 = 16 << 10;
/// Larger zero-filled sections go last, so as not to put the others out of the code's reach.
const LARGE_ZERO_FILL: u64 = 64 << 10;
/// The zero length that ends a list of unwind records.
pub(super) const UNWIND_TERMINATOR: u64 = 4;

/// Where a section goes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Area {
    Code,
    Constants,
    Data,
    ThreadLocal,
    /// With other objects' sections of the same name, as the contribution of this number.
    Collection(usize),
}

/// One area of one object.
#[derive(Clone, Default)]
pub(super) struct Part {
    pub(super) extent: Extent,
    /// Where its first bytes are in the image. The rest are zeros.
    pub(super) staged: Range<usize>,
}

#[derive(Default)]
pub(super) struct Layout {
    /// The loaded sections, in the order of the image.
    pub(super) order: SmallVec<[(Area, u32); 8]>,
    pub(super) segments: Segments<Part>,
    pub(super) thread_locals: Option<Part>,
    /// Where stubs and GOT entries start in the code segment, which they end.
    pub(super) linkage: u64,
    pub(super) image_size: usize,
}

impl Area {
    pub(super) fn segment(self) -> Option<Segment> {
        match self {
            Self::Code => Some(Segment::Code),
            Self::Constants => Some(Segment::Constants),
            Self::Data => Some(Segment::Data),
            Self::ThreadLocal | Self::Collection(_) => None,
        }
    }
}

impl Link {
    pub(super) fn lay_out(&mut self) -> Result<()> {
        let order = self.order_sections();
        let mut next = 0;
        let mut lay_out = |link: &mut Self, area: Area| {
            let count = order[next..].iter().take_while(|(other, _)| *other == area).count();
            next += count;
            link.lay_out_area(area, &order[next - count..next]).map(|part| (part, count))
        };
        for area in [Area::Code, Area::Constants, Area::Data] {
            let (part, _) = lay_out(self, area)?;
            area.segment().into_iter().for_each(|s| self.layout.segments[s] = part.clone());
        }
        let (part, count) = lay_out(self, Area::ThreadLocal)?;
        limits::check(
            "the size of the thread-locals",
            part.extent.size,
            limits::THREAD_LOCAL_SIZE,
        )?;
        self.layout.thread_locals = (count > 0).then_some(part);
        for index in 0..self.contributions.len() {
            self.contributions[index].part = lay_out(self, Area::Collection(index))?.0;
        }
        self.layout.order = order;
        Ok(())
    }

    fn order_sections(&self) -> SmallVec<[(Area, u32); 8]> {
        let sections = &self.input.sections;
        let is_constant =
            |s: &&Section| matches!(s.kind, SectionKind::Constants | SectionKind::Unwind);
        let constants = sections.iter().filter(is_constant).map(|s| s.size + s.align);
        let folded = constants.fold(0, u64::saturating_add) <= FOLDED_CONSTANTS;
        let mut order: SmallVec<[_; 8]> = SmallVec::new();
        for (index, section) in (0..).zip(sections) {
            let area = match (section.kind, section.role) {
                (SectionKind::Unloaded, _) => continue,
                (_, Role::Contribution(number)) => Area::Collection(number as usize),
                (SectionKind::Code, _) => Area::Code,
                (SectionKind::Constants | SectionKind::Unwind, _) if folded => Area::Code,
                (SectionKind::Constants | SectionKind::Unwind, _) => Area::Constants,
                (SectionKind::Data, _) => Area::Data,
                (SectionKind::ThreadLocal, _) => Area::ThreadLocal,
            };
            order.push((area, index));
        }
        order.sort_by_key(|&(area, index)| {
            let section = &sections[index as usize];
            match area {
                Area::Code | Area::Constants => (area, section.kind as u8),
                Area::Collection(_) => (area, 0),
                _ if !section.is_zeros() => (area, 0),
                _ => (area, 1 + u8::from(section.size > LARGE_ZERO_FILL)),
            }
        });
        order
    }

    fn lay_out_area(&mut self, area: Area, members: &[(Area, u32)]) -> Result<Part> {
        let start = self.layout.image_size;
        let (prologue, epilogue) = self.input.arch.fragment_frame();
        let (mut extent, mut staged, mut has_unwind) = (Extent::default(), 0, false);
        for &(_, index) in members {
            let section = &mut self.input.sections[index as usize];
            let framed = u64::from(matches!(section.role, Role::Fragment(_)));
            // Padding between unwind records would read as their end.
            let align = if has_unwind { 1 } else { section.align };
            has_unwind = section.kind == SectionKind::Unwind;
            section.offset = (extent.size + framed * prologue.len() as u64).next_multiple_of(align);
            section.staged = start + section.offset as usize;
            extent.size = section.offset + section.size + framed * epilogue.len() as u64;
            extent.align = extent.align.max(align);
            limits::check("the size of a segment", extent.size, limits::ZERO_FILL_SIZE)?;
            if !section.is_zeros() {
                staged = extent.size;
            }
        }
        extent.size += if has_unwind { UNWIND_TERMINATOR } else { 0 };
        if area == Area::Code {
            extent.align = extent.align.max(8);
            self.layout.linkage = extent.size.next_multiple_of(8);
            extent.size = self.layout.linkage + self.survey.linkage_size;
        }
        // Only these two start out as zeros.
        if !matches!(area, Area::Data | Area::ThreadLocal) {
            staged = extent.size;
        }
        let end =
            limits::check("the size of the image", start as u64 + staged, limits::IMAGE_SIZE)?;
        self.layout.image_size = end as usize;
        Ok(Part { extent, staged: start..end as usize })
    }
}
