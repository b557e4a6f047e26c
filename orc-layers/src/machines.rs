//! Target machines, kept for the whole process because each takes a millisecond to make.

use std::sync::LazyLock;

use orc_core::fork;

use crate::llvm::{self, Machine};
use crate::{Error, Level, Pool, Pooled, Target};

/// A machine remembers every CPU that a function has named, so it must not live for ever.
const MAX_USES: u64 = 10_000;

static MACHINES: LazyLock<Pool<Slot>> = LazyLock::new(Pool::default);

struct Slot {
    target: Target,
    level: Level,
    /// Absent while it is in use.
    machine: Option<Machine>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let machine = self.machine.take();
        // If there is no stack for LLVM, the machine goes on this one.
        let _ = llvm::enter(|| drop(machine));
    }
}

/// Lends `work` a machine, which goes back to the pool only if `work` succeeds.
pub(crate) fn with_machine<R>(
    target: &Target,
    level: Level,
    work: impl FnOnce(&mut Machine) -> Result<R, Error>,
) -> Result<R, Error> {
    // Detects the host now, since that cannot be done under a lock.
    let spec = target.spec();
    let fits = |slot: &Slot| slot.level == level && slot.target == *target;
    let make = || Ok::<_, Error>(Slot { target: target.clone(), level, machine: None });
    let mut slot = fork::uninterrupted(|| &*MACHINES).get_matching(fits, make)?;
    let mut machine = match slot.machine.take() {
        Some(machine) => machine,
        None => llvm::enter(|| Machine::new(spec, level))??,
    };
    let result = work(&mut machine);
    match result {
        // A machine that was stopped half-way cannot even be dropped.
        Err(Error::Fatal { .. }) => std::mem::forget(machine),
        _ => slot.machine = Some(machine),
    }
    if result.is_err() || Pooled::uses(&slot) >= MAX_USES {
        Pooled::retire(&mut slot);
    }
    result
}
