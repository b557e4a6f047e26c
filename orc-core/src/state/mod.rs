//! A session's bookkeeping, behind its one lock.
//!
//! Nothing here waits, recurses on users' data or runs users' code. Whatever would, dropping
//! included, is recorded as an [`Effect`] and happens once the lock is free.

mod addresses;
mod deadlock;
mod define;
mod dump;
mod generate;
mod materialize;
mod query;
mod readiness;
mod remove;
mod search;
mod sets;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use generate::{Claim, InFlight};
pub(crate) use query::{Outcome, Query, Wanted};
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;

use crate::annex::Estate;
use crate::code::{Resources, drop_newest_first};
use crate::dispatch::scheduler::Jobs;
use crate::dylib::Face;
use crate::startup::Step;
use crate::{
    Code, Cost, Declaration, Error, Flags, Generator, GeneratorId, Name, ResourceManager, Result,
    Scope, Set, Signature, Unit, Urgency, Value,
};

/// With a fixed seed, so that runs repeat. No key is text that a user could make collide.
pub(crate) type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
pub(crate) type Seen<K> = std::collections::HashSet<K, foldhash::fast::FixedState>;

new_key_type! {
    pub(crate) struct DylibKey;
    pub(crate) struct TrackerKey;
    pub(crate) struct NodeKey;
    pub(crate) struct QueryKey;
    pub(crate) struct GenerationKey;
}

/// A duty that a user's code holds a token for, and that others may be waiting on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Actor {
    Node(NodeKey),
    Generation(GenerationKey),
}

/// A search order. Dylibs that have been removed are skipped.
pub(crate) type Order = Arc<[(DylibKey, Scope)]>;

#[derive(Default)]
pub(crate) struct State {
    pub(crate) dylibs: SlotMap<DylibKey, DylibState>,
    trackers: SlotMap<TrackerKey, TrackerState>,
    nodes: SlotMap<NodeKey, Node>,
    queries: SlotMap<QueryKey, Query>,
    generations: SlotMap<GenerationKey, InFlight>,
    /// Why nodes failed whose responsibilities are still out.
    orphans: Map<NodeKey, Error>,
    cycles: deadlock::Suspects,
    pub(crate) managers: Vec<Arc<dyn ResourceManager>>,
    sequence: u64,
    pub(crate) effects: Vec<Effect>,
    pub(crate) jobs: Jobs,
    /// References that may be the last, whose destructors must run without the lock.
    pub(crate) released: SmallVec<[Code; 1]>,
}

pub(crate) enum Effect {
    Wake(Waker),
    Drop(Box<dyn Send>),
    /// Tell the unit what has been discarded, and give it back.
    Discard(NodeKey, Box<dyn Unit>),
    /// The actor's speculative job has become urgent.
    Promote(Actor),
    TrackerRemoved(Arc<dyn ResourceManager>, TrackerKey),
}

pub(crate) struct DylibState {
    pub(crate) face: Arc<Face>,
    /// Boxed, since a table touches several times the memory of its values as it grows.
    symbols: Map<Name, Box<Entry>>,
    by_address: addresses::ByAddress,
    pub(crate) order: Order,
    /// In ascending order of id.
    generators: Vec<(GeneratorId, Arc<dyn Generator>, Cost)>,
    /// Names that a generator is working on.
    generating: Map<(GeneratorId, Name), Claim>,
    /// The default tracker.
    tracker: TrackerKey,
    /// The others.
    trackers: Vec<TrackerKey>,
    /// A unit is a member of a set through a symbol of its own, which has side effects only.
    sets: Map<Set, BTreeMap<u64, Name>>,
    memberships: Map<Name, (Set, u64)>,
}

#[derive(Default)]
struct TrackerState {
    names: SmallVec<[Name; 1]>,
    /// Where it stands in its dylib's list.
    position: usize,
}

struct Entry {
    flags: Flags,
    size: u64,
    /// Whether anything has asked for the value, or may be using it.
    requested: bool,
    tracker: TrackerKey,
    /// Where the name stands in the tracker's list.
    position: u32,
    origin: Name,
    signature: Option<Signature>,
    status: Status,
}

enum Status {
    Pending(Pending),
    Ready {
        value: Option<Value>,
        code: Option<Code>,
    },
    /// Reports its cause to lookups, but stands in the way of no new definition.
    Failed(Box<Error>),
}

struct Pending {
    node: NodeKey,
    value: Option<Value>,
    waiters: SmallVec<[Waiter; 1]>,
}

/// One name of one query. The query may have ended since.
#[derive(Clone, Copy)]
struct Waiter {
    query: QueryKey,
    index: u32,
}

/// Symbols that become ready together, from their definition until they are ready or have failed.
struct Node {
    dylib: DylibKey,
    tracker: TrackerKey,
    origin: Name,
    sequence: u64,
    urgency: Urgency,
    stage: Stage,
    /// Every name it has had. Some may since have gone, or gone to another node.
    names: SmallVec<[Name; 1]>,
    /// How many of them are still its own.
    owned: usize,
    /// The lookup without which its responsibility cannot go on.
    suspended_on: Option<QueryKey>,
    links: readiness::Links,
}

