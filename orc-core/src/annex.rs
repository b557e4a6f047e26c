//! Dylibs that belong to code, and not to the session.

use std::sync::Arc;

use crate::code::{Resources, drop_newest_first};
use crate::error::contain;
use crate::state::Seen;
use crate::sync::Lock;
use crate::{
    Absolute, Address, Alias, Code, Cost, Declaration, Dylib, Flags, Library, Lookup, Name,
    Resolved, Resource, Responsibility, Result, Scope, Symbol, Unit, WeakCode,
};

/// A dylib for the part of a unit that is produced after the unit is ready, such as the bodies
/// behind its stubs. It belongs to the unit's code, its *owner*, and works for as long as that
/// lives: after the unit's names have been removed, and after the session has been dropped.
///
/// 1. Make it in [`Unit::materialize`], and define the late part in its [`dylib`](Self::dylib).
/// 2. Have it [`reexport`](Self::reexport) the symbols that no stub can stand for.
/// 3. Resolve the rest, [`bind`](Self::bind), and emit.
/// 4. From then on, look up in the dylib, or define more in it, on any thread. This is what a
///    [`FirstCall`](crate::FirstCall) does.
///
/// # Who keeps whom alive
///
/// Dependencies are fixed once a unit is ready, so the owner takes on those of the late part in
/// advance, in `bind`. Owners that need each other thus become one [`Code`] and are freed as one.
///
/// The resources of all that becomes ready in the annex pass to the owner, and stay until it goes
/// even if their symbols are removed. Then all their destructors run, which may still look up in
/// the annex, before any of them is dropped. Nothing in the annex keeps the owner alive: not its
/// code, its [`Dylib`], or a [`Symbol`] found there, which is valid only while the owner lives.
///
/// # Search order
///
/// The annex, what `bind` found, the owner's search order for as long as its dylibs exist, and
/// lastly the process. The last two are for names that could not be foreseen, like a code
/// generator's `memcpy`. What is found there is kept alive too, but if it depends on the owner,
/// neither is ever freed.
///
/// # Initializers
///
/// Those in the annex rank as if their units had been defined with the owner. A lookup in the annex
/// neither runs nor waits for those that a lookup elsewhere has begun: they may be its cause.
pub struct Annex {
    dylib: Dylib,
    bound: Dylib,
    fallback: Dylib,
    estate: Arc<Estate>,
}

/// What an [`Annex`] has bound: its imports, and its owner's symbols.
#[derive(Clone, Debug)]
pub struct Bindings(Dylib);

impl Bindings {
    /// The address of each name that is bound to one. Asking materializes nothing.
    pub fn addresses<'a>(&self, names: impl Iterator<Item = &'a Name>) -> Vec<Option<Address>> {
        let lookup = names.fold(Lookup::new(), Lookup::weak).within([(self.0.clone(), Scope::All)]);
        let count = lookup.names().count();
        // It fails only if the annex has gone.
        let found = self.0.lookup_all(lookup).unwrap_or_else(|_| vec![None; count]);
        found.into_iter().map(|symbol| symbol?.address()).collect()
    }
}

/// What the dylibs of an annex know of their owner.
pub(crate) struct Estate {
    /// When the owner was defined.
    pub(crate) sequence: u64,
    holdings: Lock<Holdings>,
}

#[derive(Default)]
struct Holdings {
    owner: WeakCode,
    is_adopted: bool,
    /// Oldest first.
    resources: Resources,
    finalized: Resources,
}

impl Estate {
    pub(crate) fn is_owned_by(&self, code: &Code) -> bool {
        self.holdings.lock().owner.is(code)
    }

    /// Takes over the resources of a unit that has become ready.
    pub(crate) fn inherit(&self, resources: &mut Resources) {
        let mut holdings = self.holdings.lock();
        if holdings.is_adopted {
            resources.iter().for_each(|resource| contain(|| resource.adopted(&holdings.owner)));
        }
        holdings.resources.append(resources);
    }

    /// Runs destructors, also those of code that is produced for the sake of others.
    fn finalize(&self) {
        let newest = || self.holdings.lock().resources.pop();
        while let Some(mut resource) = newest() {
            contain(|| resource.finalize());
            self.holdings.lock().finalized.push(resource);
        }
    }
}

impl Annex {
    /// An empty annex for the code of `owner`, whose last resort is the symbols of `process`.
    pub fn new(owner: &Responsibility, process: Arc<dyn Library>) -> Result<Self> {
        let estate = Arc::new(Estate { sequence: owner.sequence()?, holdings: Lock::default() });
        let session = &owner.dylib().session;
        let [dylib, bound, fallback] = session.with_state(|state| {
            [(); 3].map(|()| {
                let face = state.create_dylib(owner.origin().clone(), Some(Arc::clone(&estate)));
                Dylib { session: Arc::clone(session), face }
            })
        });
        let annex = Self { dylib, bound, fallback, estate };
        // SAFETY: it defines only addresses, which do nothing until code refers to them.
        unsafe { annex.fallback.add_generator(session.process_generator(process))? };
        let mut order = vec![(annex.dylib.clone(), Scope::All), (annex.bound.clone(), Scope::All)];
        order.extend(owner.dylib().search_order());
        order.push((annex.fallback.clone(), Scope::Exported));
        annex.dylib.set_search_order(&order)?;
        Ok(annex)
    }

