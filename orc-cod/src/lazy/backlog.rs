//! Work for idle threads: functions that are hot, and functions that may be called soon.
//!
//! A dispatcher takes tasks in order, but what is most worth doing changes with every first call.
//! So chores wait here, and only as many are handed over as there are threads to spare.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use orc_core::fork::Lock;
use orc_core::{Lookup, Name, PendingLookup};
use orc_layers::extract::GlobalId;

use super::compile::Reason;
use super::{LazyModule, Shared};
use crate::policy::{MOST_ADDED, TINY};

/// No call is taken to be less likely: a large `switch` makes each of its cases seem hopeless.
const LEAST_CHANCE: f32 = 0.1;
/// Speculation stops here, or idle threads would come to compile the whole program.
const WORTH_TRYING: f32 = 0.05;
/// After this many further first calls, a guess is worth half as much: its caller may have returned.
const HALF_LIFE: f64 = 8.0;
/// How many functions in a row must have been called, before more of them are expected to be.
const SHORTEST_ROW: usize = 4;

pub(super) struct Chore {
    /// Hot functions, then hints, then guesses.
    class: u8,
    worth: f64,
    module: Weak<LazyModule>,
    function: GlobalId,
    reason: Reason,
}

impl Chore {
    fn new(module: &Arc<LazyModule>, function: GlobalId, reason: Reason, worth: f64) -> Self {
        let class = u8::from(reason == Reason::Hinted) + 2 * u8::from(reason == Reason::Hot);
        Self { class, worth, module: Arc::downgrade(module), function, reason }
    }

    fn guess(module: &Arc<LazyModule>, function: GlobalId, reason: Reason, chance: f32) -> Self {
        let now = module.layer.clock.load(Relaxed) as f64;
        let worth = f64::from(chance.log2()) + now / HALF_LIFE;
        Self::new(module, function, reason, worth)
    }

    /// The smallest goes first, since it is done soonest.
    pub(super) fn hot(module: &Arc<LazyModule>, function: GlobalId) -> Self {
        let size = module.source.known_contents(function).map_or(0, |it| it.instructions);
        Self::new(module, function, Reason::Hot, -(size as f64))
    }
}

impl Ord for Chore {
    fn cmp(&self, other: &Self) -> Ordering {
        self.class.cmp(&other.class).then(self.worth.total_cmp(&other.worth))
    }
}

impl PartialOrd for Chore {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Chore {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Chore {}

pub(super) struct Backlog {
    threads: usize,
    board: Lock<Board>,
}

#[derive(Default)]
struct Board {
    waiting: BinaryHeap<Chore>,
    /// The chores that hold a thread.
    running: Vec<(Weak<LazyModule>, GlobalId)>,
}

impl Backlog {
    pub(super) fn new(threads: usize) -> Self {
        Self { threads, board: Lock::default() }
    }

    pub(super) fn add(&self, chores: impl IntoIterator<Item = Chore>) {
        let chores: Vec<_> = chores.into_iter().collect();
        self.board.lock().waiting.extend(chores);
        self.hand_over();
    }

    /// If this function holds a thread, lets another chore have one: the
    /// function's caller is about to leave a core idle by waiting for it.
    pub(super) fn make_room_beside(&self, module: &Arc<LazyModule>, function: GlobalId) {
        self.release(&Arc::downgrade(module), function);
        self.hand_over();
    }

    fn release(&self, module: &Weak<LazyModule>, function: GlobalId) {
        self.board.lock().running.retain(|other| !other.0.ptr_eq(module) || other.1 != function);
    }

    fn hand_over(&self) {
        while let Some(chore) = self.next() {
            let Chore { module: weak, function, reason, .. } = chore;
            let is_wanted = |it: &Arc<LazyModule>| reason == Reason::Hot || !it.is_taken(function);
            let module = weak.upgrade().filter(is_wanted);
            if let Some(module) = module.filter(|it| it.define(function, reason).is_ok()) {
                let lookup = Lookup::new().required(module.body_name(function, reason));
                let pending = Lock::new(Some(module.annex.lookup_async(lookup.speculative())));
                let (layer, module, wakes) = (Arc::clone(&module.layer), weak.clone(), 0.into());
                let watch = Watch { layer, module, function, reason, pending, wakes };
                if !Arc::new(watch).poll() {
                    continue;
                }
            }
            self.release(&weak, function);
        }
    }

