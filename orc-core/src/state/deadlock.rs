//! Turning a wait that could never end into an error.
//!
//! Dependencies may form cycles; waits may not. A unit that waits, before it resolves, for a unit
//! that does the same, or that blocks until its own dependent is ready, would wait for ever.

use std::iter::empty;

use super::{Actor, GenerationKey, NodeKey, QueryKey, Seen, State, Status};
use crate::{Error, SymbolState};

/// The lookups that block a task until symbols are ready. Only through one of these can a mere
/// dependency close a cycle of waits.
#[derive(Default)]
pub(super) struct Suspects {
    queries: Vec<QueryKey>,
    stale: bool,
}

impl Suspects {
    pub(super) fn graph_grew(&mut self) {
        self.stale = !self.queries.is_empty();
    }

    pub(super) fn forget(&mut self, query: QueryKey) {
        if let Some(position) = self.queries.iter().rposition(|other| *other == query) {
            self.queries.remove(position);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wait {
    Query(QueryKey),
    Generation(GenerationKey),
    Node(NodeKey, SymbolState),
}

/// Some steps lead nowhere. They are yielded all the same, so that each step is brief.
type Steps<'a> = Box<dyn Iterator<Item = Option<Wait>> + 'a>;

/// A search for a way from `start` back to it, one edge at a time.
struct Walk<'a, F> {
    start: Wait,
    neighbours: F,
    stack: Vec<Steps<'a>>,
    seen: Seen<Wait>,
}

impl<'a, F: Fn(Wait) -> Steps<'a>> Walk<'a, F> {
    fn new(start: Wait, neighbours: F) -> Self {
        Self { start, stack: vec![neighbours(start)], neighbours, seen: Seen::default() }
    }

    /// Whether there is such a way, once that is known.
    fn step(&mut self) -> Option<bool> {
        let Some(steps) = self.stack.last_mut() else { return Some(false) };
        match steps.next() {
            None => drop(self.stack.pop()),
            Some(Some(next)) if next == self.start => return Some(true),
            Some(Some(next)) if self.seen.insert(next) => self.stack.push((self.neighbours)(next)),
            Some(_) => {}
        }
        None
    }
}

impl State {
    /// Fails a query that has just begun to wait for symbols, if they wait for it.
    pub(super) fn check_for_deadlock(&mut self, key: QueryKey) {
        let Some(query) = self.queries.get(key) else { return };
        let Some(actor) = query.actor else { return };
        if query.until == SymbolState::Ready && query.generation.is_none() {
            self.cycles.queries.push(key);
        }
        // A linker resolves before it waits, so that nothing but a suspect can be waiting for it.
        let harmless = matches!(actor, Actor::Node(node) if self.nodes[node].is_resolved());
        if !harmless || !self.cycles.queries.is_empty() {
            self.fail_if_deadlocked(key);
        }
    }

    pub(crate) fn check_suspects(&mut self) {
        if std::mem::take(&mut self.cycles.stale) {
            for key in self.cycles.queries.clone() {
                self.fail_if_deadlocked(key);
            }
        }
    }

    fn fail_if_deadlocked(&mut self, key: QueryKey) {
        if !self.waits_for_itself(key) {
            return;
        }
        let origin = match self.queries[key].actor {
            Some(Actor::Node(node)) => &self.nodes[node].origin,
            Some(Actor::Generation(generation)) => &self.generations[generation].origin,
            None => return,
        };
        // Repeating the walk shows which of the names it leaves through.
        let start = Wait::Query(key);
        let mut walk = Walk::new(start, |wait| self.waited_for(wait));
        walk.stack.clear();
        let culprit = self.awaited(key).flatten().find(|&(_, node)| {
            walk.stack.push(self.waited_for(Wait::Node(node, self.queries[key].until)));
            std::iter::repeat_with(|| walk.step()).find_map(|verdict| verdict) == Some(true)
        });
        let generated = self.queries[key].generation.map(|key| &self.generations[key].names[0]);
        let culprit = culprit.map(|(name, _)| name).or(generated);
        let error = culprit.map(|name| Error::Cycle { origin: origin.clone(), name: name.clone() });
        drop(walk);
        if let Some(error) = error {
            self.finish_query(key, Err(error));
        }
    }

    /// Searches both ways in turn, so that the cost is that of the smaller side. Otherwise each
    /// link of a long chain would walk the whole of it.
    pub(super) fn waits_for_itself(&self, key: QueryKey) -> bool {
        let mut forward = Walk::new(Wait::Query(key), |wait| self.waited_for(wait));
        let mut backward = Some(Walk::new(Wait::Query(key), |wait| self.perhaps_waiting(wait)));
        loop {
            if let Some(verdict) = forward.step() {
                return verdict;
            }
            match backward.as_mut().and_then(Walk::step) {
                Some(false) => return false,
                Some(true) => backward = None,
                None => {}
            }
        }
    }

    /// Exactly what `wait` cannot end without.
    fn waited_for(&self, wait: Wait) -> Steps<'_> {
        match wait {
            Wait::Query(key) => match (self.queries[key].generation, self.queries[key].until) {
                (Some(generation), _) => Box::new([Some(Wait::Generation(generation))].into_iter()),
                (None, until) => Box::new(
                    self.awaited(key).map(move |awaited| Some(Wait::Node(awaited?.1, until))),
                ),
            },
            Wait::Generation(key) => {
                let query = self.generations.get(key).and_then(|flight| flight.suspended_on);
                Box::new([query.map(Wait::Query)].into_iter())
            }
            Wait::Node(key, until) => match self.nodes.get(key) {
                Some(node) if until == SymbolState::Ready => Box::new(
                    (node.links.unready().map(move |key| Some(Wait::Node(key, until))))
                        .chain([node.suspended_on.map(Wait::Query)]),
                ),
                Some(node) if !node.is_resolved() => {
                    Box::new([node.suspended_on.map(Wait::Query)].into_iter())
                }
                _ => Box::new(empty()),
            },
        }
    }

    /// At least all that cannot end without `wait`.
    fn perhaps_waiting(&self, wait: Wait) -> Steps<'_> {
        let node_wait = |key| Wait::Node(key, SymbolState::Ready);
        match wait {
            Wait::Query(key) => {
                let actor = self.queries.get(key).and_then(|query| query.actor);
                Box::new(actor.into_iter().map(move |actor| match actor {
                    Actor::Node(key) => Some(node_wait(key)),
                    Actor::Generation(key) => Some(Wait::Generation(key)),
                }))
            }
            Wait::Generation(key) => Box::new(
                self.generations[key].waiting.iter().map(|&(key, _)| Some(Wait::Query(key))),
            ),
            Wait::Node(key, _) => {
                let Some(node) = self.nodes.get(key) else { return Box::new(empty()) };
                let waiters = node.names.iter().flat_map(|name| {
                    let waiters = match self.dylibs[node.dylib].symbols.get(name).map(|e| &e.status)
                    {
                        Some(Status::Pending(pending)) => &pending.waiters[..],
                        _ => &[],
                    };
                    waiters.iter().map(|waiter| Some(Wait::Query(waiter.query))).chain([None])
                });
                Box::new(
                    waiters.chain(node.links.dependents().map(move |key| Some(node_wait(key)))),
                )
            }
        }
    }
}
