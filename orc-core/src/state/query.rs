//! Lookups in progress, which wait for the definitions that a [search](super::search) has found.

use std::mem::{replace, take};
use std::task::{Poll, Waker};

use super::generate::Turn;
use super::{
    Actor, DylibKey, Effect, GenerationKey, NodeKey, Order, QueryKey, Stage, State, Status, Waiter,
};
use crate::dispatch::scheduler::Job;
use crate::{Cost, Error, Flags, Name, Result, Set, Symbol, SymbolState, Urgency};

/// A symbol for each name, in order, and then one for each member of a set.
pub(crate) type Outcome = Result<Vec<Option<Symbol>>>;

#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    pub(crate) name: Name,
    pub(super) need: Need,
    /// The dylib that has the definition, once found.
    pub(super) home: Option<DylibKey>,
    /// The last generator that was asked for it.
    pub(super) asked: Option<Turn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Required,
    Weak,
    /// It stands for a member of a set, which may leave while it is waited for.
    Member,
}

impl Wanted {
    pub(crate) fn new(name: Name, required: bool) -> Self {
        Self {
            name,
            need: if required { Need::Required } else { Need::Weak },
            home: None,
            asked: None,
        }
    }

    pub(crate) fn is_required(&self) -> bool {
        self.need == Need::Required
    }
}

pub(crate) struct Query {
    pub(super) wanted: Vec<Wanted>,
    pub(super) order: Order,
    pub(super) until: SymbolState,
    pub(super) urgency: Urgency,
    pub(super) members_of: Vec<Set>,
    /// Who cannot go on until this ends.
    pub(super) actor: Option<Actor>,
    /// The node that comes to depend on what is found.
    pub(super) dependent: Option<NodeKey>,
    /// When it began.
    pub(super) sequence: u64,
    /// The generator's work that this waits for.
    pub(super) generation: Option<GenerationKey>,
    found: Vec<Option<Symbol>>,
    outstanding: usize,
    sink: Sink,
}

enum Sink {
    Caller(Option<Waker>),
    Continuation(Actor, Box<dyn FnOnce(Outcome) + Send>),
    Ended(Outcome),
}

impl Query {
    pub(crate) fn new(
        wanted: Vec<Wanted>,
        members_of: Vec<Set>,
        order: Order,
        until: SymbolState,
        urgency: Urgency,
    ) -> Self {
        Self {
            wanted,
            order,
            until,
            urgency,
            members_of,
            actor: None,
            dependent: None,
            sequence: 0,
            generation: None,
            found: Vec::new(),
            outstanding: 0,
            sink: Sink::Caller(None),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.sink, Sink::Ended(_))
    }
}

impl State {
    /// Begins a user's lookup. If `blocked` is given, its task is about to block on the result.
    pub(crate) fn begin_query(&mut self, mut query: Query, blocked: Option<Actor>) -> QueryKey {
        query.actor = blocked.filter(|&actor| self.suspension(actor).is_some_and(|s| s.is_none()));
        self.insert_query(query)
    }

    /// Begins a lookup for `actor`, whose token waits for it.
    pub(crate) fn begin_query_for(&mut self, mut query: Query, actor: Actor) -> Result<QueryKey> {
        if let Actor::Node(key) = actor {
            query.urgency = self.live_node(key)?.urgency;
            query.dependent = Some(key);
        }
        self.end_suspension(actor);
        query.actor = self.suspension(actor).map(|_| actor);
        Ok(self.insert_query(query))
    }

    /// Notes that the task of `actor` is about to block on a query that began without it.
    pub(crate) fn block_on_query(&mut self, key: QueryKey, actor: Actor) {
        if self.queries[key].has_ended() || self.queries[key].actor.is_some() {
            return;
        }
        if let Some(suspension @ None) = self.suspension(actor) {
            *suspension = Some(key);
            self.queries[key].actor = Some(actor);
            self.check_for_deadlock(key);
        }
    }

    /// A task may block in a lookup after it has sent its token to another thread. Once that
    /// thread uses it, the lookup is evidently not what the actor waits for.
    pub(super) fn end_suspension(&mut self, actor: Actor) {
        if let Some(&mut Some(query)) = self.suspension(actor) {
            self.detach(query);
        }
    }

