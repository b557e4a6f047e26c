//! Compiling specialisations, and sharing the code of those that are the same.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use foldhash::HashMap;
use orc_core::fork::Lock;
use orc_core::{
    Absolute, Code, Dylib, Error, Layer, Lookup, Name, Resource, Responsibility, Result, Scope,
    Session, Set, Symbol, WeakSymbol,
};
use orc_layers::Module;
use orc_layers::extract::Meter;

use super::bindings::{Bindings, Recorder};
use super::finalized::Key;
use super::{Finalized, Profile};

/// Turns [`Finalized`] specialisations into running code.
///
/// It keeps no code alive. While any symbol of a specialisation is held, or its code is still being
/// compiled, a request for the same gets that code, with its variables, unless a symbol that it
/// refers to has been removed or has come to stand for another definition.
pub struct Specializer {
    layer: Arc<dyn Layer<Module>>,
    home: Dylib,
    table: Arc<Table>,
}

/// No entry may be dropped under this lock.
type Table = Lock<HashMap<Key, Weak<Entry>>>;

/// A specialisation that is being compiled or is alive. Its code owns this.
struct Entry {
    key: Key,
    table: Weak<Table>,
    workshop: Weak<Workshop>,
    symbols: OnceLock<Vec<WeakSymbol>>,
    bindings: Arc<Bindings>,
    meter: Arc<Meter>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Some(table) = self.table.upgrade() else { return };
        let mut table = table.lock();
        if table.get(&self.key).is_some_and(|entry| std::ptr::eq(entry.as_ptr(), self)) {
            table.remove(&self.key);
        }
    }
}

struct Keeper {
    _entry: Arc<Entry>,
}

impl Resource for Keeper {}

/// The dylib of one specialisation, so that its names clash with no others. It goes with the last
/// thread that waits for the code, which from then on only symbols keep alive.
struct Workshop(Dylib);

impl Drop for Workshop {
    fn drop(&mut self) {
        self.0.clone().remove();
    }
}

/// How to get at the code of an entry.
enum Access {
    Ready(Vec<Symbol>),
    Pending(Arc<Workshop>),
}

impl Entry {
    /// None if the code has failed, or is being freed.
    fn access(&self) -> Option<Access> {
        // The symbols are set before the workshop goes, so asking in this order misses neither.
        let workshop = self.workshop.upgrade();
        let symbols =
            self.symbols.get().and_then(|all| all.iter().map(WeakSymbol::upgrade).collect());
        symbols.map(Access::Ready).or(workshop.map(Access::Pending))
    }
}

impl Specializer {
    /// Sends modules to `layer`. Their references bind as those of the code in `home` do.
    pub fn new(layer: Arc<dyn Layer<Module>>, home: Dylib) -> Self {
        Self { layer, home, table: Arc::default() }
    }

    /// Optimises, compiles and links `unit`, or finds the code of an equal one.
    ///
    /// # Safety
    ///
    /// As for [`Dylib::define`]. Fixed pointers must be valid whenever the code uses them.
    ///
    /// # Errors
    ///
    /// Those of the layers, or [`Error::Foreign`] if `session` is not
    /// that of the home dylib. A failure is not remembered.
    pub unsafe fn compile(&self, session: &Session, unit: Finalized) -> Result<Specialized> {
        let (start, Finalized { module, key, mut profile }) = (Instant::now(), unit);
        let known = self.table.lock().get(&key).cloned();
        let (entry, access) = match self.open(known.as_ref()) {
            Some(found) => {
                profile.is_reused = true;
                found
            }
            None => {
                // SAFETY: the caller's promise.
                let (ours, workshop) = unsafe { self.define(session, module, key)? };
                let earlier = self.publish(&ours, known);
                profile.is_reused = earlier.is_some();
                earlier.unwrap_or((ours, Access::Pending(workshop)))
            }
        };
        let symbols = match access {
            Access::Ready(symbols) => symbols,
            Access::Pending(workshop) => self.wait(&entry, &workshop)?,
        };
        let readings = entry.meter.read();
        if !profile.is_reused {
            (profile.optimize, profile.compile) = (readings.optimize, readings.compile);
        }
        profile.link = start.elapsed().saturating_sub(profile.optimize + profile.compile);
        profile.optimized_instructions = readings.instructions;
        profile.object_bytes = readings.object_bytes;
        Ok(Specialized {
            symbols: entry.key.functions.iter().cloned().zip(symbols).collect(),
            profile,
        })
    }

