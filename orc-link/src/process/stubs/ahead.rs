//! Binding stubs before they are called, for callers that could not make a first call.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::compiler_fence;
use std::sync::{Arc, Weak};

use foldhash::HashSet;
use orc_core::Address;
use orc_core::fork::Lock;

use super::{HEADER_SIZE, Table, arch, out_of_sight};

type Blocks = BTreeMap<Address, Weak<Table>>;

/// By the address of their code.
static BLOCKS: Lock<Blocks> = Lock::new(BTreeMap::new());

/// Does nothing in a signal handler that has interrupted another call.
fn with_blocks<R>(work: impl FnOnce(&mut Blocks) -> R) -> Option<R> {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    (!IS_INSIDE.replace(true)).then(|| {
        compiler_fence(SeqCst);
        let result = work(&mut BLOCKS.lock());
        compiler_fence(SeqCst);
        IS_INSIDE.set(false);
        result
    })
}

pub(super) fn enrol(table: &Arc<Table>) {
    with_blocks(|blocks| blocks.insert(table.code, Arc::downgrade(table)));
}

impl Drop for Table {
    fn drop(&mut self) {
        with_blocks(|blocks| blocks.remove(&self.code));
    }
}

impl Table {
    /// Gives the stub a target if it has none, unless that fails. Returns what the slot holds.
    fn bind_ahead(&self, index: usize) -> Option<Address> {
        match Address::new(self.slot(index)?.load(Acquire)) {
            bound if bound != self.entry(index) => Some(bound),
            _ => Some(self.bind(index, self.route.ahead(index)?)),
        }
    }
}

/// Binds every stub of the process that can be bound.
pub(crate) fn bind_all() {
    let mut done = HashSet::default();
    // Binding may make further blocks.
    loop {
        let blocks = with_blocks(|blocks| Vec::from_iter(blocks.values().cloned()));
        let tables = blocks.iter().flatten().filter_map(Weak::upgrade);
        let tables: Vec<_> = tables.filter(|table| done.insert(table.code)).collect();
        if tables.is_empty() {
            return;
        }
        for table in tables {
            (0..table.count).for_each(|index| _ = table.bind_ahead(index));
        }
    }
}

/// The stub at `address`, unless it and all that it may call have been bound.
fn unsettled_stub(address: Address) -> Option<(Arc<Table>, usize)> {
    let table = with_blocks(|blocks| blocks.range(..=address).next_back()?.1.upgrade())??;
    let offset = (address.get() - table.code.get()).checked_sub(HEADER_SIZE as u64)?;
    let index = offset as usize / arch::RECORD_SIZE;
    let is_settled = table.is_settled.get(index)?.load(Acquire);
    (!is_settled).then_some((table, index))
}

/// If `function` is a stub, binds it and all that it may call. The second time, this allocates
/// nothing, so a handler may install itself again.
pub(super) fn bind_with_callees(function: Address) {
    if unsettled_stub(function).is_none() {
        return;
    }
    out_of_sight(|| {
        let (mut wanted, mut seen, mut bound) = (vec![function], HashSet::default(), Vec::new());
        while let Some(address) = wanted.pop() {
            if let Some((table, index)) = unsettled_stub(address).filter(|_| seen.insert(address)) {
                // The target of a lazy re-export may be another stub.
                wanted.extend(table.bind_ahead(index));
                wanted.extend(table.route.callees(index));
                bound.push((table, index));
            }
        }
        bound.iter().for_each(|(table, index)| table.is_settled[*index].store(true, Release));
    });
}
