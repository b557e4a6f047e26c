use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;

use smallvec::SmallVec;

use crate::address_cache::AddressCache;
use crate::annex::Estate;
use crate::dispatch::scheduler::Caller;
use crate::session::Shared;
use crate::state::{DylibKey, Order, TrackerKey};
use crate::{
    Absolute, Address, Code, Declaration, Error, Generator, GeneratorId, Interface, Lookup, Name,
    PendingLookup, Result, Symbol, Tracker, Unit,
};

/// A table of symbols, and the order in which its code searches for the symbols that it needs.
///
/// This is a handle: clones refer to the same dylib, which stays until it is
/// [removed](Self::remove) or its [`Session`](crate::Session) is dropped.
#[derive(Clone)]
pub struct Dylib {
    pub(crate) session: Arc<Shared>,
    pub(crate) face: Arc<Face>,
}

/// What can be read of a dylib without the session's lock.
pub(crate) struct Face {
    pub(crate) key: DylibKey,
    pub(crate) name: Name,
    pub(crate) addresses: AddressCache,
    pub(crate) has_initializers: AtomicBool,
    /// Present if it is part of an [`Annex`](crate::Annex).
    pub(crate) estate: Option<Arc<Estate>>,
}

impl Face {
    pub(crate) fn new(key: DylibKey, name: Name, estate: Option<Arc<Estate>>) -> Self {
        Self {
            key,
            name,
            addresses: AddressCache::default(),
            has_initializers: false.into(),
            estate,
        }
    }
}

/// Which of a dylib's symbols an entry of a search order matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Those with [`Flags::EXPORTED`](crate::Flags::EXPORTED).
    Exported,
    /// All of them.
    All,
}

impl Dylib {
    /// The name that it was created with.
    pub fn name(&self) -> &Name {
        &self.face.name
    }

    /// Defines the symbols of `interface`, which `unit` will produce when one is first needed.
    ///
    /// A strong definition displaces a weak or common one that is not yet in use, and a weak one
    /// gives way to any other; the loser's unit is told to [discard](Unit::discard) it. Any other
    /// clash is [`Error::Duplicate`], and changes nothing.
    ///
    /// # Safety
    ///
    /// Lookups and removals, which are safe, will run the initializers and destructors of what the
    /// unit emits, and other code will use the values that it resolves. Both must be sound.
    pub unsafe fn define(&self, interface: Interface, unit: impl Unit) -> Result<()> {
        self.define_tracked(None, interface, Box::new(unit))
    }

    /// Defines a symbol whose value is known.
    ///
    /// # Safety
    ///
    /// The value must be valid for all code that comes to refer to `name`.
    pub unsafe fn define_absolute(&self, name: impl Into<Name>, symbol: Absolute) -> Result<()> {
        self.define_absolutes_tracked(None, [(name.into(), symbol)], None)
    }

    /// Defines several symbols whose values are known, all or none. They keep `owner` alive.
    ///
    /// # Safety
    ///
    /// As for [`define_absolute`](Self::define_absolute).
    pub unsafe fn define_absolutes(
        &self,
        symbols: impl IntoIterator<Item = (Name, Absolute)>,
        owner: Option<&Code>,
    ) -> Result<()> {
        self.define_absolutes_tracked(None, symbols, owner)
    }

    pub(crate) fn define_tracked(
        &self,
        tracker: Option<TrackerKey>,
        interface: Interface,
        unit: Box<dyn Unit>,
    ) -> Result<()> {
        let cost = unit.cost();
        self.session.with_state(|state| state.define(&self.face, tracker, interface, (unit, cost)))
    }

    pub(crate) fn define_absolutes_tracked(
        &self,
        tracker: Option<TrackerKey>,
        symbols: impl IntoIterator<Item = (Name, Absolute)>,
        owner: Option<&Code>,
    ) -> Result<()> {
        let symbols = declare_absolutes(symbols);
        self.session.with_state(|state| {
            state.define_absolutes(&self.face, tracker, &ABSOLUTE_ORIGIN, &symbols, owner)
        })
    }

    /// Starts a group of definitions that can be removed together.
    pub fn tracker(&self) -> Tracker {
        Tracker::new(self.clone())
    }

    /// Has `generator` asked, after those added earlier, for names that this dylib lacks.
    ///
    /// # Safety
    ///
    /// All that it defines must meet the conditions of [`define`](Self::define).
    pub unsafe fn add_generator(&self, generator: impl Generator) -> Result<GeneratorId> {
        let cost = generator.cost();
        let generator: Arc<dyn Generator> = Arc::new(generator);
        self.session.with_state(|state| state.add_generator(&self.face, &generator, cost))
    }

    /// Stops asking a generator, and says whether it was there. What it has defined stays.
    pub fn remove_generator(&self, id: GeneratorId) -> bool {
        self.session.with_state(|state| state.remove_generator(&self.face, id)).is_some()
    }

    /// Where lookups in this dylib, and the references of its code, search. At first, itself.
    pub fn search_order(&self) -> Vec<(Dylib, Scope)> {
        self.session.with_state(|state| {
            let order = state.dylibs.get(self.face.key).map_or(&[][..], |dylib| &dylib.order);
            let entries = order.iter().filter_map(|&(key, scope)| {
                let face = Arc::clone(&state.dylibs.get(key)?.face);
                Some((Self { session: Arc::clone(&self.session), face }, scope))
            });
            entries.collect()
        })
    }

