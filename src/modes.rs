//! When modules are compiled, and on how many threads.

use std::num::NonZeroUsize;
use std::sync::Arc;

use orc_cod::{
    BreakEven, DebugInfo, LazyLayer, LazyOptions, Partitioner, SplitLayer, SplitOptions,
    TierPolicy, Tiers,
};
use orc_core::{Executor, FailureHandler, Layer, Linker};
use orc_layers::Module;
use orc_layers::cache::{Cache, CacheLayer};

use crate::caching::compile_layer;
use crate::compiling::Compilers;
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
    pub(crate) cache: Option<Cache>,
}

/// The layers for modules.
pub(crate) struct Layers {
    /// The one that they enter.
    pub(crate) top: Arc<dyn Layer<Module>>,
    /// The same, if it is lazy.
    pub(crate) lazy: Option<Arc<LazyLayer>>,
    /// The one below, if it has a cache.
    pub(crate) cached: Option<Arc<CacheLayer>>,
}

/// What the layers of any mode are built on.
pub(crate) struct Ground<'a> {
    pub(crate) executor: &'a Arc<dyn Executor>,
    pub(crate) linker: &'a Arc<dyn Linker>,
    pub(crate) compilers: &'a Arc<Compilers>,
    pub(crate) on_failure: &'a FailureHandler,
    pub(crate) jobs: NonZeroUsize,
    /// Whether anything could read debug information.
    pub(crate) is_observed: bool,
}

impl Modes {
    pub(crate) fn layers(self, ground: Ground<'_>) -> Layers {
        let Ground { executor, linker, compilers, on_failure, jobs, is_observed } = ground;
        let inlining = compilers.may_inline();
        let debug_info = if is_observed { DebugInfo::Keep } else { DebugInfo::Strip };
        let compile = |compiler| compile_layer(Arc::clone(linker), compiler, self.cache.as_ref());
        let next = compile(compilers.last_tier());
        let cached = CacheLayer::of(&next);
        if self.mode == Mode::Eager {
            let mut options = SplitOptions::default();
            (options.threads, options.inlining, options.debug_info) = (jobs, inlining, debug_info);
            return Layers { top: Arc::new(SplitLayer::new(next, options)), lazy: None, cached };
        }
        let has_tiers = self.mode == Mode::Tiered && compilers.has_tiers();
        let mut options = LazyOptions::default();
        options.partitioner = self.partitioner.unwrap_or(options.partitioner);
        // One is the program's own.
        options.idle_threads = jobs.get() - 1;
        (options.inlining, options.debug_info) = (inlining, debug_info);
        options.on_failure = on_failure.clone();
        let policy = self.tier_policy.unwrap_or_else(|| Arc::new(BreakEven));
        options.tiers = has_tiers.then(|| Tiers::new(compile(compilers.first_tier()), policy));
        let lazy = Arc::new(LazyLayer::new(Arc::clone(executor), next, options));
        Layers { top: lazy.clone(), lazy: Some(lazy), cached }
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
}

impl Jit {
    /// Takes hints, records first calls and moves functions up, unless the mode is eager.
    pub fn lazy_layer(&self) -> Option<&LazyLayer> {
        self.stack.lazy.as_deref()
    }
}
