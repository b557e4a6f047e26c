//! Asking for symbols, and waiting for the answer.

use std::mem::replace;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::dispatch::frame;
use crate::dispatch::scheduler::Caller;
use crate::session::Shared;
use crate::startup::StartPlan;
use crate::state::{Actor, Order, Outcome, Query, QueryKey, State, Wanted};
use crate::sync::Parker;
use crate::{Dylib, Name, Result, Scope, Set, StartOrder, Symbol, SymbolState, Urgency};

/// What to look for, where, and how far it must have got.
#[derive(Clone, Debug)]
#[must_use]
pub struct Lookup {
    wanted: Vec<Wanted>,
    members_of: Vec<Set>,
    within: Option<Vec<(Dylib, Scope)>>,
    until: SymbolState,
    urgency: Urgency,
    start: StartPlan,
}

impl Lookup {
    /// A lookup of no names yet, in the dylib's own search order, until they are ready.
    pub fn new() -> Self {
        Self {
            wanted: Vec::new(),
            members_of: Vec::new(),
            within: None,
            until: SymbolState::Ready,
            urgency: Urgency::Urgent,
            start: StartPlan { order: StartOrder::Dependencies, last_priority: i32::MAX },
        }
    }

    /// The same, with room for this many names.
    pub fn with_capacity(names: usize) -> Self {
        Self { wanted: Vec::with_capacity(names), ..Self::new() }
    }

    /// Adds a name that must be defined. If any is not, nothing is materialized.
    #[inline]
    pub fn required(mut self, name: impl Into<Name>) -> Self {
        self.wanted.push(Wanted::new(name.into(), true));
        self
    }

    /// Adds a name that need not be defined.
    pub fn weak(mut self, name: impl Into<Name>) -> Self {
        self.wanted.push(Wanted::new(name.into(), false));
        self
    }

    /// Also waits for every member of `set` in the dylibs searched.
    ///
    /// Inside a unit or an initializer, [`Set::Initializers`] is ignored: whoever caused that is
    /// seeing to them already, and they may be waiting for it.
    pub fn with_members(mut self, set: Set) -> Self {
        self.members_of.push(set);
        self
    }

    /// Searches `order` instead of the dylib's own.
    pub fn within(self, order: impl Into<Vec<(Dylib, Scope)>>) -> Self {
        Self { within: Some(order.into()), ..self }
    }

    /// Waits only until the symbols have got to `state`.
    pub fn until(self, state: SymbolState) -> Self {
        Self { until: state, ..self }
    }

    /// Lets other work go first, unless an urgent lookup comes to need the same.
    pub fn speculative(self) -> Self {
        Self { urgency: Urgency::Speculative, ..self }
    }

    /// Sets the order among initializers of equal priority.
    pub fn start_order(self, order: StartOrder) -> Self {
        Self { start: StartPlan { order, ..self.start }, ..self }
    }

    /// Runs initializers up to and including `priority`, and leaves the rest to a later lookup.
    pub fn start_through(self, priority: i32) -> Self {
        Self { start: StartPlan { last_priority: priority, ..self.start }, ..self }
    }

    /// The names that were added as [`required`](Self::required), in order.
    pub fn required_names(&self) -> impl Iterator<Item = &Name> {
        self.wanted.iter().filter(|wanted| wanted.is_required()).map(|wanted| &wanted.name)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Name> {
        self.wanted.iter().map(|wanted| &wanted.name)
    }

    /// Checks what can be checked before the session is locked.
    fn prepare(mut self, dylib: &Dylib) -> Result<Prepared> {
        if !self.members_of.is_empty() && frame::is_inside(&dylib.session) {
            self.members_of.retain(|set| *set != Set::Initializers);
        }
        let order = self.within.map(|order| dylib.order_of(&order)).transpose()?;
        let Self { wanted, members_of, until, urgency, .. } = self;
        Ok(Prepared { wanted, members_of, order, until, urgency })
    }

    /// Calls `then` with `token`, the token of `actor`, once the symbols have got far enough, but
    /// no further than resolved: for more, a cycle of units would wait for ever.
    pub(crate) fn suspend<T: Send + 'static>(
        mut self,
        dylib: &Dylib,
        actor: Actor,
        token: T,
        then: impl FnOnce(T, Outcome) + Send + 'static,
    ) {
        self.until = self.until.min(SymbolState::Resolved);
        let count = self.wanted.len();
        let resume =
            move |outcome: Outcome| then(token, outcome.map(|all| without_members(all, count)));
        let prepared = match self.prepare(dylib) {
            Ok(prepared) => prepared,
            Err(error) => return resume(Err(error)),
        };
        let immediate = dylib.session.with_state(|state| {
            let query = prepared.into_query(state, dylib);
            let key = match query.and_then(|query| state.begin_query_for(query, actor)) {
                Ok(key) => key,
                Err(error) => return Some((resume, Err(error))),
            };
            match state.poll_query(key, None) {
                Poll::Ready(outcome) => Some((resume, outcome)),
                Poll::Pending => {
                    state.resume_with(key, actor, Box::new(resume));
                    None
                }
            }
        });
        if let Some((resume, outcome)) = immediate {
            resume(outcome);
        }
    }
}

