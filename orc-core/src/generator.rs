//! Definitions that are made only when a lookup misses them.

use std::sync::Arc;

use crate::dispatch::scheduler::Job;
use crate::dylib::{Face, declare_absolutes};
use crate::session::Shared;
use crate::state::{Actor, GenerationKey};
use crate::sync::thread;
use crate::{
    Absolute, BoxError, Code, Cost, Dylib, Error, Interface, Library, Lookup, Name, Resource,
    Result, Symbol, Unit, Urgency,
};

/// Adds definitions to a dylib when a lookup finds none.
///
/// It may be asked by several threads at once, but never for one name twice at the same time.
pub trait Generator: Send + Sync + 'static {
    /// Defines those of the names in `generation` that it can, now or later, on any thread.
    fn generate(&self, generation: Generation);

    /// How long generating takes.
    fn cost(&self) -> Cost {
        Cost::Heavy
    }
}

impl<F: Fn(Generation) + Send + Sync + 'static> Generator for F {
    fn generate(&self, generation: Generation) {
        self(generation);
    }
}

/// Tells the generators of a dylib apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GeneratorId(pub(crate) u64);

/// A request to a [`Generator`]. The lookups that need these names, and no others, wait until it
/// is dropped.
pub struct Generation {
    dylib: Dylib,
    key: GenerationKey,
    names: Vec<Name>,
    required: Vec<bool>,
    /// It was handed out during a panic, which therefore says nothing about the generator.
    amid_panic: bool,
}

/// What a generator is given, before it is tied to its session.
pub(crate) struct Request {
    pub(crate) face: Arc<Face>,
    pub(crate) key: GenerationKey,
    pub(crate) names: Vec<Name>,
    pub(crate) required: Vec<bool>,
}

impl Job {
    pub(crate) fn generate(
        Request { face, key, names, required }: Request,
        generator: Arc<dyn Generator>,
        cost: Cost,
        urgency: Urgency,
    ) -> Self {
        let run = Box::new(move |session: &Arc<Shared>| {
            let _span = tracing::debug_span!("generate", dylib = %face.name).entered();
            let dylib = Dylib { session: Arc::clone(session), face };
            generator.generate(Generation {
                dylib,
                key,
                names,
                required,
                amid_panic: thread::panicking(),
            });
        });
        Self { actor: Actor::Generation(key), cost, urgency, run }
    }
}

impl Generation {
    /// The dylib that lacks the names.
    pub fn dylib(&self) -> &Dylib {
        &self.dylib
    }

    /// The names.
    pub fn names(&self) -> &[Name] {
        &self.names
    }

    /// Those of the names that are not just weakly referenced.
    pub fn required(&self) -> impl Iterator<Item = &Name> {
        self.names
            .iter()
            .zip(&self.required)
            .filter_map(|(name, required)| required.then_some(name))
    }

    /// [`Dylib::define`]. The unit may define more than was asked for.
    pub fn define(&self, interface: Interface, unit: impl Unit) -> Result<()> {
        self.dylib.define_tracked(None, interface, Box::new(unit))
    }

    /// [`Dylib::define_absolutes`], leaving out any name that has been defined meanwhile.
    pub fn define_absolutes(
        &self,
        origin: &Name,
        symbols: impl IntoIterator<Item = (Name, Absolute)>,
        owner: Option<&Code>,
    ) -> Result<()> {
        let Dylib { session, face } = &self.dylib;
        let mut symbols = declare_absolutes(symbols);
        session.with_state(|state| {
            symbols.retain(|(symbol, _)| !state.is_defined(face, &symbol.name));
            state.define_absolutes(face, None, origin, &symbols, owner)
        })
    }

    /// Looks up other symbols without blocking, as [`Responsibility::lookup`] does, and goes on in
    /// `then`. If that lookup fails, so does this.
    ///
    /// [`Responsibility::lookup`]: crate::Responsibility::lookup
    pub fn lookup(
        self,
        lookup: Lookup,
        then: impl FnOnce(Self, Vec<Option<Symbol>>) + Send + 'static,
    ) {
        let (dylib, actor) = (self.dylib.clone(), Actor::Generation(self.key));
        lookup.suspend(&dylib, actor, self, |mut this, outcome| match outcome {
            Ok(found) => {
                this.amid_panic = thread::panicking();
                then(this, found);
            }
            Err(error) => this.fail(error),
        });
    }

    /// Fails the lookups that need all of these names. Nothing is recorded: the next lookup asks again.
    pub fn fail(self, cause: impl Into<BoxError>) {
        let error = Error::failed(self.dylib.name(), cause);
        self.dylib.session.with_state(|state| state.end_generation(self.key, Some(&error)));
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if thread::panicking() && !self.amid_panic {
            self.dylib.session.abandon(Actor::Generation(self.key));
        } else {
            self.dylib.session.with_state(|state| state.end_generation(self.key, None));
        }
    }
}

impl std::fmt::Debug for Generation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Generation").field(&self.dylib).field(&self.names).finish()
    }
}

/// Which names a ready-made generator may define.
pub(crate) type Filter = Box<dyn Fn(&Name) -> bool + Send + Sync>;

/// Says whether a name may be used.
pub type NameFilter = Arc<dyn Fn(&Name) -> bool + Send + Sync>;

/// Generates the symbols of a shared library, or of the host process.
///
/// The library stays loaded for as long as this, or any code that refers to it, lives.
pub struct LibraryGenerator {
    library: Arc<dyn Library>,
    name: Name,
    owner: Code,
    filter: Filter,
}

impl Resource for Arc<dyn Library> {}

impl LibraryGenerator {
    /// A generator of all that `library` has.
    pub fn new(library: Arc<dyn Library>) -> Self {
        let owner = Code::new(Arc::clone(&library));
        Self { name: library.name(), library, owner, filter: Box::new(|_| true) }
    }

    /// Generates only the names that `allows` accepts.
    #[must_use]
    pub fn with_filter(self, allows: impl Fn(&Name) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Box::new(allows), ..self }
    }

    fn define(&self, generation: &Generation) -> Result<()> {
        let names: Vec<_> =
            generation.names().iter().filter(|n| (self.filter)(n)).cloned().collect();
        let found = self.library.find(&names).map_err(|cause| Error::failed(&self.name, cause))?;
        let symbols = names.into_iter().zip(found).filter_map(|(name, found)| Some((name, found?)));
        generation.define_absolutes(&self.name, symbols, Some(&self.owner))
    }
}

impl Generator for LibraryGenerator {
    fn generate(&self, generation: Generation) {
        if let Err(error) = self.define(&generation) {
            generation.fail(error);
        }
    }

    fn cost(&self) -> Cost {
        Cost::Light
    }
}

impl std::fmt::Debug for LibraryGenerator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LibraryGenerator").finish_non_exhaustive()
    }
}