    /// Where an actor that is still at work notes the lookup that it waits for.
    fn suspension(&mut self, actor: Actor) -> Option<&mut Option<QueryKey>> {
        match actor {
            Actor::Node(key) => (self.nodes.get_mut(key))
                .filter(|node| matches!(node.stage, Stage::Materializing | Stage::Resolved))
                .map(|node| &mut node.suspended_on),
            Actor::Generation(key) => Some(&mut self.generations.get_mut(key)?.suspended_on),
        }
    }

    fn insert_query(&mut self, mut query: Query) -> QueryKey {
        query.sequence = self.next_sequence();
        let actor = query.actor;
        let key = self.queries.insert(query);
        if let Some(suspension) = actor.and_then(|actor| self.suspension(actor)) {
            *suspension = Some(key);
        }
        self.search(key);
        key
    }

    /// Starts what the query needs, takes what is there already, and waits for the rest.
    pub(super) fn attach(&mut self, key: QueryKey) {
        let query = &mut self.queries[key];
        let (count, until, urgency) = (query.wanted.len(), query.until, query.urgency);
        query.found = vec![None; count];
        // One more than there are names, so that it cannot end before all have been seen to.
        query.outstanding = count + 1;
        for index in 0..count {
            let waiter = Waiter { query: key, index: index as u32 };
            let Wanted { name, home, .. } = &self.queries[key].wanted[index];
            let Some(entry) = home.and_then(|home| self.dylibs[home].symbols.get_mut(name)) else {
                self.deliver(waiter, None, None);
                continue;
            };
            let node = entry.node();
            let resolved = node.filter(|&node| self.nodes[node].is_resolved());
            let patience =
                if resolved.is_some() { SymbolState::Ready } else { SymbolState::Resolved };
            entry.requested |= until > SymbolState::Declared || resolved.is_some();
            match &mut entry.status {
                Status::Pending(pending) if until >= patience => pending.waiters.push(waiter),
                _ => {
                    let mut symbol = entry.symbol();
                    if entry.flags.intersects(Flags::WEAK | Flags::COMMON) && !entry.requested {
                        // It may still be displaced.
                        symbol.value = None;
                    }
                    self.deliver(waiter, Some(symbol), resolved);
                }
            }
            if let Some(node) = node.filter(|_| until > SymbolState::Declared) {
                self.start(node, urgency);
            }
        }
        self.count_down(key);
        self.check_for_deadlock(key);
    }

    /// Serves the queries that wait only for `name` to be resolved, as it now is.
    pub(super) fn notify_waiters(&mut self, dylib: DylibKey, name: &Name) {
        let Some(entry) = self.dylibs[dylib].symbols.get_mut(name) else { return };
        let Status::Pending(pending) = &mut entry.status else { return };
        let mut served = smallvec::SmallVec::<[Waiter; 4]>::new();
        pending.waiters.retain(|waiter| match self.queries.get(waiter.query) {
            Some(query) if query.until == SymbolState::Ready => true,
            _ => {
                served.push(*waiter);
                false
            }
        });
        let (node, symbol) = (pending.node, entry.symbol());
        for waiter in served {
            self.deliver(waiter, Some(symbol.clone()), Some(node));
        }
    }

    /// Answers one name of a query. `unready` is the node of a symbol that is only resolved.
    pub(super) fn deliver(
        &mut self,
        waiter: Waiter,
        symbol: Option<Symbol>,
        unready: Option<NodeKey>,
    ) {
        let Some(query) = self.queries.get_mut(waiter.query).filter(|q| !q.has_ended()) else {
            return;
        };
        let dependent = query.dependent;
        if let Some((dependent, code)) = dependent.zip(symbol.as_ref().and_then(Symbol::code)) {
            self.nodes[dependent].links.keep_alive(code);
        }
        query.found[waiter.index as usize] = symbol;
        if let Some((dependent, dependency)) = dependent.zip(unready) {
            self.add_dependency(dependent, dependency);
        }
        self.count_down(waiter.query);
    }