impl Default for Lookup {
    fn default() -> Self {
        Self::new()
    }
}

/// A lookup of required names.
impl<N: Into<Name>> FromIterator<N> for Lookup {
    fn from_iter<I: IntoIterator<Item = N>>(names: I) -> Self {
        names.into_iter().fold(Self::new(), Self::required)
    }
}

struct Prepared {
    wanted: Vec<Wanted>,
    members_of: Vec<Set>,
    order: Option<Order>,
    until: SymbolState,
    urgency: Urgency,
}

impl Prepared {
    fn into_query(self, state: &mut State, dylib: &Dylib) -> Result<Query> {
        let own = &state.dylib(&dylib.face)?.order;
        let order = self.order.unwrap_or_else(|| Arc::clone(own));
        Ok(Query::new(self.wanted, self.members_of, order, self.until, self.urgency))
    }
}

fn without_members(mut found: Vec<Option<Symbol>>, names: usize) -> Vec<Option<Symbol>> {
    found.truncate(names);
    found
}

/// A lookup that has begun: a future, tied to no runtime, of what [`Dylib::lookup_all`] returns.
///
/// Initializers run on the thread that polls it to completion.
pub struct PendingLookup {
    session: Arc<Shared>,
    phase: Phase,
    names: usize,
    /// Absent unless the symbols are to be ready.
    start: Option<StartPlan>,
    in_annex: bool,
}

enum Phase {
    Searching(QueryKey),
    Found(Outcome),
    Returned,
}

impl PendingLookup {
    pub(crate) fn begin(dylib: &Dylib, lookup: Lookup, caller: Caller) -> Self {
        let session = Arc::clone(&dylib.session);
        let _span = tracing::trace_span!("lookup", dylib = %dylib.name()).entered();
        let names = lookup.wanted.len();
        let start = (lookup.until == SymbolState::Ready).then_some(lookup.start);
        let blocked = (caller == Caller::AboutToWait).then(|| frame::actor(&session)).flatten();
        let phase = lookup.prepare(dylib).and_then(|prepared| {
            session.with_state_as(caller, |state| {
                let query = prepared.into_query(state, dylib)?;
                let key = state.begin_query(query, blocked);
                Ok(match state.poll_query(key, None) {
                    Poll::Ready(outcome) => Phase::Found(outcome),
                    Poll::Pending => Phase::Searching(key),
                })
            })
        });
        let phase = phase.unwrap_or_else(|error| Phase::Found(Err(error)));
        Self { session, phase, names, start, in_annex: dylib.face.estate.is_some() }
    }

    /// Blocks until the lookup ends.
    pub fn wait(mut self) -> Result<Vec<Option<Symbol>>> {
        if let Poll::Ready(outcome) = self.poll_with(None) {
            return outcome;
        }
        if let (&Phase::Searching(key), Some(actor)) = (&self.phase, frame::actor(&self.session)) {
            self.session.with_state(|state| state.block_on_query(key, actor));
        }
        loop {
            let (parker, waker) = Parker::new();
            if let Poll::Ready(outcome) = self.poll_with(Some(&waker)) {
                return outcome;
            }
            let searching = matches!(self.phase, Phase::Searching(_));
            self.session.while_blocked(searching, || self.session.block(&parker));
        }
    }

    fn poll_with(&mut self, waker: Option<&Waker>) -> Poll<Outcome> {
        if let Phase::Searching(key) = self.phase {
            let waker = waker.cloned();
            let Poll::Ready(outcome) = self.session.with_state(|s| s.poll_query(key, waker)) else {
                self.session.resume_after_fork();
                return Poll::Pending;
            };
            self.phase = Phase::Found(outcome);
        }
        let mut started = Ok(());
        if let (Phase::Found(Ok(found)), Some(plan)) = (&self.phase, self.start) {
            // Members first, as a program's constructors come before whatever is asked of it.
            let (named, members) = found.split_at(self.names);
            let roots = members.iter().chain(named).flatten().filter_map(Symbol::code);
            started = std::task::ready!(self.session.poll_start(roots, plan, self.in_annex, waker));
        }
        match replace(&mut self.phase, Phase::Returned) {
            Phase::Found(outcome) => {
                Poll::Ready(started.and(outcome).map(|all| without_members(all, self.names)))
            }
            _ => Poll::Pending,
        }
    }
}

impl Future for PendingLookup {
    type Output = Result<Vec<Option<Symbol>>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_with(Some(context.waker()))
    }
}

impl Drop for PendingLookup {
    fn drop(&mut self) {
        if let Phase::Searching(key) = self.phase {
            self.session.with_state(|state| state.cancel_query(key));
        }
    }
}

impl std::fmt::Debug for PendingLookup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingLookup").finish_non_exhaustive()
    }
}
