//! Takes each step on both sides, and compares them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use super::reference::{Fault, NodeId, Outcome, Promise, Reference, Stage, value_of};
use super::{Action, Step, TRACKERS};
use crate::fixture::*;

enum Held {
    Unresolved(Responsibility),
    Resolved(Responsibility<Resolved>),
}

/// Evaluates `$body` for a responsibility at either stage.
macro_rules! either {
    ($held:expr, $responsibility:pat => $body:expr) => {
        match $held {
            Held::Unresolved($responsibility) => $body,
            Held::Resolved($responsibility) => $body,
        }
    };
}

/// What the session has done to the program's units and resources.
#[derive(Default)]
struct Observed {
    in_hand: BTreeMap<NodeId, Held>,
    discards: BTreeSet<(NodeId, usize)>,
    freed: Vec<NodeId>,
}

/// The unit, and the resource, of one node.
#[derive(Clone)]
struct Probe(NodeId, Arc<Mutex<Observed>>);

impl Probe {
    fn hand_in(&self, held: Held) {
        assert!(self.1.lock().unwrap().in_hand.insert(self.0, held).is_none());
    }
}

impl Unit for Probe {
    fn materialize(self: Box<Self>, responsibility: Responsibility) {
        self.hand_in(Held::Unresolved(responsibility));
    }

    fn discard(&mut self, name: &Name) {
        self.1.lock().unwrap().discards.insert((self.0, number(name)));
    }
}

struct Memory(Probe);

impl Resource for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        self.0.1.lock().unwrap().freed.push(self.0.0);
    }
}

fn name(number: usize) -> Name {
    Name::new(format!("{number:02}"))
}

fn number(name: &Name) -> usize {
    name.to_string().parse().unwrap()
}

fn declaration(promise: &Promise) -> Declaration {
    Declaration::new(name(promise.name), promise.flags).with_size(promise.size)
}

fn lookup(wanted: &[(usize, bool)]) -> Lookup {
    wanted.iter().fold(Lookup::new(), |lookup, &(number, required)| {
        if required { lookup.required(name(number)) } else { lookup.weak(name(number)) }
    })
}

fn fault(error: Error) -> Fault {
    match error {
        Error::Missing { names, .. } => Fault::Missing(names.iter().map(number).collect()),
        Error::Duplicate { name, first, .. } => {
            Fault::Duplicate { name: number(&name), first: first.to_string() }
        }
        Error::Failed { origin, .. } => Fault::Failed(origin.to_string()),
        Error::Abandoned { origin } => Fault::Abandoned(origin.to_string()),
        Error::Removed { .. } => Fault::Removed,
        Error::Cycle { .. } => Fault::Cycle,
        other => panic!("{other}"),
    }
}

#[track_caller]
fn agree<T>(real: Result<T>, expected: Outcome) -> Option<T> {
    assert_eq!(real.as_ref().map(drop).map_err(|error| fault(error.clone())), expected);
    real.ok()
}

pub(super) struct Machine {
    model: Reference,
    session: Session,
    dylibs: [Dylib; 2],
    trackers: [Tracker; TRACKERS],
    observed: Arc<Mutex<Observed>>,
    pending: BTreeMap<usize, PendingLookup>,
    handles: BTreeMap<usize, Vec<Option<Symbol>>>,
    /// The nodes that have a resource, as far as was last seen.
    unfreed: BTreeSet<NodeId>,
    /// The nodes to emit as soon as their lookups return, and whether with a resource.
    emitting: BTreeMap<NodeId, bool>,
}

impl Machine {
    pub(super) fn new() -> Self {
        let session = Session::new();
        let dylibs = ["0", "1"].map(|name| session.create_dylib(name));
        dylibs[0].search_also(&dylibs[1], Scope::Exported).unwrap();
        let trackers = std::array::from_fn(|index| dylibs[index % 2].tracker());
        let (model, observed, pending, handles, unfreed, emitting) = Default::default();
        Self { model, session, dylibs, trackers, observed, pending, handles, unfreed, emitting }
    }

    fn probe(&self, node: NodeId) -> Probe {
        Probe(node, Arc::clone(&self.observed))
    }

