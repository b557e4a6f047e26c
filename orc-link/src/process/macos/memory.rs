//! Memory for objects, packed below page size.
//!
//! A hardened app is promised one `MAP_JIT` mapping, so the process has one, which holds all code
//! and constants. On Apple silicon each thread sees it as either writable or executable, and so
//! data needs an ordinary mapping, which lies beside it. Intel processors have no such switch, so
//! there a page is writable, for all threads, just while it is being written.

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;

use orc_core::fork::Lock;
use orc_core::{Address, Allocation, ExecutorError, MemoryRequest, Segment, Segments, Write};

use crate::process::paging::{self, pointer};
use crate::process::space::{Space, align_up};

const CODE_SIZE: usize = 384 << 20;
const CONSTANTS_SIZE: usize = 128 << 20;
const DATA_SIZE: usize = 512 << 20;

/// How far a 32-bit displacement reaches.
const REACH: usize = 1 << 31;

/// Every size is a multiple of this, so that most alignments leave no holes.
const GRANULE: usize = 16;

/// From this size on, data is cleared by renewing its pages, most of which may never be touched.
const LARGE_DATA: usize = 64 << 10;

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// Whether threads have the switch. If so, the kernel refuses to change the region's permissions.
const HAS_WRITE_SWITCH: bool = cfg!(target_arch = "aarch64");

unsafe extern "C" {
    fn sys_icache_invalidate(start: *mut c_void, length: usize);
}

/// The mappings last as long as the process.
struct Regions {
    /// Kept even if the data cannot be mapped, since there may be no second chance.
    jit: Option<usize>,
    spaces: Option<Segments<Space>>,
}

static REGIONS: Lock<Regions> = Lock::new(Regions { jit: None, spaces: None });

impl Regions {
    fn spaces(&mut self) -> Result<&mut Segments<Space>, ExecutorError> {
        let spaces = self.spaces.take().map_or_else(|| self.reserve(), Ok)?;
        Ok(self.spaces.insert(spaces))
    }

    fn reserve(&mut self) -> Result<Segments<Space>, ExecutorError> {
        let (size, access) = (CODE_SIZE + CONSTANTS_SIZE, READ_WRITE | libc::PROT_EXEC);
        // SAFETY: without `MAP_FIXED`, no existing mapping is affected.
        let jit = self.jit.map_or_else(|| unsafe { map(0, size, access, libc::MAP_JIT) }, Ok);
        let action = "map memory for code (a hardened app needs com.apple.security.cs.allow-jit)";
        let jit = *self.jit.insert(jit.map_err(|cause| ExecutorError::System { action, cause })?);
        let (code, constants) = (jit..jit + CODE_SIZE, jit + CODE_SIZE..jit + size);
        protect(Segment::Code, &code, false)?;
        protect(Segment::Constants, &constants, false)?;
        let data = map_data_near(&(jit..jit + size)).map_err(|cause| ExecutorError::System {
            action: "map memory for data within reach of the code",
            cause,
        })?;
        Ok(Segments::from_fn(|segment| match segment {
            Segment::Code => Space::new(&code),
            Segment::Constants => Space::new(&constants),
            Segment::Data => Space::new(&(data..data + DATA_SIZE)),
        }))
    }
}

/// # Safety
///
/// With `MAP_FIXED`, the caller must own the pages, and nothing may need their contents.
unsafe fn map(start: usize, size: usize, access: c_int, flags: c_int) -> io::Result<usize> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: as the caller promises.
    match unsafe { libc::mmap(pointer(start), size, access, flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        mapped => Ok(mapped.expose_provenance()),
    }
}

/// The kernel takes the first gap at or above a hint, so the lowest in reach is the last to try.
fn map_data_near(jit: &Range<usize>) -> io::Result<usize> {
    for hint in [jit.end, jit.end.saturating_sub(REACH)] {
        // SAFETY: without `MAP_FIXED`, no existing mapping is affected.
        let start = unsafe { map(hint, DATA_SIZE, READ_WRITE, 0) }?;
        if jit.end.max(start + DATA_SIZE) - jit.start.min(start) <= REACH {
            return Ok(start);
        }
        // SAFETY: the pages were mapped just now.
        unsafe { libc::munmap(pointer(start), DATA_SIZE) };
    }
    Err(io::ErrorKind::AddrNotAvailable.into())
}

/// Allocates from the process's regions.
#[derive(Debug, Default)]
pub(in crate::process) struct Allocator;

impl Allocator {
    pub(in crate::process) const fn new() -> Self {
        Self
    }