    /// Replaces the search order. References that are bound already stay as they are.
    pub fn set_search_order(&self, order: &[(Dylib, Scope)]) -> Result<()> {
        let order = self.order_of(order)?;
        self.edit_search_order(|_| order)
    }

    /// Searches `dylib` after all that are searched already.
    pub fn search_also(&self, dylib: &Dylib, scope: Scope) -> Result<()> {
        let added = self.order_of(&[(dylib.clone(), scope)])?;
        self.edit_search_order(|order| [order, &added].concat().into())
    }

    fn edit_search_order(&self, edit: impl FnOnce(&[(DylibKey, Scope)]) -> Order) -> Result<()> {
        self.session.with_state(|state| {
            let dylib = state.dylib(&self.face)?;
            dylib.order = edit(&dylib.order);
            self.face.addresses.clear();
            Ok(())
        })
    }

    pub(crate) fn order_of(&self, order: &[(Dylib, Scope)]) -> Result<Order> {
        if order.iter().any(|(dylib, _)| !Arc::ptr_eq(&dylib.session, &self.session)) {
            return Err(Error::Foreign { what: "a dylib in the search order", owner: "session" });
        }
        Ok(order.iter().map(|(dylib, scope)| (dylib.face.key, *scope)).collect())
    }

    /// Finds `name`, and blocks until it is ready.
    pub fn lookup(&self, name: impl Into<Name>) -> Result<Symbol> {
        let found = self.lookup_all(Lookup::new().required(name))?;
        Ok(found.into_iter().flatten().next().expect("a required symbol is found or is an error"))
    }

    /// Finds several names, and blocks until they have got as far as `lookup` says.
    ///
    /// The result has an element for each name, in order: `None` if it is weak and undefined.
    pub fn lookup_all(&self, lookup: Lookup) -> Result<Vec<Option<Symbol>>> {
        PendingLookup::begin(self, lookup, Caller::AboutToWait).wait()
    }

    /// Begins the same, and returns a future that any runtime can poll.
    ///
    /// Dropping the future does not stop the units that the lookup has started.
    pub fn lookup_async(&self, lookup: Lookup) -> PendingLookup {
        PendingLookup::begin(self, lookup, Caller::Busy)
    }

    /// The address of `name`, as [`lookup`](Self::lookup) would find it, but with no handle: it is
    /// valid only until the symbol is removed.
    ///
    /// Asking again for one of this dylib's own symbols takes no lock and writes no shared memory.
    #[inline]
    pub fn address(&self, name: &Name) -> Result<Address> {
        match self.face.addresses.get(name) {
            Some(address) => Ok(address),
            None => self.uncached_address(name),
        }
    }

    fn uncached_address(&self, name: &Name) -> Result<Address> {
        let ready = self.session.with_state(|state| {
            let address = state.ready_symbol(&self.face, name)?.address()?;
            self.face.addresses.insert(name, address);
            Some(address)
        });
        let address = if ready.is_some() { ready } else { self.lookup(name)?.address() };
        address.ok_or_else(|| Error::NoAddress { name: name.clone() })
    }

    /// The names that it defines and exports, in no order. Nothing is materialized or generated.
    pub fn names(&self) -> Vec<Name> {
        self.session.with_state(|state| state.exported_names(&self.face))
    }

    /// The name of one of its ready symbols that has `address`. The first call takes time in
    /// proportion to the dylib, and has it keep an index from then on.
    pub fn name_at(&self, address: Address) -> Option<Name> {
        self.session.with_state(|state| state.name_at(&self.face, address))
    }

    /// Whether a lookup [with members](Lookup::with_members) might find initializers to run here.
    pub fn has_initializers(&self) -> bool {
        self.face.has_initializers.load(Acquire)
    }

    /// Removes `names`, all or none. Lookups that wait for them fail, and they can be defined again.
    ///
    /// Their code goes when nothing needs it: not another symbol, a dependent, or a [`Symbol`].
    /// A unit that has been started but is not ready fails if it loses all of its symbols.
    pub fn remove_symbols(&self, names: impl IntoIterator<Item: Into<Name>>) -> Result<()> {
        let names: Vec<Name> = names.into_iter().map(Into::into).collect();
        self.session.with_state(|state| state.remove_symbols(&self.face, &names))
    }

    /// Removes the dylib with all its symbols and generators, also from other search orders.
    pub fn remove(self) {
        self.session.with_state(|state| state.remove_dylib(self.face.key));
    }
}

static ABSOLUTE_ORIGIN: std::sync::LazyLock<Name> =
    std::sync::LazyLock::new(|| Name::new("an absolute definition"));

pub(crate) fn declare_absolutes(
    symbols: impl IntoIterator<Item = (Name, Absolute)>,
) -> SmallVec<[(Declaration, Absolute); 1]> {
    symbols
        .into_iter()
        .map(|(name, symbol)| (Declaration::new(name, symbol.flags), symbol))
        .collect()
}

impl PartialEq for Dylib {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.face, &other.face)
    }
}

impl Eq for Dylib {}

impl std::hash::Hash for Dylib {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.face).hash(state);
    }
}

impl std::fmt::Debug for Dylib {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Dylib").field(self.name()).finish()
    }
}
