//! Target machines, kept for the whole process because each takes a millisecond to make.

use std::mem::ManuallyDrop;

use orc_core::fork::Lock;

use crate::llvm::{self, Machine};
use crate::{Error, Level, Target};

/// Beyond this many idle machines, the one that has waited longest goes.
const MAX_IDLE: usize = 64;

/// A machine remembers every CPU that a function has named, so it must not live for ever.
const MAX_USES: u32 = 10_000;

/// The most recently used is last.
static IDLE: Lock<Vec<Slot>> = Lock::new(Vec::new());

struct Slot {
    target: Target,
    level: Level,
    uses: u32,
    machine: Machine,
}

/// Lends `work` a machine, which goes back to the pool only if `work` succeeds.
pub(crate) fn with_machine<R>(
    target: &Target,
    level: Level,
    work: impl FnOnce(&mut Machine) -> Result<R, Error>,
) -> Result<R, Error> {
    let mut slot = ManuallyDrop::new(take(target, level)?);
    let result = work(&mut slot.machine);
    slot.uses += 1;
    // A machine that was stopped half-way cannot even be dropped.
    if matches!(result, Err(Error::Fatal { .. })) {
        return result;
    }
    let slot = ManuallyDrop::into_inner(slot);
    let retired = if result.is_ok() && slot.uses < MAX_USES { put_back(slot) } else { Some(slot) };
    if retired.is_some() {
        llvm::enter(|| drop(retired))?;
    }
    result
}

fn take(target: &Target, level: Level) -> Result<Slot, Error> {
    // Detects the host now, since that cannot be done under a lock.
    let spec = target.spec();
    let mut idle = IDLE.lock();
    if let Some(index) = idle.iter().rposition(|slot| slot.level == level && slot.target == *target)
    {
        return Ok(idle.remove(index));
    }
    drop(idle);
    let machine = llvm::enter(|| Machine::new(spec, level))??;
    Ok(Slot { target: target.clone(), level, uses: 0, machine })
}

/// Returns the slot that had to make room.
fn put_back(slot: Slot) -> Option<Slot> {
    let mut idle = IDLE.lock();
    idle.push(slot);
    (idle.len() > MAX_IDLE).then(|| idle.remove(0))
}