    pub(in crate::process) fn allocate(
        &self,
        request: &MemoryRequest,
    ) -> Result<Box<dyn Allocation>, ExecutorError> {
        // Dropping it gives back what has been taken so far.
        let mut block = Block(Segments::default());
        for segment in Segment::ALL.into_iter().filter(|&each| request.segments[each].size > 0) {
            let no_room = || ExecutorError::NoRoom {
                size: request.segments[segment].size,
                within: request.within.clone(),
            };
            // No region has room for this size, or an address with this alignment.
            let bounded = |value: u64| value.min(1 << 57) as usize;
            let size = align_up(bounded(request.segments[segment].size), GRANULE);
            let align = bounded(request.segments[segment].align).next_power_of_two().max(GRANULE);
            let taken = REGIONS.lock().spaces()?[segment].take(size, align).ok_or_else(no_room)?;
            let ends = [taken.start, taken.end - 1].map(|end| Address::new(end as u64));
            block.0[segment] = taken;
            if !ends.iter().all(|end| request.within.contains(end)) {
                return Err(no_room());
            }
        }
        block
            .clear_data()
            .map_err(|cause| ExecutorError::System { action: "clear data", cause })?;
        Ok(Box::new(block))
    }
}

/// The memory of one object.
struct Block(Segments<Range<usize>>);

impl Block {
    fn clear_data(&mut self) -> io::Result<()> {
        let data = &self.0[Segment::Data];
        let renewed =
            if data.len() >= LARGE_DATA { paging::inside(data) } else { data.end..data.end };
        // SAFETY: the block owns the data, which nothing uses yet.
        unsafe {
            for edge in [data.start..renewed.start, renewed.end..data.end] {
                pointer::<u8>(edge.start).write_bytes(0, edge.len());
            }
            if !renewed.is_empty() {
                map(renewed.start, renewed.len(), READ_WRITE, libc::MAP_FIXED)?;
            }
        }
        Ok(())
    }
}

/// Without the write switch, sets the permissions of the `MAP_JIT` pages that hold `range`.
fn protect(segment: Segment, range: &Range<usize>, is_writable: bool) -> Result<(), ExecutorError> {
    if HAS_WRITE_SWITCH || segment == Segment::Data || range.is_empty() {
        return Ok(());
    }
    // Other objects in the same pages may be running.
    let execute = if segment == Segment::Code { libc::PROT_EXEC } else { 0 };
    let access = execute | if is_writable { READ_WRITE } else { libc::PROT_READ };
    let start = paging::down(range.start);
    // SAFETY: the pages are ours, and keep every right that a program may use.
    if unsafe { libc::mprotect(pointer(start), paging::up(range.end) - start, access) } != 0 {
        let cause = io::Error::last_os_error();
        return Err(ExecutorError::System { action: "change the permissions of code", cause });
    }
    Ok(())
}

/// Lets this thread write to `range` during `write`, which must not run JIT code. [`REGIONS`] must
/// be locked, so that no other writer protects a shared page meanwhile.
fn with_writable(
    segment: Segment,
    range: &Range<usize>,
    write: impl FnOnce(),
) -> Result<(), ExecutorError> {
    let allow_writes = |allowed: bool| {
        if HAS_WRITE_SWITCH {
            // SAFETY: the thread runs no JIT code while writes are allowed.
            unsafe { libc::pthread_jit_write_protect_np((!allowed).into()) };
        }
        protect(segment, range, allowed)
    };
    allow_writes(true)?;
    write();
    allow_writes(false)
}

impl Allocation for Block {
    fn address(&self, segment: Segment) -> Address {
        Address::new(self.0[segment].start as u64)
    }

    fn write(&mut self, writes: &[Write<'_>]) -> Result<(), ExecutorError> {
        let fits = |it: &Write<'_>| {
            it.offset.saturating_add(it.bytes.len() as u64) <= self.0[it.segment].len() as u64
        };
        if !writes.iter().all(fits) {
            let cause = io::Error::new(io::ErrorKind::InvalidInput, "past the end of the segment");
            return Err(ExecutorError::System { action: "write an object's memory", cause });
        }
        let _regions = REGIONS.lock();
        for &Write { segment, offset, bytes } in writes {
            let start = self.0[segment].start + offset as usize;
            // SAFETY: the bytes lie in this block, whose code does not run before it is written.
            with_writable(segment, &(start..start + bytes.len()), || unsafe {
                pointer::<u8>(start).copy_from(bytes.as_ptr(), bytes.len());
            })?;
            if segment == Segment::Code {
                // SAFETY: the range is mapped, and this changes no contents.
                unsafe { sys_icache_invalidate(pointer(start), bytes.len()) };
            }
        }
        Ok(())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut regions = REGIONS.lock();
        let Some(spaces) = &mut regions.spaces else { return };
        for segment in Segment::ALL.into_iter().filter(|&each| !self.0[each].is_empty()) {
            spaces[segment].give(self.0[segment].clone());
            // `MAP_JIT` pages cannot be mapped anew, so the system is only told that it may take
            // them. If it refuses, they are still fit for reuse.
            spaces[segment].trim(|free| {
                // SAFETY: the pages are free, and stay so while the lock is held.
                let _refused = with_writable(segment, &free, || unsafe {
                    libc::madvise(pointer(free.start), free.len(), libc::MADV_FREE);
                });
            });
        }
    }
}