    fn next(&self) -> Option<Chore> {
        let mut board = self.board.lock();
        // A function must be able to move up even if there is no thread to speculate on.
        (board.running.len() < self.threads.max(1)).then_some(())?;
        let chore = board.waiting.pop()?;
        board.running.push((chore.module.clone(), chore.function));
        Some(chore)
    }
}

/// Follows a chore to its end, without a thread.
struct Watch {
    layer: Arc<Shared>,
    module: Weak<LazyModule>,
    function: GlobalId,
    reason: Reason,
    /// Empty while it is being polled, and once it has ended.
    pending: Lock<Option<PendingLookup>>,
    /// How many times it has been woken and not yet polled. Whoever raises this from zero polls.
    wakes: AtomicUsize,
}

impl Watch {
    /// Tells whether this call saw the chore end.
    fn poll(self: &Arc<Self>) -> bool {
        let mut is_mine = self.wakes.fetch_add(1, SeqCst) == 0;
        while is_mine {
            let Some(mut pending) = self.pending.lock().take() else { break };
            let waker = Waker::from(Arc::clone(self));
            if let Poll::Ready(found) =
                Pin::new(&mut pending).poll(&mut Context::from_waker(&waker))
            {
                // A function that fails to move up stays where it is. Any other failure is met
                // again, and reported, if the function is ever called.
                if let (Ok([Some(body)]), Some(module)) = (found.as_deref(), self.module.upgrade())
                    && self.reason == Reason::Hot
                {
                    let _ = module.redirect(self.function, body);
                }
                return true;
            }
            *self.pending.lock() = Some(pending);
            is_mine = self.wakes.fetch_sub(1, SeqCst) > 1;
        }
        false
    }
}

impl Wake for Watch {
    fn wake(self: Arc<Self>) {
        if self.poll() {
            self.layer.backlog.release(&self.module, self.function);
            self.layer.backlog.hand_over();
        }
    }
}

impl LazyModule {
    /// Proposes the callees of a function that has this `chance` of running.
    pub(super) fn speculate_after(self: &Arc<Self>, caller: GlobalId, chance: f32) {
        let backlog = &self.layer.backlog;
        let is_useful = backlog.threads > 0 && !self.state(caller).is_recalled.load(Relaxed);
        let Some(contents) = self.source.known_contents(caller).filter(|_| is_useful) else {
            return;
        };
        backlog.add(contents.calls.iter().filter_map(|call| {
            let callee = self.function_behind(call.callee).filter(|&id| !self.is_taken(id))?;
            let chance = chance * call.chance.max(LEAST_CHANCE);
            (chance >= WORTH_TRYING)
                .then(|| Chore::guess(self, callee, Reason::Likely(chance), chance))
        }));
    }

    /// Proposes the next function that is not taken, if tiny ones are being called in a row. Calls
    /// through a table are often so, and the call graph knows nothing of them.
    pub(super) fn speculate_along_row(self: &Arc<Self>, called: GlobalId) {
        let at = self.functions().partition_point(|&id| id < called);
        let (earlier, later) = self.functions().split_at(at);
        let is_tiny = |id| self.source.known_contents(id).is_some_and(|it| it.instructions <= TINY);
        let is_in_row = |&id: &GlobalId| {
            let state = self.state(id);
            state.called_at.load(Relaxed) > 0 && !state.is_recalled.load(Relaxed) && is_tiny(id)
        };
        let row = earlier.last_chunk::<SHORTEST_ROW>();
        if self.layer.backlog.threads > 0 && row.is_some_and(|row| row.iter().all(is_in_row)) {
            let next = later.iter().skip(1).take(2 * MOST_ADDED).find(|&&id| !self.is_taken(id));
            self.layer
                .backlog
                .add(next.map(|&id| Chore::guess(self, id, Reason::Ahead, WORTH_TRYING)));
        }
    }

    pub(super) fn expect(self: &Arc<Self>, names: &[Name]) {
        if self.layer.backlog.threads > 0 {
            self.layer.backlog.add((0_u32..).zip(names).filter_map(|(place, name)| {
                Some(Chore::new(
                    self,
                    self.function_named(name)?,
                    Reason::Hinted,
                    -f64::from(place),
                ))
            }));
        }
    }
}
