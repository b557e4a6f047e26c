//! A module whose functions are stubs, and what happens when one is called.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::{HashMap, HashSet};
use orc_core::fork::Lock;
use orc_core::{
    Absolute, Address, Annex, Bindings, Countdown, Dylib, Error, FirstCall, Name, Resource, Result,
    Stubs, Symbol, WeakCode,
};
use orc_layers::extract::{GlobalId, GlobalKind, Linkage};

use super::Shared;
use super::calls::Route;
use super::compile::{PutOff, Reason};
use super::recall::Shelf;
use crate::anatomy::{Anatomy, is_defined};
use crate::names::Tag;
use crate::source::Source;

pub(crate) struct LazyModule {
    pub(super) layer: Arc<Shared>,
    pub(super) source: Source,
    pub(super) shelf: Option<Shelf>,
    pub(super) anatomy: Anatomy,
    pub(super) tag: Tag,
    pub(super) annex: Dylib,
    pub(super) bindings: Bindings,
    /// Those that pieces from a cache have had defined in the annex.
    pub(super) routes: Lock<HashSet<Route>>,
    /// The lazy functions, in order. Each has the stub of its own index.
    functions: Vec<GlobalId>,
    states: Vec<State>,
    by_name: OnceLock<HashMap<Name, GlobalId>>,
    stubs: OnceLock<Box<dyn Stubs>>,
    /// Whether a function has failed in its first piece and worked by itself, as it does if there is
    /// no room near the variables.
    pub(super) may_lack_room: AtomicBool,
    /// The code that the annex belongs to. This may outlive it for a moment.
    pub(super) owner: OnceLock<WeakCode>,
}

/// What is known of a function. Races are settled by the annex, where a body is defined only once.
#[derive(Default)]
pub(super) struct State {
    pub(super) is_taken: AtomicBool,
    /// Whether its first body is of the first tier.
    pub(super) can_move_up: AtomicBool,
    /// Whether a cache had it, and so most likely has all that it is going to call.
    pub(super) is_recalled: AtomicBool,
    pub(super) is_hot: AtomicBool,
    pub(super) countdown: OnceLock<Box<dyn Countdown>>,
    /// The address of the body that it will keep, or zero.
    pub(super) last_body: AtomicU64,
    /// The layer's clock after its first call, or zero.
    pub(super) called_at: AtomicU64,
}

/// The hold that a module's code has on it.
pub(super) struct Kept(pub(super) Arc<LazyModule>);

impl Resource for Kept {
    fn adopted(&self, owner: &WeakCode) {
        self.0.owner.get_or_init(|| owner.clone());
    }
}

/// The way from the stubs to their module, which owns them.
struct Behind {
    module: Weak<LazyModule>,
    name: Name,
}

impl FirstCall for Behind {
    fn target(&self, index: usize) -> Result<Address> {
        let module = self.module.upgrade();
        let module = module.ok_or_else(|| Error::Removed { name: self.name.clone() })?;
        module.first_call(module.functions[index])
    }

    fn callees(&self, index: usize) -> Vec<Address> {
        let module = self.module.upgrade();
        module.map(|it| it.mentioned_by(it.functions[index])).unwrap_or_default()
    }
}

impl LazyModule {
    pub(super) fn new(
        layer: &Arc<Shared>,
        (source, shelf): (Source, Option<Shelf>),
        anatomy: Anatomy,
        tag: Tag,
        annex: &Annex,
    ) -> Result<Arc<Self>> {
        let is_lazy = |&id: &GlobalId| {
            let entry = &source.outline[id];
            entry.kind == GlobalKind::Function && is_defined(entry) && !anatomy.is_principal(id)
        };
        let functions: Vec<_> = source.outline.ids().filter(is_lazy).collect();
        let module = Arc::new(Self {
            layer: Arc::clone(layer),
            states: functions.iter().map(|_| State::default()).collect(),
            source,
            shelf,
            anatomy,
            tag,
            annex: annex.dylib().clone(),
            bindings: annex.bindings(),
            routes: Lock::default(),
            functions,
            by_name: OnceLock::new(),
            stubs: OnceLock::new(),
            may_lack_room: AtomicBool::new(false),
            owner: OnceLock::new(),
        });
        let behind = Behind { module: Arc::downgrade(&module), name: module.source.name().clone() };
        let (count, on_failure) = (module.functions.len(), layer.options.on_failure.clone());
        let stubs = layer.executor.create_stubs(count, Arc::new(behind), on_failure);
        let stubs = stubs.map_err(|cause| Error::failed(module.source.name(), cause))?;
        module.stubs.get_or_init(|| stubs);
        Ok(module)
    }

    pub(crate) fn functions(&self) -> &[GlobalId] {
        &self.functions
    }

    /// The lazy function that `id` is, or is an alias of.
    pub(crate) fn function_behind(&self, id: GlobalId) -> Option<GlobalId> {
        self.index_of(id).map(|index| self.functions[index])
    }

    pub(super) fn function_named(&self, name: &Name) -> Option<GlobalId> {
        let outline = &self.source.outline;
        let named = |id| Some((outline[id].symbol.clone(), self.function_behind(id)?));
        let table = || self.by_name.get_or_init(|| outline.ids().filter_map(named).collect());
        orc_core::fork::uninterrupted(table).get(name).copied()
    }

    fn index_of(&self, id: GlobalId) -> Option<usize> {
        let id = match self.source.outline[id].kind {
            GlobalKind::Alias { of } => of?,
            _ => id,
        };
        self.functions.binary_search(&id).ok()
    }

    pub(super) fn state(&self, function: GlobalId) -> &State {
        &self.states[self.index_of(function).expect("only lazy functions have a state")]
    }