enum Stage {
    Lazy(Box<Lazy>),
    Materializing,
    Resolved,
    Emitted(Emission),
}

struct Lazy {
    /// Absent while it is being told of discarded symbols.
    unit: Option<Box<dyn Unit>>,
    cost: Cost,
    declarations: Declarations,
    untold: Vec<Name>,
    /// A lookup came while the unit was absent.
    wanted: bool,
}

pub(crate) type Declarations = SmallVec<[Declaration; 1]>;

#[derive(Default)]
pub(crate) struct Emission {
    pub(crate) resources: Resources,
    pub(crate) steps: Vec<Step>,
}

impl Drop for Emission {
    fn drop(&mut self) {
        self.steps.clear();
        drop_newest_first(&mut self.resources);
    }
}

impl Entry {
    fn pending_in(&mut self, node: NodeKey) -> Option<&mut Pending> {
        match &mut self.status {
            Status::Pending(pending) if pending.node == node => Some(pending),
            _ => None,
        }
    }

    fn node(&self) -> Option<NodeKey> {
        match &self.status {
            Status::Pending(pending) => Some(pending.node),
            _ => None,
        }
    }
}

impl DylibState {
    /// The entry of `name`, if `node` is still the one to produce it.
    fn entry_of(&mut self, name: &Name, node: NodeKey) -> Option<&mut Entry> {
        self.symbols.get_mut(name).map(Box::as_mut).filter(|entry| entry.node() == Some(node))
    }
}

impl State {
    pub(crate) fn create_dylib(&mut self, name: Name, estate: Option<Arc<Estate>>) -> Arc<Face> {
        let tracker = self.trackers.insert(TrackerState::default());
        let key = self.dylibs.insert_with_key(|key| DylibState {
            face: Arc::new(Face::new(key, name, estate)),
            symbols: Map::default(),
            by_address: Default::default(),
            order: Arc::new([(key, Scope::All)]),
            generators: Vec::new(),
            generating: Map::default(),
            tracker,
            trackers: Vec::new(),
            sets: Map::default(),
            memberships: Map::default(),
        });
        Arc::clone(&self.dylibs[key].face)
    }

    pub(crate) fn dylib(&mut self, face: &Face) -> Result<&mut DylibState> {
        let removed = || Error::DylibRemoved { dylib: face.name.clone() };
        self.dylibs.get_mut(face.key).ok_or_else(removed)
    }

    /// What the dylib knows of its owner, if it is part of an annex.
    pub(crate) fn estate(&self, dylib: DylibKey) -> Option<&Estate> {
        self.dylibs.get(dylib)?.face.estate.as_deref()
    }

    /// Whether `actor` works for a dylib that still exists.
    pub(crate) fn has_home(&self, actor: Actor) -> bool {
        let dylib = match actor {
            Actor::Node(node) => self.nodes.get(node).map(|node| node.dylib),
            Actor::Generation(key) => self.generations.get(key).map(|flight| flight.dylib),
        };
        dylib.is_some_and(|dylib| self.dylibs.contains_key(dylib))
    }

    fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    /// Drops `value` once the lock is free.
    pub(crate) fn drop_later(&mut self, value: impl Send + 'static) {
        self.effects.push(Effect::Drop(Box::new(value)));
    }

    /// Fails `actor` if it is still at work, in the child of a fork that left its thread behind.
    pub(crate) fn lose_thread_of(&mut self, actor: Actor) {
        match actor {
            // Not released, since the token may have gone elsewhere and yet be used.
            Actor::Node(key) => {
                if let Some(Node {
                    stage: Stage::Materializing | Stage::Resolved, origin, ..
                }) = self.nodes.get(key)
                {
                    self.fail_node(key, &Error::Abandoned { origin: origin.clone() });
                }
            }
            Actor::Generation(_) => self.release(actor, |origin| Error::Abandoned { origin }),
        }
    }

    /// Fails `actor`, whose token is gone, with the error that `blame` makes of its origin.
    pub(crate) fn release(&mut self, actor: Actor, blame: impl FnOnce(Name) -> Error) {
        let origin = match actor {
            Actor::Node(node) => self.nodes.get(node).map(|node| &node.origin),
            Actor::Generation(key) => self.generations.get(key).map(|flight| &flight.origin),
        };
        if let Some(error) = origin.cloned().map(blame) {
            match actor {
                Actor::Node(node) => self.fail_node(node, &error),
                Actor::Generation(generation) => self.end_generation(generation, Some(&error)),
            }
            self.drop_later(error);
        }
        if let Actor::Node(node) = actor
            && let Some(error) = self.orphans.remove(&node)
        {
            self.drop_later(error);
        }
    }
}
