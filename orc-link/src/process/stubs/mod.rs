//! Stubs, and the way from their first calls into Rust and back.
//!
//! A block's code is a header and then one record for each stub. A record holds the stub, which
//! jumps through its slot, and an entry, to which the slot points at first. The entry passes its
//! index to the header, which adds the block's [`Table`] and goes on to the one routine that saves
//! the caller's registers. All of these jump, so only that routine needs unwind information.

mod ahead;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
pub(super) mod signals;

use std::ffi::c_int;
use std::io::{self, Write as _};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use corosensei::stack::DefaultStack;
use orc_core::fork::Lock;
use orc_core::process::STACK_SIZE;
use orc_core::{
    Address, Allocation, BoxError, ExecutorError, Extent, FailureHandler, FirstCall, Landing,
    Memory, MemoryRequest, Segment, Segments, Stubs, Write,
};

pub(crate) use self::ahead::bind_all;
use super::errno;

/// The most stubs in a block, all of which can reach its header on every architecture.
const MOST_STUBS: usize = 1 << 22;

/// A header is some code, and then the addresses of the table and of the routine.
const HEADER_CODE_SIZE: usize = 16;
const HEADER_SIZE: usize = HEADER_CODE_SIZE + 2 * size_of::<u64>();

const SLOT_SIZE: u64 = size_of::<AtomicU64>() as u64;

static IDLE_STACKS: Lock<Vec<DefaultStack>> = Lock::new(Vec::new());

/// The way from a block to its [`FirstCall`], which may be in another process.
pub(crate) trait Route: Send + Sync + 'static {
    /// Where the first call of the stub with this index goes on.
    fn call(&self, index: usize) -> Result<Landing, BoxError>;

    /// The stub's target, for no call in particular. A failure is nobody's to handle.
    fn ahead(&self, index: usize) -> Option<Address>;

    /// As [`FirstCall::callees`].
    fn callees(&self, index: usize) -> Vec<Address>;
}

/// The route within the JIT's process.
#[derive(Clone)]
pub(crate) struct Local {
    pub(crate) first_call: Arc<dyn FirstCall>,
    pub(crate) on_failure: FailureHandler,
}

impl Route for Local {
    fn call(&self, index: usize) -> Result<Landing, BoxError> {
        Ok(self.on_failure.land(self.first_call.target(index))?)
    }

    fn ahead(&self, index: usize) -> Option<Address> {
        self.first_call.target(index).ok()
    }

    fn callees(&self, index: usize) -> Vec<Address> {
        self.first_call.callees(index)
    }
}

/// What a first call needs to know of its block.
struct Table {
    code: Address,
    slots: Address,
    count: usize,
    route: Box<dyn Route>,
    /// For each stub, whether it and all that it may call have been bound ahead.
    is_settled: Box<[AtomicBool]>,
    memory: OnceLock<Box<dyn Allocation>>,
}

pub(crate) struct Block {
    /// The code holds its address, which an `Arc` does not claim to be the only way to it.
    table: Arc<Table>,
}

#[derive(Debug, thiserror::Error)]
enum Misuse {
    #[error("a block holds at most {MOST_STUBS} stubs, not {0}")]
    TooMany(usize),
    #[error("there is no stub {index} in a block of {count}")]
    NoSuchStub { index: usize, count: usize },
}

impl From<Misuse> for ExecutorError {
    fn from(misuse: Misuse) -> Self {
        Self::Other(Box::new(misuse))
    }
}

/// Where the record of a stub lies in its block's code.
fn record_offset(index: usize) -> u64 {
    (HEADER_SIZE as u64).wrapping_add((index as u64).wrapping_mul(arch::RECORD_SIZE as u64))
}

impl Block {
    pub(crate) fn new(
        memory: &impl Memory,
        count: usize,
        route: impl Route,
    ) -> Result<Self, ExecutorError> {
        if count > MOST_STUBS {
            return Err(Misuse::TooMany(count).into());
        }
        let mut request = MemoryRequest::new(Segments::default());
        request.segments[Segment::Code] = Extent { size: record_offset(count), align: 16 };
        request.segments[Segment::Data] =
            Extent { size: count as u64 * SLOT_SIZE, align: SLOT_SIZE };
        let mut allocation = memory.allocate(&request)?;
        let (code, slots) = (allocation.address(Segment::Code), allocation.address(Segment::Data));
        let is_settled = (0..count).map(|_| AtomicBool::new(false)).collect();
        let (route, memory) = (Box::new(route), OnceLock::new());
        let table = Arc::new(Table { code, slots, count, route, is_settled, memory });

        let mut code = Vec::with_capacity(record_offset(count) as usize);
        let mut slots = Vec::with_capacity(count * SLOT_SIZE as usize);
        let (header, routine) = arch::header();
        let words = [Address::from_ptr(Arc::as_ptr(&table)), routine];
        code.extend(
            header.into_iter().chain(words.into_iter().flat_map(|it| it.get().to_ne_bytes())),
        );
        for index in 0..count {
            let (address, slot) = (table.stub(index), table.slot_address(index));
            code.extend(arch::record(index as u32, address, slot, table.code));
            slots.extend(table.entry(index).get().to_ne_bytes());
        }
        allocation.write(&[
            Write { segment: Segment::Data, offset: 0, bytes: &slots },
            Write { segment: Segment::Code, offset: 0, bytes: &code },
        ])?;
        table.memory.get_or_init(|| allocation);
        ahead::enrol(&table);
        Ok(Self { table })
    }
}

