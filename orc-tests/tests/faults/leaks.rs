//! Accounting for every page of address space that a process has gained.
//!
//! A count of mappings would not do: neighbours merge, and a pooled stack looks like a lost one.

use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Context, Result, ensure};
use orc_jit::orc_core::process::spawn_deaf;
use orc_jit::orc_core::{Executor, Extent, Memory, MemoryRequest, Segment, Segments, Stubs};
use orc_jit::orc_link::InProcess;
use orc_jit::{Address, FailureHandler, Module};
use rustix::param::page_size;

use crate::resources::Resources;

/// More stacks of one kind than any test has in use at once.
const POOLED: usize = 12;

/// What a process holds before it has used a JIT.
pub(crate) struct Baseline {
    pub(crate) resources: Resources,
    map: Map,
}

impl Baseline {
    pub(crate) fn now() -> Result<Self> {
        Ok(Self { resources: Resources::now()?, map: Map::of("self")? })
    }

    /// Checks that the process has gained only what any would: at most so many empty `arenas`, a
    /// descriptor and a page for writing code, and the stacks in its pools.
    pub(crate) fn check_no_leak(&self, arenas: usize) -> Result<()> {
        let (before, after) = (self.resources, Resources::at_rest(self.resources.threads)?);
        ensure!(after.descriptors <= before.descriptors + 1, "{before:?} grew to {after:?}");
        // The C library frees the stacks of threads that have ended when it joins another.
        spawn_deaf("last", || ())?.join();
        check_arena_is_empty(&InProcess::new(), "self")?;

        // With the pools filled to a known depth, any other stack is lost.
        let gain_at = |depth| fill_pools(depth).and_then(|()| Map::of("self"));
        let (map, deeper) = (gain_at(POOLED)?.without(&self.map), gain_at(POOLED + 1)?);
        let (gain, one_of_each) = (map.size(), deeper.without(&self.map).size().rest);
        let one_of_each = one_of_each - gain.rest;
        let rest = POOLED as u64 * one_of_each + page_size() as u64;
        gain.check_within(Size { arenas, rest }).with_context(|| map.to_string())
    }
}

/// Has `depth` stacks of each kind in use at once.
fn fill_pools(depth: usize) -> Result<()> {
    fn enter_llvm(depth: usize) -> orc_jit::Result<()> {
        let Some(rest) = depth.checked_sub(1) else { return Ok(()) };
        Module::parse("")?.with_raw(|_| enter_llvm(rest))?
    }
    // Parsing takes a stack as well, but only while it has one fewer.
    enter_llvm(depth)?;

    extern "C" fn nothing() {}
    // SAFETY: every stub leads to `nothing`.
    let call =
        |stub: Address| unsafe { std::mem::transmute::<*mut (), extern "C" fn()>(stub.as_ptr())() };
    let block = Arc::new(OnceLock::<Box<dyn Stubs>>::new());
    let weak: Weak<_> = Arc::downgrade(&block);
    let first_call = move |index: usize| {
        index.checked_sub(1).inspect(|&next| call(weak.upgrade().unwrap().wait().address(next)));
        Ok(Address::from_ptr(nothing as *const ()))
    };
    let stubs =
        InProcess::new().create_stubs(depth, Arc::new(first_call), FailureHandler::default())?;
    call(block.get_or_init(|| stubs).address(depth - 1));
    Ok(())
}

/// Checks that `memory`, which is that of `process`, starts from the bottom of an arena again.
pub(crate) fn check_arena_is_empty(memory: &impl Memory, process: impl Display) -> Result<()> {
    // No hole below an allocation that has been lost is as large.
    let request = MemoryRequest::new(Segments::from_fn(|_| Extent { size: 64 << 10, align: 1 }));
    let (allocation, map) = (memory.allocate(&request)?, Map::of(process)?);
    for segment in Segment::ALL {
        let address = allocation.address(segment);
        let is_lowest = map.0.iter().any(|mapping| mapping.range.start == address.get());
        ensure!(is_lowest, "{segment:?} below {address} is still in use");
    }
    Ok(())
}

/// The mappings of a process in ascending order, but for its heap and its main stack.
pub(crate) struct Map(Vec<Mapping>);

#[derive(Clone)]
struct Mapping {
    range: Range<u64>,
    permissions: String,
    name: String,
}

/// What a [`Map`] comes to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub(crate) arenas: usize,
    /// The bytes outside them.
    pub(crate) rest: u64,
}

impl Size {
    pub(crate) fn check_within(self, limit: Self) -> Result<()> {
        ensure!(self.arenas <= limit.arenas && self.rest <= limit.rest, "{self:?} > {limit:?}");
        Ok(())
    }
}

impl Map {
    pub(crate) fn of(process: impl Display) -> Result<Self> {
        let parse = |line: &str| {
            let mut fields = line.split_whitespace();
            let (start, end) = fields.next()?.split_once('-')?;
            let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
            let permissions = fields.next()?[..3].to_owned();
            Some(Mapping { range, permissions, name: fields.nth(3).unwrap_or("").into() })
        };
        let text = std::fs::read_to_string(format!("/proc/{process}/maps"))?;
        let mut all: Vec<_> = text.lines().map(parse).collect::<Option<_>>().context(text)?;
        all.retain(|mapping| !["[heap]", "[stack]"].contains(&&*mapping.name));
        Ok(Self(all))
    }

    /// The pages that `earlier` does not have.
    fn without(self, earlier: &Self) -> Self {
        let mut new = Vec::new();
        for mapping in self.0 {
            let Range { mut start, end } = mapping.range;
            for old in earlier.0.iter().map(|old| &old.range).filter(|old| old.start < end) {
                new.extend(
                    (start < old.start)
                        .then(|| Mapping { range: start..old.start, ..mapping.clone() }),
                );
                start = start.max(old.end);
            }
            new.extend((start < end).then_some(Mapping { range: start..end, ..mapping }));
        }
        Self(new)
    }

    /// An arena is a page, code that is from no file, a table, constants and one mapping of data.
    pub(crate) fn size(&self) -> Size {
        let (mut size, mut mappings) = (Size { arenas: 0, rest: 0 }, self.0.iter());
        while let Some(Mapping { range, permissions, name, .. }) = mappings.next() {
            let is_code = permissions == "r-x" && (name.is_empty() || name.starts_with("/memfd:"));
            let mut rest = mappings.clone();
            let mut reaches = |wanted| rest.any(|mapping| mapping.permissions == wanted);
            if is_code && reaches("r--") && reaches("rw-") {
                size.arenas += 1;
                size.rest -= page_size() as u64;
                mappings = rest;
            } else {
                size.rest += range.end - range.start;
            }
        }
        size
    }
}

impl Display for Map {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|Mapping { range, permissions, name, .. }| {
            writeln!(f, "{:x} {permissions} {:x} {name}", range.start, range.end - range.start)
        })
    }
}
