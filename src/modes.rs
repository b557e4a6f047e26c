//! When modules are compiled, on how many threads, and whether their code is kept.

use std::mem::take;
use std::num::NonZeroUsize;
use std::sync::Arc;

use orc_cod::{
    BreakEven, DebugInfo, LazyLayer, LazyOptions, Partitioner, SplitLayer, SplitOptions,
    TierPolicy, Tiers,
};
use orc_core::{Executor, Interface, Layer, LayerUnit, Lookup, Result, Unit};
use orc_layers::cache::{Cache, CacheLayer};
use orc_layers::{CompileLayer, Module, Target};

use crate::compiling::Compilers;
use crate::linking::Linkers;
use crate::{Builder, Jit};

/// When the functions of a module are compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// All of them, when any symbol of the module is needed.
    #[default]
    Eager,
    /// Each when it is first called.
    Lazy,
    /// Each when it is first called, at level 0, and again at the JIT's level once it is hot.
    Tiered,
}

/// What a [`Builder`] has been told about modes.
#[derive(Clone, Default)]
pub(crate) struct Modes {
    mode: Mode,
    partitioner: Option<Arc<dyn Partitioner>>,
    tier_policy: Option<Arc<dyn TierPolicy>>,
    cache: Option<Cache>,
}

/// The layers for modules.
#[derive(Clone)]
pub(crate) struct ModuleLayers {
    /// The one that they enter.
    pub(crate) top: Arc<dyn Layer<Module>>,
    /// The same, if it is lazy.
    lazy: Option<Arc<LazyLayer>>,
    /// The one below, if it has a cache.
    cached: Option<Arc<CacheLayer>>,
    pub(crate) compilers: Arc<Compilers>,
}

impl ModuleLayers {
    /// Spares `module` being parsed for its symbols, if there is a cache that knows them.
    fn recall_symbols(&self, module: &Module) -> Result<()> {
        self.cached.iter().try_for_each(|layer| layer.recall_symbols(module))
    }

    pub(crate) fn imports(&self, module: &Module) -> Result<Lookup> {
        self.recall_symbols(module)?;
        Ok(module.needs()?.into_iter().collect())
    }

    pub(crate) fn unit(&self, module: Module) -> Result<(Interface, Box<dyn Unit>)> {
        self.recall_symbols(&module)?;
        Ok((module.interface()?, Box::new(LayerUnit::new(Arc::clone(&self.top), module))))
    }
}

impl Builder {
    /// When functions are compiled. By default, [eagerly](Mode::Eager).
    pub fn mode(mut self, mode: Mode) -> Self {
        self.modes.mode = mode;
        self
    }

    /// What is compiled together, unless the mode is eager. By default, [`LikelyCallees`](orc_cod::LikelyCallees).
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.modes.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// When a function moves up in tiered mode. By default, [`BreakEven`].
    pub fn tier_policy(mut self, policy: impl TierPolicy) -> Self {
        self.modes.tier_policy = Some(Arc::new(policy));
        self
    }

    /// Asks `cache` for each module's symbols and code before parsing it, and keeps there what is
    /// compiled. It can be any [`Store`](orc_layers::cache::Store). By default, there is none.
    ///
    /// Nothing is cached if a transform, rule or compiler of yours has no
    /// [`Identity`](orc_layers::Identity).
    pub fn cache(mut self, cache: impl Into<Cache>) -> Self {
        self.modes.cache = Some(cache.into());
        self
    }

    /// Takes the settings for modules, and stacks their layers on `linkers`.
    pub(crate) fn module_layers(
        &mut self,
        executor: &Arc<dyn Executor>,
        linkers: &Linkers,
        jobs: NonZeroUsize,
    ) -> Result<ModuleLayers> {
        let triple = executor.remote_triple().filter(|_| !self.tools.mirrors_host);
        let target = triple.map_or(Ok(Target::host()), Target::new)?;
        let compilers = Arc::new(Compilers::new(target, &self.tuning, take(&mut self.steps))?);
        let Modes { mode, partitioner, tier_policy, cache } = take(&mut self.modes);
        let linker = linkers.for_modules(&self.tools);
        let compile = |compiler| -> Arc<dyn Layer<Module>> {
            match cache.clone() {
                Some(cache) => Arc::new(CacheLayer::new(Arc::clone(&linker), compiler, cache)),
                None => Arc::new(CompileLayer::new(Arc::clone(&linker), compiler)),
            }
        };
        let next = compile(compilers.last_tier());
        let (cached, inlining) = (CacheLayer::of(&next), compilers.may_inline());
        let is_observed = self.linking.is_observed(&self.tools);
        let debug_info = if is_observed { DebugInfo::Keep } else { DebugInfo::Strip };
        if mode == Mode::Eager {
            let mut options = SplitOptions::default();
            (options.threads, options.inlining, options.debug_info) = (jobs, inlining, debug_info);
            let top = Arc::new(SplitLayer::new(next, options));
            return Ok(ModuleLayers { top, lazy: None, cached, compilers });
        }
        let mut options = LazyOptions::default();
        options.partitioner = partitioner.unwrap_or(options.partitioner);
        // One is the program's own.
        options.idle_threads = jobs.get() - 1;
        (options.inlining, options.debug_info) = (inlining, debug_info);
        options.on_failure = self.on_failure.clone();
        if mode == Mode::Tiered && compilers.has_tiers() {
            let policy = tier_policy.unwrap_or_else(|| Arc::new(BreakEven));
            options.tiers = Some(Tiers::new(compile(compilers.first_tier()), policy));
        }
        let lazy = Arc::new(LazyLayer::new(Arc::clone(executor), next, options));
        Ok(ModuleLayers { top: lazy.clone(), lazy: Some(lazy), cached, compilers })
    }
}

impl Jit {
    /// Takes hints, records first calls and moves functions up, unless the mode is eager.
    pub fn lazy_layer(&self) -> Option<&LazyLayer> {
        self.stack.modules.lazy.as_deref()
    }
}