    /// Where the late part is defined and looked up.
    pub fn dylib(&self) -> &Dylib {
        &self.dylib
    }

    /// Tells, from [`bind`](Self::bind) on, what that has found.
    pub fn bindings(&self) -> Bindings {
        Bindings(self.bound.clone())
    }

    /// Takes `names` out of `owner`. Each comes to stand for the annex's symbol of the same name,
    /// which is materialized only when it is needed, and to keep the owner alive. Call it once.
    pub fn reexport(&self, owner: &mut Responsibility, names: Vec<Name>) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        // No object file can hold a name with a zero byte in it.
        let anchor = Name::new(format!("\0owner of {:?}", self.dylib.face.key));
        owner.claim([Declaration::new(&anchor, Flags::SIDE_EFFECTS_ONLY)])?;
        owner.delegate(names)?.replace(Reexports { annex: self.dylib.clone(), anchor })
    }

    /// Says that the owner's definitions of `names` have lost to others. Code in the annex then
    /// binds to the winners, even if it has weak definitions of its own. Name them to `bind` too.
    pub fn concede(&self, names: &[Name]) -> Result<()> {
        let elsewhere = self.dylib.search_order().split_off(1);
        names.iter().try_for_each(|name| {
            let alias = Alias::new(name, name, Flags::empty()).within(elsewhere.clone());
            self.dylib.define_tracked(None, alias.interface(), Box::new(alias))
        })
    }

    /// Gives the annex to `owner`, makes that depend on `imports`, and goes on in `then` as
    /// [`Responsibility::lookup`] does.
    ///
    /// `imports` should name all that the late part may need from elsewhere. Those names, and the
    /// owner's own, mean in the annex for good what they mean in the owner's dylib now.
    pub fn bind(
        self,
        mut owner: Responsibility<Resolved>,
        imports: Lookup,
        then: impl FnOnce(Responsibility<Resolved>) + Send + 'static,
    ) {
        let bound = self.bound.clone();
        owner.keep(self);
        let lookup = owner.symbols().iter().map(|symbol| &symbol.name).fold(imports, Lookup::weak);
        let names: Vec<Name> = lookup.names().cloned().collect();
        owner.lookup(lookup, move |owner, found| {
            let mut seen = Seen::default();
            let symbols = names.into_iter().zip(found).filter_map(|(name, symbol)| {
                let Symbol { value, flags, .. } = symbol?;
                let absolute = Absolute { value: value?, flags };
                seen.insert(name.clone()).then_some((name, absolute))
            });
            match bound.define_absolutes_tracked(None, symbols, None) {
                Ok(()) => then(owner),
                Err(error) => owner.fail(error),
            }
        });
    }
}

impl Resource for Annex {
    fn adopted(&self, owner: &WeakCode) {
        let mut holdings = self.estate.holdings.lock();
        (holdings.owner, holdings.is_adopted) = (owner.clone(), true);
        holdings.resources.iter().for_each(|resource| contain(|| resource.adopted(owner)));
    }

    fn finalize(&mut self) {
        self.estate.finalize();
    }
}

impl Drop for Annex {
    fn drop(&mut self) {
        // Another owner's destructor may have had more code produced since this one's turn.
        self.estate.finalize();
        let mut resources = std::mem::take(&mut self.estate.holdings.lock().finalized);
        resources.reverse();
        drop_newest_first(&mut resources);
        self.dylib.session.with_state(|state| {
            for dylib in [&self.dylib, &self.bound, &self.fallback] {
                state.remove_dylib(dylib.face.key);
            }
        });
        // What speculation has finished meanwhile has never run.
        let mut unused = std::mem::take(&mut self.estate.holdings.lock().resources);
        drop_newest_first(&mut unused);
    }
}

impl std::fmt::Debug for Annex {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Annex").field(self.dylib.name()).finish()
    }
}

/// The symbols of [`Annex::reexport`] that nobody has asked for yet.
#[derive(Clone)]
struct Reexports {
    annex: Dylib,
    /// A symbol of the owner, by which to depend on it.
    anchor: Name,
}

impl Reexports {
    /// Splits off the symbols that have been requested, and puts off the others.
    fn requested(&self, mut all: Responsibility) -> Result<Responsibility> {
        let requested = all.requested();
        if requested.len() == all.symbols().len() {
            return Ok(all);
        }
        let requested = all.delegate(requested)?;
        all.replace(self.clone())?;
        Ok(requested)
    }
}

impl Unit for Reexports {
    fn materialize(self: Box<Self>, responsibility: Responsibility) {
        // Errors mean that the symbols have failed, and that their lookups have been told.
        let Ok(responsibility) = self.requested(responsibility) else { return };
        let Self { annex, anchor } = *self;
        let home = [(responsibility.dylib().clone(), Scope::All)];
        responsibility.lookup(Lookup::new().required(anchor).within(home), |responsibility, _| {
            let names: Lookup = responsibility.symbols().iter().map(|it| &it.name).collect();
            responsibility.lookup(names.within([(annex, Scope::All)]), |responsibility, found| {
                let mut values = found.iter().flatten().map(Symbol::value);
                let _ = responsibility.resolve(|_| values.next()?).and_then(Responsibility::emit);
            });
        });
    }

    fn cost(&self) -> Cost {
        Cost::Light
    }
}