    fn count_down(&mut self, key: QueryKey) {
        let query = &mut self.queries[key];
        query.outstanding -= 1;
        if query.outstanding == 0 {
            let found = take(&mut query.found);
            self.finish_query(key, Ok(found));
        }
    }

    /// Tells a query that a symbol it waits for has been removed.
    pub(super) fn withdraw(&mut self, waiter: Waiter, name: &Name) {
        let wanted = self.queries.get(waiter.query).map(|q| &q.wanted[waiter.index as usize]);
        if wanted.is_some_and(|wanted| wanted.need == Need::Member) {
            self.deliver(waiter, None, None);
        } else {
            self.finish_query(waiter.query, Err(Error::Removed { name: name.clone() }));
        }
    }

    /// For each name of the query, the node that it is still waiting for, if any.
    pub(super) fn awaited(&self, key: QueryKey) -> impl Iterator<Item = Option<(&Name, NodeKey)>> {
        let query = &self.queries[key];
        query.wanted.iter().zip(&query.found).map(|(wanted, found)| {
            let dylib = self.dylibs.get(wanted.home.filter(|_| found.is_none())?)?;
            Some((&wanted.name, dylib.symbols.get(&wanted.name)?.node()?))
        })
    }

    pub(super) fn finish_query(&mut self, key: QueryKey, outcome: Outcome) {
        let Some(query) = self.queries.get_mut(key).filter(|query| !query.has_ended()) else {
            return;
        };
        let urgency = query.urgency;
        self.released.extend(query.found.drain(..).flatten().filter_map(|symbol| symbol.code));
        match replace(&mut query.sink, Sink::Caller(None)) {
            Sink::Continuation(actor, resume) => {
                let run = Box::new(move |_: &_| resume(outcome));
                self.jobs.push(Job { actor, cost: Cost::Light, urgency, run });
                self.detach(key);
                self.queries.remove(key);
            }
            Sink::Caller(waker) => {
                query.sink = Sink::Ended(outcome);
                self.effects.extend(waker.map(Effect::Wake));
                self.detach(key);
            }
            Sink::Ended(_) => unreachable!("filtered out above"),
        }
    }

    /// Nothing waits on the query's behalf any more.
    fn detach(&mut self, key: QueryKey) {
        self.cycles.forget(key);
        let actor = self.queries[key].actor.take();
        if let Some(suspension) = actor.and_then(|actor| self.suspension(actor)) {
            suspension.take_if(|query| *query == key);
        }
    }

    /// The actor that a query was for has failed. A thread that is blocked on it still gets its
    /// answer; a continuation is dropped.
    pub(super) fn disown_query(&mut self, key: QueryKey) {
        self.detach(key);
        if matches!(self.queries[key].sink, Sink::Continuation(..)) {
            self.cancel_query(key);
        }
    }

    pub(crate) fn cancel_query(&mut self, key: QueryKey) {
        self.detach(key);
        let query = self.queries.remove(key);
        self.drop_later(query);
    }

    /// Takes the outcome if there is one. Otherwise `waker` is woken when there is.
    pub(crate) fn poll_query(&mut self, key: QueryKey, waker: Option<Waker>) -> Poll<Outcome> {
        let sink = &mut self.queries[key].sink;
        match replace(sink, Sink::Caller(None)) {
            Sink::Ended(outcome) => {
                self.queries.remove(key);
                if let Some(unused) = waker {
                    self.drop_later(unused);
                }
                Poll::Ready(outcome)
            }
            previous => {
                *sink = Sink::Caller(waker);
                if let Sink::Caller(Some(replaced)) = previous {
                    self.drop_later(replaced);
                }
                Poll::Pending
            }
        }
    }

    /// Has `resume` run as a job of `actor` when the query, which has not ended, does.
    pub(crate) fn resume_with(
        &mut self,
        key: QueryKey,
        actor: Actor,
        resume: Box<dyn FnOnce(Outcome) + Send>,
    ) {
        self.queries[key].sink = Sink::Continuation(actor, resume);
    }
}

impl super::Node {
    pub(super) fn is_resolved(&self) -> bool {
        matches!(self.stage, Stage::Resolved | Stage::Emitted(_))
    }
}