impl Table {
    fn stub(&self, index: usize) -> Address {
        self.code + record_offset(index)
    }

    fn entry(&self, index: usize) -> Address {
        self.stub(index) + arch::ENTRY_OFFSET
    }

    fn slot_address(&self, index: usize) -> Address {
        self.slots + (index as u64).wrapping_mul(SLOT_SIZE)
    }

    fn slot(&self, index: usize) -> Option<&AtomicU64> {
        // SAFETY: the slot is aligned, writable, and lives as long as the block of this table.
        (index < self.count).then(|| unsafe { &*self.slot_address(index).as_ptr() })
    }

    /// Sets the slot, unless it has been set, and returns what it holds.
    fn bind(&self, index: usize, target: Address) -> Address {
        let (unbound, bound) = (self.entry(index).get(), target.get());
        let bind = |slot: &AtomicU64| slot.compare_exchange(unbound, bound, AcqRel, Acquire);
        self.slot(index).and_then(|slot| bind(slot).err()).map_or(target, Address::new)
    }

    /// Finds where a first call goes on.
    fn land(&self, index: usize) -> Address {
        match self.route.call(index) {
            Ok(Landing::Once(target)) => target,
            Ok(Landing::Always(target)) => self.bind(index, target),
            Err(error) => give_up(&error),
        }
    }
}

impl Stubs for Block {
    fn address(&self, index: usize) -> Address {
        self.table.stub(index)
    }

    fn slot(&self, index: usize) -> Address {
        self.table.slot_address(index)
    }

    unsafe fn redirect(&self, index: usize, target: Address) -> Result<(), ExecutorError> {
        let slot = self.table.slot(index);
        let slot = slot.ok_or(Misuse::NoSuchStub { index, count: self.table.count })?;
        slot.store(target.get(), Release);
        Ok(())
    }
}

/// Ends a call that has nowhere to go, and no way to say so to its caller.
fn give_up(error: &BoxError) -> ! {
    // If standard error is closed, there is nobody to tell.
    let _ = writeln!(io::stderr(), "cannot call a function for the first time: {error}");
    std::process::abort()
}

/// A large stack on loan, which goes back even if a panic passes.
struct Loan(Option<DefaultStack>);

impl Drop for Loan {
    fn drop(&mut self) {
        IDLE_STACKS.lock().extend(self.0.take());
    }
}

/// Runs `work` on a stack that has room for linking and compiling.
pub(crate) fn on_large_stack<R>(work: impl FnOnce() -> R) -> R {
    let idle = IDLE_STACKS.lock().pop();
    let mut loan = Loan(idle.or_else(|| DefaultStack::new(STACK_SIZE).ok()));
    match &mut loan.0 {
        Some(stack) => corosensei::on_stack(stack, work),
        // With no address space left, the caller's own stack is the only chance.
        None => work(),
    }
}

/// What the architecture's routine calls once the registers are safe. Returns where to jump.
extern "C-unwind" fn first_call(table: &Table, index: usize) -> u64 {
    out_of_sight(|| table.land(index)).get()
}

/// Runs `work` on a thread of the program, whose source shows no such call.
fn out_of_sight<R>(work: impl FnOnce() -> R) -> R {
    let _uncancellable = Uncancellable::new();
    errno::preserving(|| on_large_stack(work))
}

/// Puts off `pthread_cancel`. A first call is no cancellation point in the source, and the frames
/// of a compiler cannot be unwound by force.
struct Uncancellable(c_int);

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

impl Uncancellable {
    const DISABLE: c_int = if cfg!(target_vendor = "apple") { 0 } else { 1 };

    fn new() -> Self {
        let mut previous = 0;
        // SAFETY: the state is valid, and there is room for the result.
        unsafe { pthread_setcancelstate(Self::DISABLE, &mut previous) };
        Self(previous)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}