    fn take_in_hand(&mut self, node: NodeId) -> Held {
        self.model.nodes[node].in_hand = false;
        self.observed.lock().unwrap().in_hand.remove(&node).unwrap()
    }

    fn hand_in(&mut self, node: NodeId, held: Held) {
        self.model.nodes[node].in_hand = true;
        self.probe(node).hand_in(held);
    }

    pub(super) fn step(&mut self, step: Step) {
        self.apply(step);
        self.compare();
        while let Some(&node) = self.emitting.keys().find(|&&node| self.model.nodes[node].in_hand) {
            let Held::Resolved(mut responsibility) = self.take_in_hand(node) else { panic!() };
            if self.emitting.remove(&node) == Some(true) {
                responsibility.keep(Memory(self.probe(node)));
                self.unfreed.insert(node);
            }
            if agree(responsibility.emit(), self.model.check(node)).is_some() {
                self.model.nodes[node].stage = Stage::Emitted;
            }
            self.compare();
        }
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Define { tracker, promises } => {
                let origin = format!("unit{}", self.model.nodes.len());
                let mut interface = Interface::new(&origin);
                promises.iter().for_each(|promise| interface.declare(declaration(promise)));
                let node = self.model.add_node(tracker % 2, origin, Stage::Declared);
                self.observed.lock().unwrap().discards.clear();
                self.model.discards.clear();
                let real = self.trackers[tracker].try_add(interface, self.probe(node));
                agree(real, self.model.enter(node, Some(tracker), &promises));
                assert_eq!(self.observed.lock().unwrap().discards, self.model.discards);
            }
            Step::DefineAbsolute { tracker, promise } => {
                let origin = "an absolute definition".into();
                let node = self.model.add_node(tracker % 2, origin, Stage::Ready);
                let symbol = Absolute { flags: promise.flags, ..at(value_of(node, promise.name)) };
                let symbols = [(name(promise.name), symbol)];
                let owner = Code::new(Memory(self.probe(node)));
                self.unfreed.insert(node);
                // SAFETY: no value is called or followed.
                let real =
                    unsafe { self.trackers[tracker].define_absolutes(symbols, Some(&owner)) };
                agree(
                    real,
                    self.model.enter(node, Some(tracker), &[Promise { size: 0, ..promise }]),
                );
            }
            Step::LookUp { dylib, wanted, until } => {
                let real = self.dylibs[dylib].lookup_async(lookup(&wanted).until(until));
                self.pending.insert(self.model.look_up(dylib, &wanted, until, None), real);
            }
            Step::Address { dylib, name } => self.address(dylib, name),
            Step::Forget(which) => {
                let ids = Vec::from_iter(self.pending.keys().chain(self.handles.keys()).copied());
                let Some(id) = ids.get(which.index(ids.len().max(1))) else { return };
                drop((self.pending.remove(id), self.handles.remove(id)));
                self.model.queries.remove(id);
            }
            Step::Act(which, action) => {
                let nodes = Vec::from_iter(self.observed.lock().unwrap().in_hand.keys().copied());
                let Some(&node) = nodes.get(which.index(nodes.len().max(1))) else { return };
                self.act(node, action);
            }
            Step::Transfer { from } => {
                let to = (from + 2) % TRACKERS;
                self.trackers[from].transfer_to(&self.trackers[to]).unwrap();
                self.retrack(from, Some(to));
            }
            Step::RemoveSymbol { dylib, name: number } => {
                let is_defined = self.model.entries.contains_key(&(dylib, number));
                let expected = is_defined.then_some(()).ok_or(Fault::Missing(vec![number]));
                agree(self.dylibs[dylib].remove_symbols([name(number)]), expected);
                self.model.remove((dylib, number));
            }
            Step::RemoveTracker(tracker) => {
                replace(&mut self.trackers[tracker], self.dylibs[tracker % 2].tracker()).remove();
                let tracked = self.model.entries.iter().filter(|(_, e)| e.tracker == Some(tracker));
                let places = Vec::from_iter(tracked.map(|(place, _)| *place));
                places.into_iter().for_each(|place| self.model.remove(place));
            }
            Step::DropTracker(tracker) => {
                self.trackers[tracker] = self.dylibs[tracker % 2].tracker();
                self.retrack(tracker, None);
            }
        }
    }

    fn retrack(&mut self, from: usize, to: Option<usize>) {
        let tracked = self.model.entries.values_mut().filter(|entry| entry.tracker == Some(from));
        tracked.for_each(|entry| entry.tracker = to);
    }

    fn address(&mut self, dylib: usize, number: usize) {
        let node = self.model.bind(dylib, number).map(|place| self.model.entries[&place].node);
        let stage = node.map(|node| &self.model.nodes[node].stage);
        if !matches!(stage, None | Some(Stage::Ready | Stage::Failed(_))) {
            return; // It would block.
        }
        let id = self.model.look_up(dylib, &[(number, true)], SymbolState::Ready, None);
        self.model.settle();
        let expected = self.model.queries.remove(&id).unwrap().outcome.unwrap();
        if let Some(address) = agree(self.dylibs[dylib].address(&name(number)), expected) {
            assert_eq!(address.get(), value_of(node.unwrap(), number));
        }
    }

    fn act(&mut self, node: NodeId, action: Action) {
        let (held, health) = (self.take_in_hand(node), self.model.check(node));
        let (dylib, origin) = (self.model.nodes[node].dylib, self.model.nodes[node].origin.clone());
        let tracker = self.model.owned(node).next().map(|entry| entry.tracker);
        let symbols = self.model.nodes[node].symbols.clone();
        match (action, held) {
            (Action::Advance { .. }, Held::Unresolved(responsibility)) => {
                let value = |s: &Declaration| Some(at(value_of(node, number(&s.name))).value);
                if let Some(resolved) = agree(responsibility.resolve(value), health) {
                    self.model.nodes[node].stage = Stage::Resolved;
                    self.hand_in(node, Held::Resolved(resolved));
                }
            }
            (Action::Advance { needs, keeps_resource }, held) => {
                let defined = Vec::from_iter(self.model.entries.keys().map(|place| place.1));
                let needs = needs.iter().filter(|_| !defined.is_empty());
                let wanted = Vec::from_iter(needs.map(|need| (*need.get(&defined), false)));
                self.emitting.insert(node, keeps_resource);
                self.need(node, held, &wanted);
            }
            (Action::Need(wanted), held) => self.need(node, held, &wanted),
            (Action::Fail, held) => {
                either!(held, responsibility => responsibility.fail("no"));
                self.model.fail(node, Fault::Failed(origin));
            }
            (Action::Abandon, _held) => self.model.fail(node, Fault::Abandoned(origin)),
            (Action::Replace, Held::Unresolved(responsibility)) => {
                if agree(responsibility.replace(self.probe(node)), health).is_some() {
                    self.model.nodes[node].stage = Stage::Declared;
                    self.model.start_if_requested(node);
                }
            }
            (Action::Delegate(which), Held::Unresolved(mut from)) if !symbols.is_empty() => {
                let moved = *which.get(&symbols);
                if let Some(part) = agree(from.delegate([name(moved)]), health) {
                    let to = self.model.add_node(dylib, origin, Stage::Materializing);
                    let first = symbols.iter().position(|&name| name == moved).unwrap();
                    self.model.nodes[node].symbols.remove(first);
                    self.model.nodes[to].symbols.push(moved);
                    let entry = self.model.entries.get_mut(&(dylib, moved));
                    entry.filter(|e| e.node == node).into_iter().for_each(|e| e.node = to);
                    self.hand_in(to, Held::Unresolved(part));
                }
                self.hand_in(node, Held::Unresolved(from));
            }
            (Action::Claim(promises), Held::Unresolved(mut claimant)) if tracker.is_some() => {
                let real = claimant.claim(promises.iter().map(declaration));
                agree(real, self.model.enter(node, tracker.flatten(), &promises));
                self.hand_in(node, Held::Unresolved(claimant));
            }
            (_, held) => self.hand_in(node, held),
        }
    }

    fn need(&mut self, node: NodeId, held: Held, wanted: &[(usize, bool)]) {
        let (probe, lookup) = (self.probe(node), lookup(wanted));
        match held {
            Held::Unresolved(r) => r.lookup(lookup, move |r, _| probe.hand_in(Held::Unresolved(r))),
            Held::Resolved(r) => r.lookup(lookup, move |r, _| probe.hand_in(Held::Resolved(r))),
        }
        if self.model.check(node).is_ok() {
            let dylib = self.model.nodes[node].dylib;
            self.model.look_up(dylib, wanted, SymbolState::Resolved, Some(node));
        }
    }

    fn compare(&mut self) {
        self.model.settle();
        self.compare_symbols();
        self.compare_lookups();
        self.compare_responsibilities();
        self.compare_resources();
    }

    fn compare_symbols(&self) {
        let dump = self.session.dump();
        let real = dump.lines().filter_map(|line| {
            let (name, rest) = line.strip_prefix("  ")?.split_once(' ')?;
            let (origin, state) = rest.split_once(" from ")?.1.split_once(": ")?;
            Some(format!("{name} {origin} {}", state.split([' ', ':']).next()?))
        });
        let expected = self.model.entries.iter().map(|((_, name), entry)| {
            let node = &self.model.nodes[entry.node];
            let stage = format!("{:?}", node.stage).to_lowercase();
            format!("{name:02} {} {}", node.origin, stage.split('(').next().unwrap())
        });
        assert_eq!(Vec::from_iter(real), Vec::from_iter(expected));
    }

    fn compare_lookups(&mut self) {
        self.pending.retain(|id, lookup| {
            let query = &self.model.queries[id];
            let Poll::Ready(real) = poll(lookup) else {
                assert_eq!(query.outcome, None);
                return true;
            };
            if let Some(found) = agree(real, query.outcome.clone().expect("it should wait")) {
                let values = found.iter().map(|s| Some(s.as_ref()?.address().map(Address::get)));
                let expected = query.found.iter().map(|found| Some((*found)?.0));
                assert_eq!(Vec::from_iter(values), Vec::from_iter(expected));
                self.handles.insert(*id, found);
            }
            false
        });
    }

    fn compare_responsibilities(&self) {
        let in_hand = take(&mut self.observed.lock().unwrap().in_hand);
        let expected = (0..self.model.nodes.len()).filter(|&node| self.model.nodes[node].in_hand);
        assert_eq!(Vec::from_iter(in_hand.keys().copied()), Vec::from_iter(expected));
        for (&node, held) in &in_hand {
            either!(held, responsibility => {
                let symbols = responsibility.symbols().iter().map(|symbol| number(&symbol.name));
                assert_eq!(Vec::from_iter(symbols), self.model.nodes[node].symbols);
                if agree(responsibility.check(), self.model.check(node)).is_some() {
                    let requested = Vec::from_iter(responsibility.requested().iter().map(number));
                    assert_eq!(requested, self.model.requested(node));
                }
            });
        }
        self.observed.lock().unwrap().in_hand = in_hand;
    }

    /// Exactly what nothing needs has been freed, and none of it before what depends on it.
    fn compare_resources(&mut self) {
        let freed = take(&mut self.observed.lock().unwrap().freed);
        let expected = &self.unfreed - &self.model.alive();
        assert_eq!(BTreeSet::from_iter(freed.iter().copied()), expected);
        self.unfreed = &self.unfreed - &expected;
        let needs = |a, b| self.model.closure([a]).contains(&b);
        for (index, &first) in freed.iter().enumerate() {
            let was_ready = self.model.nodes[first].stage == Stage::Ready;
            for &later in freed[index..].iter().filter(|_| was_ready) {
                assert!(!needs(later, first) || needs(first, later), "{first} before {later}");
            }
        }
    }

    /// Without the session only handles keep anything alive, and without them nothing is.
    pub(super) fn shut_down(mut self) {
        self.session = Session::new();
        take(&mut self.pending).into_values().for_each(|lookup| drop(ended(lookup).unwrap_err()));
        let in_hand = take(&mut self.observed.lock().unwrap().in_hand);
        drop(in_hand);
        self.model.entries.clear();
        self.model.queries.retain(|id, _| self.handles.contains_key(id));
        let unfinished = self.model.nodes.iter_mut().filter(|node| node.stage != Stage::Ready);
        unfinished.for_each(|node| node.stage = Stage::Failed(Fault::Removed));
        self.compare_resources();
        self.handles.clear();
        self.model.queries.clear();
        self.compare_resources();
        assert!(self.unfreed.is_empty());
    }
}
