use std::cmp::Reverse;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::dispatch::scheduler::{Caller, Scheduler};
use crate::error::contain;
use crate::startup::Starters;
use crate::state::{Actor, Effect, NodeKey, State};
use crate::sync::{Duty, Lock};
use crate::{
    Dispatcher, Dylib, Error, InPlace, Library, LibraryGenerator, Name, NameFilter,
    ResourceManager, TrackerId, Unit,
};

/// A set of dylibs whose symbols can refer to each other, and the threads that work for them.
///
/// Dropping it removes every dylib: pending lookups fail, work that has not begun never will, and
/// work that is running on a dispatcher is waited for. Code lives on while a [`Symbol`] needs it,
/// and so does its [`Annex`](crate::Annex), in which work goes on.
///
/// [`Symbol`]: crate::Symbol
pub struct Session {
    shared: Arc<Shared>,
}

/// Lock order: `starters`, then a [`Code`](crate::Code)'s own lock. The others are held alone.
pub(crate) struct Shared {
    state: Lock<State>,
    pub(crate) scheduler: Scheduler,
    pub(crate) starters: Lock<Starters>,
    process_filter: Lock<Option<NameFilter>>,
}

impl Session {
    /// A session that does all work [`InPlace`].
    pub fn new() -> Self {
        Self::with_dispatcher(Arc::new(InPlace))
    }

    /// A session whose work runs where `dispatcher` says.
    pub fn with_dispatcher(dispatcher: Arc<dyn Dispatcher>) -> Self {
        // A spare thread, or one that has left a pool, may outlive the session by a moment.
        crate::process::stay_loaded();
        let scheduler = Scheduler::new(dispatcher);
        let shared = Shared {
            state: Lock::default(),
            scheduler,
            starters: Lock::default(),
            process_filter: Lock::default(),
        };
        Self { shared: Arc::new(shared) }
    }

    /// Adds an empty dylib that searches only itself. Its name is for messages alone.
    pub fn create_dylib(&self, name: impl Into<Name>) -> Dylib {
        let name = name.into();
        let face = self.shared.with_state(|state| state.create_dylib(name, None));
        Dylib { session: Arc::clone(&self.shared), face }
    }

    /// Tells `manager` from now on what happens to trackers.
    pub fn add_resource_manager(&self, manager: Arc<dyn ResourceManager>) {
        self.shared.with_state(|state| state.managers.push(manager));
    }

    /// Lets code use only those symbols of the process that `allows` accepts. That holds for the
    /// [generators](Self::process_generator) and [annexes](crate::Annex) that are made from now on.
    pub fn filter_process(&self, allows: NameFilter) {
        let replaced = self.shared.process_filter.lock().replace(allows);
        drop(replaced);
    }

    /// A generator of the symbols of `process` that pass the [filter](Self::filter_process).
    pub fn process_generator(&self, process: Arc<dyn Library>) -> LibraryGenerator {
        self.shared.process_generator(process)
    }

    /// Describes every dylib, the state of each symbol, and who is waiting for whom.
    pub fn dump(&self) -> String {
        self.shared.with_state(|state| state.to_string())
    }
}

impl Default for Session {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.with_state(|state| {
            let dylibs: Vec<_> =
                state.dylibs.keys().filter(|&key| state.estate(key).is_none()).collect();
            dylibs.into_iter().for_each(|dylib| state.remove_dylib(dylib));
            let managers = take(&mut state.managers);
            state.drop_later(managers);
        });
        self.shared.come_to_rest();
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.dump())
    }
}

impl Shared {
    pub(crate) fn process_generator(&self, process: Arc<dyn Library>) -> LibraryGenerator {
        let generator = LibraryGenerator::new(process);
        match self.process_filter.lock().clone() {
            Some(allows) => generator.with_filter(move |name| allows(name)),
            None => generator,
        }
    }

    /// Changes the state, and then does what the change calls for.
    pub(crate) fn with_state<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        self.with_state_as(Caller::Busy, change)
    }

    pub(crate) fn with_state_as<R>(
        self: &Arc<Self>,
        caller: Caller,
        change: impl FnOnce(&mut State) -> R,
    ) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.unlock(state, caller);
        result
    }

    fn unlock(
        self: &Arc<Self>,
        mut state: impl std::ops::DerefMut<Target = State>,
        caller: Caller,
    ) {
        state.check_suspects();
        if state.effects.is_empty() && state.jobs.is_empty() && state.released.is_empty() {
            return;
        }
        let (effects, mut jobs) = (take(&mut state.effects), take(&mut state.jobs));
        let mut released = take(&mut state.released);
        let holds_work = |effect| matches!(effect, &Effect::Promote(_) | &Effect::Discard(..));
        let duty = (!jobs.is_empty() || effects.iter().any(holds_work)).then(Duty::begin);
        drop(state);

        // Destructors come last, since they may look up something that the rest will produce.
        let (mut garbage, mut removed) = (Vec::new(), Vec::new());
        for effect in effects {
            match effect {
                Effect::Wake(waker) => contain(|| waker.wake()),
                Effect::Promote(actor) => jobs.extend(self.recall(actor)),
                Effect::Discard(node, unit) => self.tell_of_discards(node, unit),
                Effect::Drop(value) => garbage.push(value),
                Effect::TrackerRemoved(manager, tracker) => removed.push((manager, tracker)),
            }
        }
        self.submit(jobs, caller);
        drop(duty);
        garbage.into_iter().for_each(|value| contain(|| drop(value)));
        // Of code that is unrelated, the newest goes first, as at the end of a program.
        released.sort_unstable_by_key(|code| Reverse(code.0.sequence));
        drop(released);
        for (manager, tracker) in removed {
            contain(move || manager.removed(TrackerId(tracker)));
        }
    }

    fn tell_of_discards(self: &Arc<Self>, node: NodeKey, mut unit: Box<dyn Unit>) {
        while let Some((lent, names)) = self.with_state(|state| state.return_unit(node, unit)) {
            unit = lent;
            let tell = AssertUnwindSafe(|| names.iter().for_each(|name| unit.discard(name)));
            if let Err(payload) = catch_unwind(tell) {
                let blame = |origin| Error::panicked(origin, &*payload);
                self.with_state(|state| state.release(Actor::Node(node), blame));
            }
        }
    }
}
