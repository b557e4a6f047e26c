//! The life of a node, from its unit being started to its being emitted or failed.

use std::mem::{replace, take};

use super::{
    Actor, Declarations, Effect, Emission, Lazy, Node, NodeKey, Stage, State, Status, TrackerKey,
};
use crate::dispatch::scheduler::Job;
use crate::responsibility::Handover;
use crate::{Cost, Error, Flags, Name, Result, Unit, Urgency, Value};

impl Node {
    /// Nothing leads from a dylib to such a node, so it must not lead back to the dylib.
    pub(super) fn forget_names_if_none_owned(&mut self) {
        if self.owned == 0 {
            self.names.clear();
        }
    }
}

impl State {
    /// The node of a responsibility, or why it has failed.
    pub(super) fn live_node(&mut self, key: NodeKey) -> Result<&mut Node> {
        // A node that has given away all its symbols is not told what happens to its dylib.
        if let Some(node) = self.nodes.get(key).filter(|n| !self.dylibs.contains_key(n.dylib)) {
            self.fail_node(key, &Error::Removed { name: node.origin.clone() });
        }
        // A node whose responsibility is out leaves only by becoming an orphan.
        self.nodes.get_mut(key).ok_or_else(|| self.orphans[&key].clone())
    }

    pub(crate) fn check_node(&mut self, key: NodeKey) -> Result<()> {
        self.live_node(key).map(drop)
    }

    pub(crate) fn sequence_of(&mut self, key: NodeKey) -> Result<u64> {
        Ok(self.live_node(key)?.sequence)
    }

    pub(crate) fn tracker_of(&mut self, key: NodeKey) -> Result<TrackerKey> {
        let &mut Node { dylib, tracker, .. } = self.live_node(key)?;
        // A node that has given away all its symbols is not told what happens to its tracker.
        Ok(if self.trackers.contains_key(tracker) { tracker } else { self.dylibs[dylib].tracker })
    }

    /// Sees to it that the node gets materialized, and no later than `urgency` demands.
    pub(super) fn start(&mut self, key: NodeKey, urgency: Urgency) {
        let node = &mut self.nodes[key];
        let Stage::Lazy(lazy) = &mut node.stage else {
            if urgency == Urgency::Urgent && node.urgency == Urgency::Speculative {
                self.promote(key);
            }
            return;
        };
        if urgency == Urgency::Urgent {
            node.urgency = urgency;
        }
        let Some(unit) = lazy.unit.take() else {
            lazy.wanted = true;
            return;
        };
        let (cost, mut symbols) = (lazy.cost, take(&mut lazy.declarations));
        node.stage = Stage::Materializing;
        let dylib = &mut self.dylibs[node.dylib];
        if symbols.len() != node.owned {
            symbols.retain(|symbol| dylib.entry_of(&symbol.name, key).is_some());
        }
        let (face, origin) = (dylib.face.clone(), node.origin.clone());
        let handover = Handover { face, node: key, origin, symbols };
        self.jobs.push(Job::materialize(handover, unit, cost, node.urgency));
    }

    /// Makes a node urgent, and all that it is waiting for.
    fn promote(&mut self, key: NodeKey) {
        let mut stack = vec![key];
        while let Some(key) = stack.pop() {
            let Some(node) = self.nodes.get_mut(key) else { continue };
            if replace(&mut node.urgency, Urgency::Urgent) == Urgency::Urgent {
                continue;
            }
            self.effects.push(Effect::Promote(Actor::Node(key)));
            stack.extend(node.links.unready());
            if let Some(query) = node.suspended_on {
                self.queries[query].urgency = Urgency::Urgent;
                let generation = self.queries[query].generation.map(Actor::Generation);
                self.effects.extend(generation.map(Effect::Promote));
                stack.extend(self.awaited(query).flatten().map(|(_, node)| node));
            }
        }
    }

    /// Has the unit of a lazy node told that `name` is no longer its business.
    pub(super) fn discard(&mut self, key: NodeKey, name: Name) {
        if let Stage::Lazy(lazy) = &mut self.nodes[key].stage {
            lazy.untold.push(name);
            self.effects.extend(lazy.unit.take().map(|unit| Effect::Discard(key, unit)));
        }
    }

    /// Takes back a unit that has been told of discards, unless there are more to tell it of.
    pub(crate) fn return_unit(
        &mut self,
        key: NodeKey,
        unit: Box<dyn Unit>,
    ) -> Option<(Box<dyn Unit>, Vec<Name>)> {
        match self.nodes.get_mut(key) {
            Some(Node { stage: Stage::Lazy(lazy), .. }) if !lazy.untold.is_empty() => {
                return Some((unit, take(&mut lazy.untold)));
            }
            Some(Node { stage: Stage::Lazy(lazy), owned: 1.., urgency, .. }) => {
                lazy.unit = Some(unit);
                if lazy.wanted {
                    let urgency = *urgency;
                    self.start(key, urgency);
                }
            }
            _ => {
                let node = self.nodes.remove(key);
                self.drop_later((unit, node));
            }
        }
        None
    }