    pub(crate) fn is_taken(&self, function: GlobalId) -> bool {
        self.state(function).is_taken.load(Relaxed)
    }

    pub(super) fn stub(&self, id: GlobalId) -> Option<Address> {
        Some(self.stubs.get()?.address(self.index_of(id)?))
    }

    pub(super) fn first_stub(&self) -> Option<Address> {
        self.stub(*self.functions.first()?)
    }

    /// The function whose stub is at `address`, and the address of its slot.
    pub(super) fn function_at(&self, address: Address) -> Option<(GlobalId, Address)> {
        let stubs = self.stubs.get()?;
        let stub = |function| self.functions.element_offset(function).map(|it| stubs.address(it));
        let index = self.functions.binary_search_by_key(&Some(address), stub).ok()?;
        Some((self.functions[index], stubs.slot(index)))
    }

    /// Defines, unless that has been done, a name that only this module's pieces use.
    ///
    /// # Safety
    ///
    /// What it stands for must outlive the annex.
    pub(super) unsafe fn define_helper(&self, name: &Name, value: Absolute) -> Result<()> {
        // SAFETY: as the caller promises.
        match unsafe { self.annex.define_absolutes([(name.clone(), value)], None) } {
            Ok(()) | Err(Error::Duplicate { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(super) fn first_calls(&self) -> Vec<(u64, Name)> {
        let times = self.states.iter().map(|state| state.called_at.load(Relaxed));
        let called = times.zip(&self.functions).filter(|(time, _)| *time > 0);
        called.map(|(time, &id)| (time, self.source.outline[id].symbol.clone())).collect()
    }

    /// The stubs and imports that `function` mentions, by itself or through what has no stub: tables
    /// of pointers, and functions of the principal piece.
    fn mentioned_by(&self, function: GlobalId) -> Vec<Address> {
        let (outline, lease) = (&self.source.outline, self.source.lease());
        let (mut users, mut seen) = (vec![function], HashSet::default());
        while let Some(user) = users.pop() {
            // A body that cannot be read fails when it is called.
            let used = lease.contents(user).into_iter().flat_map(|it| &it.references).copied();
            users.extend(used.filter(|&id| {
                seen.insert(id)
                    && self.stub(id).is_none()
                    && outline[id].linkage != Linkage::Declared
            }));
        }
        // Any name but a local one may stand for another module's function.
        let shared = seen.iter().map(|&id| &outline[id]).filter(|it| it.linkage != Linkage::Local);
        let bound = self.bindings.addresses(shared.map(|entry| &entry.symbol));
        seen.iter().map(|&id| self.stub(id)).chain(bound).flatten().collect()
    }

    fn first_call(self: &Arc<Self>, function: GlobalId) -> Result<Address> {
        let now = self.layer.clock.fetch_add(1, Relaxed) + 1;
        let _ = self.state(function).called_at.compare_exchange(0, now, Relaxed, Relaxed);
        self.speculate_along_row(function);
        if self.is_taken(function) {
            self.speculate_after(function, 1.0);
            self.layer.backlog.make_room_beside(self, function);
        }
        let (body, state) = (self.first_body(function)?, self.state(function));
        if !state.can_move_up.load(Relaxed) {
            state.last_body.store(body.get(), Release);
        }
        Ok(body)
    }

    fn first_body(self: &Arc<Self>, function: GlobalId) -> Result<Address> {
        if !self.is_taken(function) {
            self.define(function, Reason::Called)?;
        }
        // The fault may lie with another function of the piece, or with its distance from the
        // module's variables, or have been mended since.
        self.address_of(self.body_name(function, Reason::Called)).or_else(|error| {
            let body = self.second_try(function)?;
            if !matches!(error, Error::Missing { .. }) && error.cause::<PutOff>().is_none() {
                self.may_lack_room.store(true, Relaxed);
            }
            Ok(body)
        })
    }

    fn second_try(self: &Arc<Self>, function: GlobalId) -> Result<Address> {
        let name = || self.body_name(function, Reason::CalledAgain);
        if !self.define(function, Reason::CalledAgain)? {
            // Another thread has been quicker, but perhaps with a piece like the one that failed.
            if let Ok(body) = self.address_of(name()) {
                return Ok(body);
            }
            self.define(function, Reason::CalledAgain)?;
        }
        self.address_of(name())
    }

    fn address_of(&self, name: Name) -> Result<Address> {
        self.annex.lookup(&name)?.address().ok_or(Error::NoAddress { name })
    }

    pub(super) fn move_up(self: &Arc<Self>, function: GlobalId) -> Result<()> {
        self.first_body(function)?;
        if !self.state(function).can_move_up.load(Relaxed) {
            return Ok(());
        }
        self.state(function).is_hot.store(true, Relaxed);
        self.define(function, Reason::Asked)?;
        self.redirect(function, &self.annex.lookup(self.body_name(function, Reason::Asked))?)
    }

    /// Sends further calls to `body`, which is the function's in the last tier.
    pub(super) fn redirect(&self, function: GlobalId, body: &Symbol) -> Result<()> {
        let Some(((stubs, index), address)) =
            self.stubs.get().zip(self.index_of(function)).zip(body.address())
        else {
            return Err(Error::NoAddress { name: self.source.outline[function].symbol.clone() });
        };
        // SAFETY: the body is ready, and the annex keeps it for as long as the stub can be called.
        unsafe { stubs.redirect(index, address) }
            .map_err(|cause| Error::failed(self.source.name(), cause))?;
        self.state(function).last_body.store(address.get(), Release);
        Ok(())
    }
}

impl Drop for LazyModule {
    fn drop(&mut self) {
        // Before the stubs go, and another module can have their address.
        self.first_stub().inspect(|stub| drop(self.layer.modules.lock().remove(stub)));
    }
}
