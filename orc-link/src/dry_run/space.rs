//! Addresses with no memory behind them.

use std::ops::Range;

use orc_core::{
    Address, Allocation, ExecutorError, MemoryRequest, Segment, Segments, ThreadLocalBlock, Write,
};

/// Where allocation starts: high, as in a real process, and easy to read.
pub(super) const ORIGIN: u64 = 0x7000_0000_0000;
/// Like a real process, it has nothing at the lowest addresses.
const LOWEST: u64 = 0x40_0000;

/// Hands out each address once.
#[derive(Default)]
pub(super) struct Space {
    /// What has been used. Each grows upwards, and the one that grew last comes last.
    runs: Vec<Range<u64>>,
}

impl Space {
    /// Leaves `gap` bytes after the allocation before, if the request allows.
    pub(super) fn allocate(
        &mut self,
        request: &MemoryRequest,
        gap: u64,
    ) -> Result<Reserved, ExecutorError> {
        let (low, high) = (request.within.start().get().max(LOWEST), request.within.end().get());
        let ends = || self.runs.iter().rev().map(|run| run.end);
        let after_gap = ends().take(1).map(|end| end.saturating_add(gap));
        let mut starts = after_gap.chain(ends()).chain([ORIGIN, low.midpoint(high), low]);
        let found = starts.find_map(|start| {
            let (addresses, end) = arrange(request, start)?;
            let is_free = self.runs.iter().all(|run| end <= run.start || run.end <= start);
            (low <= start && end <= high && is_free).then_some((addresses, start..end))
        });
        let Some((addresses, mut taken)) = found else {
            let sizes = Segment::ALL.into_iter().map(|segment| request.segments[segment].size);
            let size = sizes.fold(0, u64::saturating_add);
            return Err(ExecutorError::NoRoom { size, within: request.within.clone() });
        };
        if let Some(index) = self.runs.iter().position(|run| run.end == taken.start) {
            taken.start = self.runs.remove(index).start;
        }
        self.runs.push(taken);
        Ok(Reserved(addresses))
    }
}

/// The segments one after another from `start`, and where they end.
fn arrange(request: &MemoryRequest, start: u64) -> Option<(Segments<Address>, u64)> {
    let (mut addresses, mut next) = (Segments::default(), start);
    for segment in Segment::ALL {
        let address = next.checked_next_multiple_of(request.segments[segment].align)?;
        addresses[segment] = Address::new(address);
        next = address.checked_add(request.segments[segment].size)?;
    }
    Some((addresses, next))
}

pub(super) struct Reserved(Segments<Address>);

impl Allocation for Reserved {
    fn address(&self, segment: Segment) -> Address {
        self.0[segment]
    }

    fn write(&mut self, _: &[Write<'_>]) -> Result<(), ExecutorError> {
        Ok(())
    }
}

/// A block of thread-local variables, which is only a number.
pub(super) struct Block(pub(super) u32);

impl ThreadLocalBlock for Block {
    fn id(&self) -> u32 {
        self.0
    }

    fn set_image(&mut self, _: &[u8]) -> Result<(), ExecutorError> {
        Ok(())
    }
}
