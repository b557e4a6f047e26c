//! Memory in the process that runs the code, as a linker sees it.

use std::ops::{Index, IndexMut, RangeInclusive};

use crate::{Address, ExecutorError};

/// The parts of an allocation, by what the running code may do with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    /// Readable and executable.
    Code,
    /// Only readable.
    Constants,
    /// Readable and writable. It starts out as zeros.
    Data,
}

impl Segment {
    /// Every segment.
    pub const ALL: [Self; 3] = [Self::Code, Self::Constants, Self::Data];
}

/// One `T` for each [`Segment`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segments<T>([T; 3]);

impl<T> Segments<T> {
    /// Asks `each` for the value of every segment.
    pub fn from_fn(each: impl FnMut(Segment) -> T) -> Self {
        Self(Segment::ALL.map(each))
    }
}

impl<T> Index<Segment> for Segments<T> {
    type Output = T;

    fn index(&self, segment: Segment) -> &T {
        &self.0[segment as usize]
    }
}

impl<T> IndexMut<Segment> for Segments<T> {
    fn index_mut(&mut self, segment: Segment) -> &mut T {
        &mut self.0[segment as usize]
    }
}

/// A size and an alignment in the executing process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Bytes. May be zero.
    pub size: u64,
    /// A power of two, which may exceed the page size.
    pub align: u64,
}

impl Default for Extent {
    fn default() -> Self {
        Self { size: 0, align: 1 }
    }
}

/// The memory that one object needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryRequest {
    /// The segments. Together they must span less than 2 GiB.
    pub segments: Segments<Extent>,
    /// Where all of them must lie for the object's short references to reach their targets.
    pub within: RangeInclusive<Address>,
    /// How many functions will be registered with the unwinder.
    pub functions: usize,
}

impl MemoryRequest {
    /// A request for `segments` anywhere.
    pub fn new(segments: Segments<Extent>) -> Self {
        Self { segments, within: Address::NULL..=Address::MAX, functions: 0 }
    }
}

/// Bytes for one place in an [`Allocation`].
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    /// The segment.
    pub segment: Segment,
    /// The offset from the start of the segment.
    pub offset: u64,
    /// What to put there.
    pub bytes: &'a [u8],
}

/// A source of memory for code.
///
/// # Safety
///
/// An allocation's segments must have the sizes, alignments and permissions asked for, overlap
/// nothing else, and hold what was written to them until the allocation is dropped.
pub unsafe trait Memory: Send + Sync + 'static {
    /// Reserves memory. Successive allocations should lie close together, because objects may
    /// refer to each other with 32-bit displacements.
    fn allocate(&self, request: &MemoryRequest) -> Result<Box<dyn Allocation>, ExecutorError>;
}

/// The memory of one object, given back when dropped.
pub trait Allocation: Send + Sync + 'static {
    /// Where `segment` starts. Meaningless for an empty segment.
    fn address(&self, segment: Segment) -> Address;

    /// Says that the code segment needs only its first `size` bytes. Comes before any write.
    fn shrink_code(&mut self, size: u64) {
        let _ = size;
    }

    /// Stores the bytes, and makes them visible to every thread, as instructions too.
    ///
    /// The code segment is written once. The others may be written again later.
    fn write(&mut self, writes: &[Write<'_>]) -> Result<(), ExecutorError>;
}
