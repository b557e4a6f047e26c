//! The duty to produce some symbols.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::dispatch::frame;
use crate::dispatch::scheduler::Job;
use crate::dylib::Face;
use crate::session::Shared;
use crate::startup::Step;
use crate::state::{Actor, Declarations, Emission, NodeKey, Seen, State};
use crate::{
    BoxError, Code, Cost, Declaration, Dylib, Error, Flags, Lookup, Name, Resource, Result, Symbol,
    TrackerId, Unit, Urgency, Value,
};

/// The duty to produce some symbols, which become ready together.
///
/// It is [resolved](Self::resolve) and then [emitted](Responsibility::emit), or else
/// [failed](Self::fail); dropping it, in a panic too, fails it. Every step consumes it, so none
/// can be skipped or repeated:
///
/// ```compile_fail,E0599
/// # fn unit(responsibility: orc_core::Responsibility) {
/// responsibility.emit(); // not yet resolved
/// # }
/// ```
///
/// ```compile_fail,E0382
/// # fn unit(responsibility: orc_core::Responsibility<orc_core::Resolved>) {
/// responsibility.emit();
/// responsibility.fail("too late");
/// # }
/// ```
///
/// Its symbols may fail at any time from outside, because they were removed or a dependency
/// failed. From then on its methods return the cause.
#[must_use = "dropping a responsibility fails its symbols"]
pub struct Responsibility<Stage = Unresolved> {
    token: Token,
    origin: Name,
    symbols: Declarations,
    stage: Stage,
}

/// The stage of a [`Responsibility`] whose symbols have no values yet.
#[derive(Debug)]
pub struct Unresolved(());

/// The stage of a [`Responsibility`] whose symbols have values, which other units may be using.
pub struct Resolved(Emission);

/// Fails the node when dropped, unless it has been spent.
struct Token {
    dylib: Dylib,
    node: NodeKey,
    spent: bool,
}

impl Token {
    fn with_state<R>(&self, change: impl FnOnce(&mut State, NodeKey) -> R) -> R {
        self.dylib.session.with_state(|state| change(state, self.node))
    }

    fn spend<R>(mut self, change: impl FnOnce(&mut State, NodeKey) -> R) -> R {
        self.spent = true;
        self.with_state(change)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        if !self.spent {
            self.dylib.session.abandon(Actor::Node(self.node));
        }
    }
}

/// What a unit is given, before it is tied to its session.
pub(crate) struct Handover {
    pub(crate) face: Arc<Face>,
    pub(crate) node: NodeKey,
    pub(crate) origin: Name,
    pub(crate) symbols: Declarations,
}

impl Handover {
    fn into_responsibility(self, session: &Arc<Shared>) -> Responsibility {
        let Self { face, node, origin, symbols } = self;
        let dylib = Dylib { session: Arc::clone(session), face };
        let token = Token { dylib, node, spent: false };
        Responsibility { token, origin, symbols, stage: Unresolved(()) }
    }
}

impl Job {
    pub(crate) fn materialize(
        handover: Handover,
        unit: Box<dyn Unit>,
        cost: Cost,
        urgency: Urgency,
    ) -> Self {
        let actor = Actor::Node(handover.node);
        let run = Box::new(move |session: &Arc<Shared>| {
            let _span = tracing::debug_span!("materialize", unit = %handover.origin).entered();
            let responsibility = handover.into_responsibility(session);
            if responsibility.check().is_ok() {
                unit.materialize(responsibility);
            }
        });
        Self { actor, cost, urgency, run }
    }
}

impl<Stage: Send + 'static> Responsibility<Stage> {
    /// What errors call the unit.
    pub fn origin(&self) -> &Name {
        &self.origin
    }

    /// The dylib that the symbols are in.
    pub fn dylib(&self) -> &Dylib {
        &self.token.dylib
    }

    /// The symbols: those of the unit's interface that were not discarded, in the same order, one
    /// with side effects only for each set that it joined, and any claimed since.
    pub fn symbols(&self) -> &[Declaration] {
        &self.symbols
    }

    /// Those of the symbols that some lookup has asked for so far.
    pub fn requested(&self) -> Vec<Name> {
        self.token.with_state(|state, node| state.requested(node, &self.symbols))
    }

    /// Whether the symbols are still wanted. Long work can ask this in order to stop early.
    pub fn check(&self) -> Result<()> {
        self.token.with_state(State::check_node)
    }

    /// When the unit was defined.
    pub(crate) fn sequence(&self) -> Result<u64> {
        self.token.with_state(State::sequence_of)
    }

    /// Calls `record` with the tracker that the symbols belong to, for a
    /// [`ResourceManager`](crate::ResourceManager) to file something under it.
    ///
    /// The session is locked meanwhile, so that the tracker is neither removed nor transferred.
    /// `record` must be brief and must not use the session.
    pub fn with_tracker<R>(&self, record: impl FnOnce(TrackerId) -> R) -> Result<R> {
        let mut record = Some(record);
        let result = self.token.with_state(|state, node| {
            state.tracker_of(node).map(|key| record.take().map(|record| record(TrackerId(key))))
        });
        Ok(result?.expect("`record` is there until it is called"))
    }

    /// Looks up symbols that the unit needs, without blocking, and goes on in `then`, at once or
    /// later on any thread. If the lookup fails, so does this, and `then` is dropped.
    ///
    /// The lookup waits no longer than until the symbols are resolved. Every one whose value it
    /// returns becomes a dependency: these symbols are not ready until that one is, fail if it
    /// fails, and keep its code alive. Units that need each other must resolve before they wait.
    pub fn lookup(
        self,
        lookup: Lookup,
        then: impl FnOnce(Self, Vec<Option<Symbol>>) + Send + 'static,
    ) {
        let (dylib, actor) = (self.dylib().clone(), Actor::Node(self.token.node));
        lookup.suspend(&dylib, actor, self, |this, outcome| match outcome {
            Ok(found) => then(this, found),
            Err(error) => this.fail_with(error),
        });
    }

    /// Keeps `code`, which was found in some other way, alive for as long as these symbols' own.
    pub fn depend_on(&self, code: &Code) {
        self.token.with_state(|state, node| state.depend_on(node, code));
    }

    /// Fails the symbols, and all that depend on them, because of `cause`.
    pub fn fail(self, cause: impl Into<BoxError>) {
        let error = Error::failed(&self.origin, cause);
        self.fail_with(error);
    }

    fn fail_with(self, error: Error) {
        self.token.spend(|state, node| state.release(Actor::Node(node), |_| error.clone()));
    }
}