    pub(crate) fn requested(&mut self, key: NodeKey, symbols: &Declarations) -> Vec<Name> {
        let Ok(&mut Node { dylib, .. }) = self.live_node(key) else { return Vec::new() };
        let dylib = &mut self.dylibs[dylib];
        let names = symbols.iter().map(|symbol| &symbol.name);
        names
            .filter(|name| dylib.entry_of(name, key).is_some_and(|e| e.requested))
            .cloned()
            .collect()
    }

    /// Moves `symbols` to a new node, which starts with no dependencies.
    pub(crate) fn delegate(&mut self, from: NodeKey, symbols: &Declarations) -> Result<NodeKey> {
        let tracker = self.tracker_of(from)?;
        let Node { dylib, sequence, urgency, ref origin, .. } = self.nodes[from];
        let to = self.create_node(dylib, tracker, origin.clone());
        let node = &mut self.nodes[to];
        (node.sequence, node.urgency) = (sequence, urgency);
        for symbol in symbols {
            let entry = self.dylibs[dylib].symbols.get_mut(&symbol.name);
            if let Some(pending) = entry.and_then(|entry| entry.pending_in(from)) {
                pending.node = to;
                node.names.push(symbol.name.clone());
            }
        }
        let moved = node.names.len();
        node.owned = moved;
        self.nodes[from].owned -= moved;
        self.nodes[from].forget_names_if_none_owned();
        Ok(to)
    }

    /// Makes the node lazy again, with another unit.
    pub(crate) fn replace(
        &mut self,
        key: NodeKey,
        symbols: Declarations,
        (unit, cost): (Box<dyn Unit>, Cost),
    ) -> Result<()> {
        if let Err(error) = self.check_node(key) {
            self.orphans.remove(&key);
            self.drop_later(unit);
            return Err(error);
        }
        let wanted = !self.requested(key, &symbols).is_empty();
        self.end_suspension(Actor::Node(key));
        let node = &mut self.nodes[key];
        let dylib = &mut self.dylibs[node.dylib];
        let names = symbols.iter().map(|symbol| &symbol.name);
        let untold = names.filter(|name| dylib.entry_of(name, key).is_none()).cloned().collect();
        let lazy = Lazy { unit: None, cost, declarations: symbols, untold, wanted };
        node.stage = Stage::Lazy(Box::new(lazy));
        if !wanted {
            node.urgency = Urgency::Speculative;
        }
        self.effects.push(Effect::Discard(key, unit));
        Ok(())
    }

    /// Publishes `values`, which go with `symbols`.
    pub(crate) fn resolve(
        &mut self,
        key: NodeKey,
        symbols: &Declarations,
        values: &[Option<Value>],
    ) -> Result<()> {
        let node = self.live_node(key)?;
        node.stage = Stage::Resolved;
        let dylib = node.dylib;
        for (symbol, &value) in symbols.iter().zip(values) {
            let entry = self.dylibs[dylib].symbols.get_mut(&symbol.name);
            let Some(pending) = entry.and_then(|entry| entry.pending_in(key)) else { continue };
            pending.value = value;
            if !pending.waiters.is_empty() {
                self.notify_waiters(dylib, &symbol.name);
            }
        }
        Ok(())
    }

    pub(crate) fn emit(&mut self, key: NodeKey, mut emission: Emission) -> Result<()> {
        self.end_suspension(Actor::Node(key));
        let node = match self.live_node(key) {
            Ok(node) => node,
            Err(error) => {
                self.orphans.remove(&key);
                self.drop_later(emission);
                return Err(error);
            }
        };
        emission.steps.iter_mut().for_each(|step| step.sequence = node.sequence);
        node.stage = Stage::Emitted(emission);
        self.advance(key);
        Ok(())
    }

    /// Fails the node and all that depend on it.
    pub(super) fn fail_node(&mut self, key: NodeKey, error: &Error) {
        let mut doomed = vec![key];
        while let Some(key) = doomed.pop() {
            let Some(mut node) = self.nodes.remove(key) else { continue };
            // Ready code goes after the resources of all that fail, which may depend on it.
            self.released.extend(node.links.take_ready());
            doomed.extend(node.links.dependents());
            if matches!(node.stage, Stage::Materializing | Stage::Resolved) {
                self.orphans.insert(key, error.clone());
            }
            if let Some(query) = node.suspended_on {
                self.disown_query(query);
            }
            for name in &node.names {
                let dylib = &mut self.dylibs[node.dylib];
                let Some(entry) = dylib.entry_of(name, key) else { continue };
                let status = replace(&mut entry.status, Status::Failed(Box::new(error.clone())));
                if entry.flags.contains(Flags::SIDE_EFFECTS_ONLY) {
                    dylib.leave_set(name);
                }
                if let Status::Pending(pending) = status {
                    for waiter in pending.waiters {
                        self.finish_query(waiter.query, Err(error.clone()));
                    }
                }
            }
            self.drop_later(node);
        }
    }
}
