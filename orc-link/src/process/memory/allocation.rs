//! The memory of one object.

use std::io;
use std::ops::Range;

use orc_core::{Address, Allocation, ExecutorError, Segment, Segments, Write};

use super::arena::Arena;
use super::store::Target;
use super::{Needs, pages};
use crate::process::arch;

/// From this size on, data is cleared by renewing its pages, most of which may be untouched.
const LARGE_DATA: usize = 64 << 10;

pub(super) struct Block {
    arena: &'static Arena,
    /// Offsets from the arena's start, which keep this value small.
    parts: Segments<Range<u32>>,
    /// The least that the code segment may shrink to.
    least_code: u32,
    /// Whether the code and the constants share no page with another object.
    owns_pages: bool,
}

impl Block {
    pub(super) fn take(arena: &'static Arena, needs: &Needs) -> Option<Self> {
        let ranges = arena.take(needs)?;
        let offset = |address| (address - arena.start()) as u32;
        let parts = Segments::from_fn(|each| offset(ranges[each].start)..offset(ranges[each].end));
        Some(Self {
            arena,
            parts,
            least_code: needs.least_code as u32,
            owns_pages: needs.whole_pages,
        })
    }

    fn range(&self, segment: Segment) -> Range<usize> {
        let (base, part) = (self.arena.start(), &self.parts[segment]);
        base + part.start as usize..base + part.end as usize
    }

    fn store(&mut self, &Write { segment, offset, bytes }: &Write<'_>) -> io::Result<()> {
        let range = self.range(segment);
        if offset.saturating_add(bytes.len() as u64) > range.len() as u64 {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "past the end of the segment"));
        }
        let address = range.start + offset as usize;
        let target = Target { arena: self.arena, segment, owns_pages: self.owns_pages };
        // SAFETY: the bytes lie in this block, whose code does not run before it is written.
        unsafe { target.store(address, bytes) }?;
        if segment == Segment::Code {
            arch::publish_instructions(address..address + bytes.len());
        }
        Ok(())
    }

    /// Keeps the rule that free data is zeros, and writable.
    fn clear_data(&mut self) -> io::Result<()> {
        let data = self.range(Segment::Data);
        let whole = pages::inside(&data);
        // A program that aligns its data to pages may have changed their permissions.
        let renew = data.len() >= LARGE_DATA || (whole.start == data.start && !whole.is_empty());
        let renewed = if renew { whole } else { data.end..data.end };
        // SAFETY: the block owns the data, and is being dropped.
        unsafe {
            for edge in [data.start..renewed.start, renewed.end..data.end] {
                pages::pointer::<u8>(edge.start).write_bytes(0, edge.len());
            }
            if renewed.is_empty() { Ok(()) } else { pages::renew(&renewed, Segment::Data) }
        }
    }
}

impl Allocation for Block {
    fn address(&self, segment: Segment) -> Address {
        Address::new(self.range(segment).start as u64)
    }

    fn shrink_code(&mut self, size: u64) {
        let code = self.range(Segment::Code);
        let size = (size.min(code.len() as u64) as usize).max(self.least_code as usize);
        let size = super::round(size, Segment::Code, self.owns_pages);
        if size < code.len() {
            // SAFETY: the block owns the end of its code, and forgets it here.
            unsafe { self.arena.shrink_code(&code, code.start + size) };
            let part = &mut self.parts[Segment::Code];
            part.end = part.start + size as u32;
        }
    }

    fn write(&mut self, writes: &[Write<'_>]) -> Result<(), ExecutorError> {
        (writes.iter().filter(|write| !write.bytes.is_empty()))
            .try_for_each(|write| self.store(write))
            .map_err(|cause| ExecutorError::System { action: "write an object's memory", cause })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut ranges = Segments::from_fn(|segment| self.range(segment));
        if self.clear_data().is_err() {
            // Losing the addresses is better than handing out data that is not zeros.
            ranges[Segment::Data] = Range::default();
        }
        // SAFETY: the block owns the ranges, and has cleared its data.
        unsafe { self.arena.give(&ranges) };
    }
}
