//! Keeping code alive for the pending destructors of thread-local objects.
//!
//! Within one process such a destructor holds its code, and so all that the code depends on. The
//! JIT cannot see it from afar, but it does release code before its dependencies. So from the moment
//! that it releases code with a pending destructor, all releases wait, in order, until that has run.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use orc_core::fork::Lock;
use orc_core::{Code, ExitScope, Resource};

struct Postponed {
    delays: usize,
    releases: VecDeque<Box<dyn Send>>,
}

static POSTPONED: Lock<Postponed> = Lock::new(Postponed { delays: 0, releases: VecDeque::new() });

/// Drops `value`, now or in its turn.
pub(super) fn release(value: impl Send + 'static) {
    let mut postponed = POSTPONED.lock();
    if postponed.delays > 0 {
        return postponed.releases.push_back(Box::new(value));
    }
    drop(postponed);
    drop(value);
}

/// Makes releases wait while it lives.
pub(super) struct Delay(());

impl Delay {
    pub(super) fn new() -> Self {
        POSTPONED.lock().delays += 1;
        Self(())
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        loop {
            let mut postponed = POSTPONED.lock();
            let next = if postponed.delays == 1 { postponed.releases.pop_front() } else { None };
            let Some(next) = next else { return postponed.delays -= 1 };
            drop(postponed);
            drop(next);
        }
    }
}

/// What pending destructors hold in place of the code itself.
#[derive(Clone, Default)]
struct StandIn(Arc<OnceLock<Delay>>);

impl Resource for StandIn {}

/// Finds out whether an exit scope's code has pending destructors.
pub(super) struct Watch {
    code: Code,
    stand_in: StandIn,
}

impl Watch {
    pub(super) fn new(scope: &dyn ExitScope) -> Self {
        let stand_in = StandIn::default();
        let code = Code::new(stand_in.clone());
        scope.belongs_to(code.downgrade());
        Self { code, stand_in }
    }

    /// Says that the JIT has let go of the code.
    pub(super) fn end(self) {
        let weak = self.code.downgrade();
        drop(self.code);
        if weak.upgrade().is_some() {
            self.stand_in.0.get_or_init(Delay::new);
        }
    }
}