impl Responsibility<Unresolved> {
    /// Takes on further symbols, all or none, under the rules of [`Dylib::define`]. Those that
    /// give way to another definition are left out of [`symbols`](Self::symbols).
    pub fn claim(&mut self, symbols: impl IntoIterator<Item = Declaration>) -> Result<()> {
        let mut symbols = symbols.into_iter().collect();
        self.token.with_state(|state, node| state.claim(node, &mut symbols))?;
        self.symbols.append(&mut symbols);
        Ok(())
    }

    /// Splits off `names`, to be resolved, emitted or failed by themselves. The dependencies
    /// recorded so far stay with this.
    pub fn delegate(&mut self, names: impl IntoIterator<Item: Into<Name>>) -> Result<Self> {
        let names: Vec<Name> = names.into_iter().map(Into::into).collect();
        let mut unmatched: Seen<_> = names.iter().collect();
        let (moved, kept): (Declarations, _) =
            self.symbols.iter().cloned().partition(|symbol| unmatched.remove(&symbol.name));
        if let Some(name) = names.iter().find(|name| unmatched.contains(name)) {
            return Err(Error::NotResponsible { origin: self.origin.clone(), name: name.clone() });
        }
        let node = self.token.with_state(|state, node| state.delegate(node, &moved))?;
        self.symbols = kept;
        let Dylib { session, face } = self.dylib();
        let (face, origin) = (Arc::clone(face), self.origin.clone());
        Ok(Handover { face, node, origin, symbols: moved }.into_responsibility(session))
    }

    /// Hands the symbols to another unit, which is materialized when one of them is needed: at
    /// once, if one has been requested. With [`delegate`](Self::delegate), this puts off the part
    /// of a unit that nobody has asked for.
    pub fn replace(self, unit: impl Unit) -> Result<()> {
        let cost = unit.cost();
        // The new unit does not wait for the task of the old, which may go on to look it up.
        let actor = Actor::Node(self.token.node);
        frame::with_task(&self.dylib().session, |frame| frame.actor.take_if(|a| *a == actor));
        self.token.spend(|state, node| state.replace(node, self.symbols, (Box::new(unit), cost)))
    }

    /// Publishes the value that `value_of` gives for each symbol, except those with side effects
    /// only. If it has none for one, all fail with [`Error::Unresolved`].
    pub fn resolve(
        self,
        mut value_of: impl FnMut(&Declaration) -> Option<Value>,
    ) -> Result<Responsibility<Resolved>> {
        let values = self.symbols.iter().map(|symbol| {
            if symbol.flags.contains(Flags::SIDE_EFFECTS_ONLY) {
                return Ok(None);
            }
            value_of(symbol).map(Some).ok_or_else(|| symbol.name.clone())
        });
        let values = match values.collect::<Result<SmallVec<[_; 2]>, _>>() {
            Ok(values) => values,
            Err(name) => {
                let error = Error::Unresolved { origin: self.origin.clone(), name };
                self.fail_with(error.clone());
                return Err(error);
            }
        };
        self.token.with_state(|state, node| state.resolve(node, &self.symbols, &values))?;
        let Self { token, origin, symbols, .. } = self;
        Ok(Responsibility { token, origin, symbols, stage: Resolved(Emission::default()) })
    }
}

impl Responsibility<Resolved> {
    /// Keeps `resource` until the code is freed or fails. Resources go in the opposite order.
    pub fn keep(&mut self, resource: impl Resource) {
        self.stage.0.resources.push(Box::new(resource));
    }

    /// Has `initializer` run once, when the code is ready and before a lookup returns it or
    /// anything that depends on it. Of all the initializers that one lookup runs, those with a
    /// lower `priority` come first. If one fails, so does every lookup that needs its code.
    pub fn on_start(
        &mut self,
        priority: i32,
        initializer: impl FnOnce() -> Result<(), BoxError> + Send + 'static,
    ) {
        self.stage.0.steps.push(Step::new(self.origin.clone(), priority, Box::new(initializer)));
    }

    /// Declares the code complete. The symbols become ready once all their dependencies have been
    /// emitted too.
    pub fn emit(self) -> Result<()> {
        self.token.spend(|state, node| state.emit(node, self.stage.0))
    }

    /// Adds the symbols that `dependencies` finds to the dependencies, and emits.
    pub fn emit_with(self, dependencies: Lookup) {
        // An error here means that the symbols have failed already, and their lookups been told.
        self.lookup(dependencies, |this, _| drop(this.emit()));
    }
}

impl<Stage> std::fmt::Debug for Responsibility<Stage> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<_> = self.symbols.iter().map(|symbol| &symbol.name).collect();
        f.debug_tuple("Responsibility").field(&self.origin).field(&names).finish()
    }
}

impl std::fmt::Debug for Resolved {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Resolved").finish_non_exhaustive()
    }
}