    /// # Safety
    ///
    /// As for [`compile`](Self::compile).
    unsafe fn define(
        &self,
        session: &Session,
        module: Module,
        key: Key,
    ) -> Result<(Arc<Entry>, Arc<Workshop>)> {
        let workshop = Arc::new(Workshop(session.create_dylib(module.name())));
        let dylib = &workshop.0;
        let order = self.home.search_order();
        dylib.set_search_order(&[&[(dylib.clone(), Scope::All)], &order[..]].concat())?;
        let entry = Arc::new(Entry {
            key,
            table: Arc::downgrade(&self.table),
            workshop: Arc::downgrade(&workshop),
            symbols: OnceLock::new(),
            bindings: Arc::default(),
            meter: Arc::default(),
        });
        let pointers =
            entry.key.pointers.iter().map(|(name, at)| (name.clone(), Absolute::data(*at)));
        let (interface, module) =
            (module.interface()?, module.with_meter(Arc::clone(&entry.meter)));
        let (layer, keeper) =
            (Arc::clone(&self.layer), Code::new(Keeper { _entry: Arc::clone(&entry) }));
        let unit = move |responsibility: Responsibility| {
            responsibility.depend_on(&keeper);
            layer.emit(responsibility, module);
        };
        // SAFETY: the caller's promise, and the recorder defines nothing.
        unsafe {
            dylib.add_generator(Recorder { bindings: Arc::clone(&entry.bindings), order })?;
            dylib.define_absolutes(pointers, None)?;
            dylib.define(interface, unit)?;
        }
        Ok((entry, workshop))
    }

    /// Puts `ours` in the table in place of `stale`, unless another thread has been quicker.
    fn publish(
        &self,
        ours: &Arc<Entry>,
        mut stale: Option<Weak<Entry>>,
    ) -> Option<(Arc<Entry>, Access)> {
        loop {
            let mut table = self.table.lock();
            let current = table.get(&ours.key).cloned();
            if current
                .as_ref()
                .is_none_or(|it| stale.as_ref().is_some_and(|stale| stale.ptr_eq(it)))
            {
                table.insert(ours.key.clone(), Arc::downgrade(ours));
                return None;
            }
            drop(table);
            if let Some(found) = self.open(current.as_ref()) {
                return Some(found);
            }
            stale = current;
        }
    }

    fn wait(&self, entry: &Entry, workshop: &Workshop) -> Result<Vec<Symbol>> {
        let mut lookup: Lookup = entry.key.functions.iter().cloned().collect();
        // A shared variable may be set up by a constructor that the code has no reference to.
        if self.home.has_initializers() {
            lookup = lookup.with_members(Set::Initializers);
        }
        let found = workshop.0.lookup_all(lookup).map_err(|error| match error {
            // The recorder, which is the first to miss a name, asks on behalf of the unit.
            Error::Missing { names, needed_by: None } => {
                Error::Missing { names, needed_by: Some(workshop.0.name().clone()) }
            }
            other => other,
        });
        let symbols: Vec<_> = found?.into_iter().flatten().collect();
        let weak = symbols.iter().map(Symbol::downgrade).collect();
        entry.symbols.get_or_init(|| weak);
        Ok(symbols)
    }

    /// None if its code is gone, or is not what compiling it again would give.
    fn open(&self, entry: Option<&Weak<Entry>>) -> Option<(Arc<Entry>, Access)> {
        let entry = entry?.upgrade()?;
        let access = entry.access()?;
        entry.bindings.hold_in(&self.home).then_some((entry, access))
    }
}

impl std::fmt::Debug for Specializer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let alive = self.table.lock().len();
        f.debug_struct("Specializer").field("home", &self.home).field("alive", &alive).finish()
    }
}

/// The code of a specialisation, which is freed with the last clone of this and of its symbols.
#[derive(Clone, Debug)]
pub struct Specialized {
    /// In order of their names.
    symbols: Vec<(Name, Symbol)>,
    profile: Profile,
}

impl Specialized {
    /// The symbol of a function that was registered.
    ///
    /// # Errors
    ///
    /// [`Error::Missing`] for any other name.
    pub fn symbol(&self, name: impl Into<Name>) -> Result<&Symbol> {
        let name = name.into();
        let index = self.symbols.binary_search_by(|it| it.0.cmp(&name));
        index.map(|index| &self.symbols[index].1).map_err(|_| crate::library::missing(&name))
    }

    /// What this request cost.
    pub fn profile(&self) -> Profile {
        self.profile
    }
}
