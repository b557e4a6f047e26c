//! What a session should do, written for plainness: one thread, and a search wherever the real
//! thing keeps an index.

use std::collections::{BTreeMap, BTreeSet};

use orc_core::{Flags, SymbolState};

/// A dylib and a name. Dylib 0 searches itself and then what dylib 1 exports.
pub(super) type Place = (usize, usize);
pub(super) type NodeId = usize;
pub(super) type Outcome<T = ()> = Result<T, Fault>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fault {
    Missing(Vec<usize>),
    Duplicate { name: usize, first: String },
    Failed(String),
    Abandoned(String),
    Removed,
    Cycle,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Promise {
    pub(super) name: usize,
    pub(super) flags: Flags,
    pub(super) size: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stage {
    Declared,
    Materializing,
    Resolved,
    Emitted,
    Ready,
    Failed(Fault),
}

pub(super) struct Node {
    pub(super) dylib: usize,
    pub(super) origin: String,
    pub(super) stage: Stage,
    pub(super) symbols: Vec<usize>,
    pub(super) needs: BTreeSet<NodeId>,
    /// Its responsibility is with the program, and not inside a lookup.
    pub(super) in_hand: bool,
}

pub(super) struct Entry {
    pub(super) node: NodeId,
    pub(super) tracker: Option<usize>,
    promise: Promise,
    requested: bool,
}

pub(super) struct Query {
    until: SymbolState,
    by: Option<NodeId>,
    waiting: Vec<(usize, Place)>,
    /// For each name, the value and the node whose code it holds.
    pub(super) found: Vec<Option<(Option<u64>, Option<NodeId>)>>,
    pub(super) outcome: Option<Outcome>,
}

#[derive(Default)]
pub(super) struct Reference {
    pub(super) nodes: Vec<Node>,
    pub(super) entries: BTreeMap<Place, Entry>,
    /// A query that has ended stands for the handles that it returned.
    pub(super) queries: BTreeMap<usize, Query>,
    queries_begun: usize,
    pub(super) discards: BTreeSet<(NodeId, usize)>,
}

pub(super) fn value_of(node: NodeId, name: usize) -> u64 {
    (node * 100 + name) as u64
}

impl Promise {
    fn is_strong(self) -> bool {
        !self.flags.intersects(Flags::WEAK | Flags::COMMON)
    }

    fn gives_way_to(self, old: Self) -> bool {
        let common = |promise: Self| promise.flags.contains(Flags::COMMON);
        let outranks = common(self) && !old.is_strong() && (!common(old) || self.size > old.size);
        !self.is_strong() && !outranks
    }
}

impl Reference {
    pub(super) fn add_node(&mut self, dylib: usize, origin: String, stage: Stage) -> NodeId {
        let in_hand = stage == Stage::Materializing;
        let (symbols, needs) = Default::default();
        self.nodes.push(Node { dylib, origin, stage, symbols, needs, in_hand });
        self.nodes.len() - 1
    }

    pub(super) fn owned(&self, node: NodeId) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(move |entry| entry.node == node)
    }

    pub(super) fn check(&self, node: NodeId) -> Outcome {
        match &self.nodes[node].stage {
            Stage::Failed(fault) => Err(fault.clone()),
            _ => Ok(()),
        }
    }

    pub(super) fn enter(
        &mut self,
        node: NodeId,
        tracker: Option<usize>,
        promises: &[Promise],
    ) -> Outcome {
        self.check(node)?;
        let (dylib, mut winners) = (self.nodes[node].dylib, Vec::new());
        for (index, &promise) in promises.iter().enumerate() {
            let name = promise.name;
            let clash =
                |id: NodeId| Fault::Duplicate { name, first: self.nodes[id].origin.clone() };
            if promises[..index].iter().any(|earlier| earlier.name == name) {
                return Err(clash(node));
            }
            let old = self.entries.get(&(dylib, name)).filter(|old| self.check(old.node).is_ok());
            if let Some(old) = old {
                if promise.gives_way_to(old.promise) {
                    continue;
                }
                let at_rest = matches!(self.nodes[old.node].stage, Stage::Declared | Stage::Ready);
                if old.promise.is_strong() || old.requested || !at_rest {
                    return Err(clash(old.node));
                }
            }
            winners.push(promise);
        }
        for promise in promises {
            let loser = if winners.iter().any(|winner| winner.name == promise.name) {
                self.nodes[node].symbols.push(promise.name);
                let entry = Entry { node, tracker, promise: *promise, requested: false };
                self.entries.insert((dylib, promise.name), entry).map(|old| old.node)
            } else {
                Some(node)
            };
            let unit = loser.filter(|&loser| self.nodes[loser].stage == Stage::Declared);
            self.discards.extend(unit.map(|unit| (unit, promise.name)));
        }
        Ok(())
    }

    pub(super) fn bind(&self, dylib: usize, name: usize) -> Option<Place> {
        let exported = |entry: &Entry| entry.promise.flags.contains(Flags::EXPORTED);
        let own = self.entries.contains_key(&(dylib, name)).then_some((dylib, name));
        own.or(self.entries.get(&(1, name)).is_some_and(exported).then_some((1, name)))
    }

    /// `wanted` says of each name whether it is required.
    pub(super) fn look_up(
        &mut self,
        dylib: usize,
        wanted: &[(usize, bool)],
        until: SymbolState,
        by: Option<NodeId>,
    ) -> usize {
        let places: Vec<_> = wanted.iter().map(|&(name, _)| self.bind(dylib, name)).collect();
        let missing = wanted.iter().zip(&places).filter(|(want, place)| want.1 && place.is_none());
        let missing: Vec<_> = missing.map(|(want, _)| want.0).collect();
        let waiting = places.iter().enumerate().filter_map(|(i, place)| Some((i, (*place)?)));
        let waiting: Vec<_> = waiting.collect();
        let mut verdict = match missing.is_empty() {
            true => waiting.iter().try_for_each(|(_, place)| self.check(self.entries[place].node)),
            false => Err(Fault::Missing(missing)),
        };
        if verdict.is_ok() && until > SymbolState::Declared {
            for (_, place) in &waiting {
                self.entries.get_mut(place).unwrap().requested = true;
                self.start_if_requested(self.entries[place].node);
            }
            let closes_cycle = |by| waiting.iter().any(|(_, place)| self.waits_for(*place, by));
            verdict = if by.is_some_and(closes_cycle) { Err(Fault::Cycle) } else { verdict };
        }
        let (found, outcome) = (vec![None; wanted.len()], verdict.err().map(Err));
        self.queries_begun += 1;
        self.queries.insert(self.queries_begun, Query { until, by, waiting, found, outcome });
        self.queries_begun
    }

    /// Whether `place` cannot be resolved until `target` goes on.
    fn waits_for(&self, place: Place, target: NodeId) -> bool {
        let node = self.entries[&place].node;
        let queries = self.queries.values().filter(|query| query.by == Some(node));
        let mut awaited = queries.flat_map(|query| &query.waiting);
        self.nodes[node].stage == Stage::Materializing
            && (node == target || awaited.any(|(_, next)| self.waits_for(*next, target)))
    }

    pub(super) fn start_if_requested(&mut self, id: NodeId) {
        if self.nodes[id].stage == Stage::Declared && self.owned(id).any(|entry| entry.requested) {
            let owned: Vec<_> = self.owned(id).map(|entry| entry.promise.name).collect();
            let node = &mut self.nodes[id];
            node.symbols.retain(|name| owned.contains(name));
            (node.stage, node.in_hand) = (Stage::Materializing, true);
        }
    }

    pub(super) fn fail(&mut self, node: NodeId, fault: Fault) {
        if self.check(node).is_ok() {
            self.nodes[node].stage = Stage::Failed(fault);
        }
    }

    pub(super) fn remove(&mut self, place: Place) {
        let Some(Entry { node, .. }) = self.entries.remove(&place) else { return };
        if self.nodes[node].stage != Stage::Ready && self.owned(node).next().is_none() {
            self.fail(node, Fault::Removed);
        }
    }

    /// All that `roots` need, themselves included.
    pub(super) fn closure(&self, roots: impl IntoIterator<Item = NodeId>) -> BTreeSet<NodeId> {
        let (mut seen, mut stack) = (BTreeSet::new(), Vec::from_iter(roots));
        while let Some(node) = stack.pop() {
            if seen.insert(node) {
                stack.extend(&self.nodes[node].needs);
            }
        }
        seen
    }

    /// The nodes whose resources must not have been freed.
    pub(super) fn alive(&self) -> BTreeSet<NodeId> {
        let at_work = (0..self.nodes.len()).filter(|&node| {
            matches!(
                self.nodes[node].stage,
                Stage::Materializing | Stage::Resolved | Stage::Emitted
            )
        });
        let named = self.entries.values().map(|e| e.node).filter(|&node| self.check(node).is_ok());
        let queries = self.queries.values().filter(|query| !matches!(query.outcome, Some(Err(_))));
        let held = queries.flat_map(|query| query.found.iter().filter_map(|found| (*found)?.1));
        self.closure(at_work.chain(named).chain(held))
    }

    /// Draws the consequences of a change, until there are no more.
    pub(super) fn settle(&mut self) {
        while (0..self.nodes.len()).any(|node| self.advance_node(node))
            || Vec::from_iter(self.queries.keys().copied()).iter().any(|&q| self.advance_query(q))
        {
        }
    }

    fn advance_node(&mut self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        if matches!(node.stage, Stage::Ready | Stage::Failed(_)) {
            return false;
        }
        let is_done =
            |&node: &NodeId| matches!(self.nodes[node].stage, Stage::Emitted | Stage::Ready);
        if let Err(fault) = node.needs.iter().try_for_each(|&need| self.check(need)) {
            self.fail(id, fault);
        } else if self.closure([id]).iter().all(is_done) {
            self.nodes[id].stage = Stage::Ready;
            self.entries.values_mut().for_each(|entry| entry.requested |= entry.node == id);
        } else {
            return false;
        }
        true
    }

    fn advance_query(&mut self, id: usize) -> bool {
        let mut query = self.queries.remove(&id).unwrap();
        let was_pending = query.outcome.is_none();
        if was_pending {
            query.outcome = self.serve(&mut query).map(|all| all.then_some(())).transpose();
        }
        let has_ended = query.outcome.is_some();
        match (query.by, query.outcome.clone()) {
            (Some(by), Some(Ok(()))) => self.nodes[by].in_hand = true,
            (Some(by), Some(Err(fault))) => self.fail(by, fault),
            _ => {
                self.queries.insert(id, query);
                return was_pending && has_ended;
            }
        }
        true
    }

    /// Answers the names that have got far enough, and says whether that is all of them.
    fn serve(&mut self, query: &mut Query) -> Outcome<bool> {
        query.by.map_or(Ok(()), |by| self.check(by))?;
        for (index, place) in std::mem::take(&mut query.waiting) {
            let node = self.entries.get(&place).ok_or(Fault::Removed)?.node;
            let reached = match &self.nodes[node].stage {
                Stage::Failed(fault) => return Err(fault.clone()),
                Stage::Declared | Stage::Materializing => SymbolState::Materializing,
                Stage::Resolved | Stage::Emitted => SymbolState::Resolved,
                Stage::Ready => SymbolState::Ready,
            };
            if reached < query.until {
                query.waiting.push((index, place));
                continue;
            }
            let entry = self.entries.get_mut(&place).unwrap();
            entry.requested |= reached == SymbolState::Resolved;
            let is_settled = entry.requested || entry.promise.is_strong();
            let value =
                (is_settled && reached >= SymbolState::Resolved).then(|| value_of(node, place.1));
            query.found[index] = Some((value, (reached == SymbolState::Ready).then_some(node)));
            query.by.into_iter().for_each(|by| _ = self.nodes[by].needs.insert(node));
        }
        Ok(query.waiting.is_empty())
    }

    pub(super) fn requested(&self, node: NodeId) -> Vec<usize> {
        let Node { dylib, ref symbols, .. } = self.nodes[node];
        let is_requested = |name: &usize| {
            self.entries.get(&(dylib, *name)).is_some_and(|e| e.node == node && e.requested)
        };
        symbols.iter().copied().filter(is_requested).collect()
    }
}
