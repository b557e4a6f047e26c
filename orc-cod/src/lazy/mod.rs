//! Compiling each function when it is first called.
//!
//! When one of a module's symbols is needed, its principal piece is compiled and every other
//! function becomes a stub. The bodies are units of an [`Annex`](orc_core::Annex), defined as they
//! come to be wanted, so a first call does nothing in proportion to the module.

mod backlog;
mod calls;
mod compile;
mod counters;
mod module;
mod recall;
mod start;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use backlog::Backlog;
pub(crate) use module::LazyModule;
use orc_core::fork::Lock;
use orc_core::{Address, Executor, FailureHandler, Layer, Name, Responsibility, Result};
use orc_layers::Module;
use orc_layers::extract::DebugInfo;

use crate::{LikelyCallees, Partitioner, TierPolicy};

/// The settings of a [`LazyLayer`].
#[derive(Clone)]
#[non_exhaustive]
pub struct LazyOptions {
    /// What is compiled together. By default, [`LikelyCallees`].
    pub partitioner: Arc<dyn Partitioner>,
    /// How many of the dispatcher's threads may compile functions that have not been called.
    /// By default, none, which is right if the dispatcher works in place.
    pub idle_threads: usize,
    /// Whether the layer below inlines, and so should be shown small callees. By default, it is.
    pub inlining: bool,
    /// What becomes of debug information.
    pub debug_info: DebugInfo,
    /// What becomes of a call to a function that cannot be compiled.
    pub on_failure: FailureHandler,
    /// A tier for functions to start in. By default, there is none.
    pub tiers: Option<Tiers>,
}

impl Default for LazyOptions {
    fn default() -> Self {
        Self {
            partitioner: Arc::new(LikelyCallees),
            idle_threads: 0,
            inlining: true,
            debug_info: DebugInfo::Keep,
            on_failure: FailureHandler::default(),
            tiers: None,
        }
    }
}

/// A quick way to compile a function for the first time, and when to do better.
///
/// A call that is running stays in the code that it began in, which is kept with its module.
#[derive(Clone)]
#[non_exhaustive]
pub struct Tiers {
    /// The layer that compiles the first tier.
    pub first: Arc<dyn Layer<Module>>,
    /// When a function leaves it.
    pub policy: Arc<dyn TierPolicy>,
}

impl Tiers {
    /// Functions start in `first`, and move up when `policy` says.
    pub fn new(first: Arc<dyn Layer<Module>>, policy: Arc<dyn TierPolicy>) -> Self {
        Self { first, policy }
    }
}

impl std::fmt::Debug for Tiers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tiers").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for LazyOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("LazyOptions").field("idle_threads", &self.idle_threads))
            .field("inlining", &self.inlining)
            .field("debug_info", &self.debug_info)
            .field("tiers", &self.tiers)
            .finish_non_exhaustive()
    }
}

/// The layer that compiles a function only when it is called, or is likely to be.
///
/// A function's address is that of its stub, for life. Whatever a module imports is bound when its
/// stubs are made, so first calls go on working after the module or the session has been removed.
/// A name that is not defined by then is looked for by the first function that needs it.
pub struct LazyLayer(Arc<Shared>);

struct Shared {
    executor: Arc<dyn Executor>,
    next: Arc<dyn Layer<Module>>,
    options: LazyOptions,
    backlog: Backlog,
    /// How many first calls there have been.
    clock: AtomicU64,
    /// By the address of their first stub.
    modules: Lock<BTreeMap<Address, Weak<LazyModule>>>,
    hints: Lock<Vec<Name>>,
}

impl LazyLayer {
    /// A layer over `next`, whose code runs in `executor`.
    ///
    /// The first one in a process takes a few milliseconds, to [guard its exit](orc_layers::process::guard_exit).
    pub fn new(
        executor: Arc<dyn Executor>,
        next: Arc<dyn Layer<Module>>,
        options: LazyOptions,
    ) -> Self {
        // Now, since even an object's exit handler may come to call a lazy function.
        orc_layers::process::guard_exit();
        let backlog = Backlog::new(options.idle_threads);
        let (clock, modules, hints) = Default::default();
        Self(Arc::new(Shared { executor, next, options, backlog, clock, modules, hints }))
    }

    /// Has idle threads compile the functions of these names, in this order and before any others.
    /// That goes for modules that are yet to come too, until the next hints replace these.
    pub fn expect(&self, names: impl IntoIterator<Item: Into<Name>>) {
        let names: Vec<Name> = names.into_iter().map(Into::into).collect();
        self.0.hints.lock().clone_from(&names);
        self.0.live_modules().iter().for_each(|module| module.expect(&names));
    }

    /// The functions of the present modules that have been called through their stubs, in the order
    /// of their first calls. [`expect`](Self::expect) them in the next run.
    pub fn first_calls(&self) -> Vec<Name> {
        let mut calls: Vec<_> =
            self.0.live_modules().iter().flat_map(|it| it.first_calls()).collect();
        calls.sort_unstable();
        calls.into_iter().map(|(_, name)| name).collect()
    }

    /// Compiles the functions of this name for the last tier, and sends further calls there.
    /// Returns how many there are, in the modules that have been looked up.
    ///
    /// # Errors
    ///
    /// If one cannot be compiled. It stays as it was.
    pub fn move_up(&self, name: impl Into<Name>) -> Result<usize> {
        let (name, mut count) = (name.into(), 0);
        for module in self.0.live_modules() {
            // No caller holds this code, as one does for a first call, so it may be on its way out.
            if let Some(function) = module.function_named(&name)
                && let Some(_alive) = module.owner.get().and_then(|owner| owner.upgrade())
            {
                module.move_up(function)?;
                count += 1;
            }
        }
        Ok(count)
    }
}

impl Shared {
    fn live_modules(&self) -> Vec<Arc<LazyModule>> {
        self.modules.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// The only module that may have a stub at `address`.
    fn module_at(&self, address: Address) -> Option<Arc<LazyModule>> {
        self.modules.lock().range(..=address).next_back()?.1.upgrade()
    }

    /// Takes note of a module whose functions can now be compiled.
    fn enrol(&self, module: &Arc<LazyModule>) {
        self.modules.lock().extend(module.first_stub().map(|stub| (stub, Arc::downgrade(module))));
    }

    fn apply_hints(&self, module: &Arc<LazyModule>) {
        let hints = self.hints.lock().clone();
        module.expect(&hints);
    }
}

impl Layer<Module> for LazyLayer {
    fn emit(&self, responsibility: Responsibility, module: Module) {
        start::start(&self.0, responsibility, module);
    }
}

impl std::fmt::Debug for LazyLayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LazyLayer").finish_non_exhaustive()
    }
}
