//! Reusing compiled code.

use std::sync::Arc;

use orc_core::{Layer, Linker};
use orc_layers::cache::{Cache, CacheLayer};
use orc_layers::{CompileLayer, Compiler, Module};

use crate::Builder;

impl Builder {
    /// Asks `cache` for each module's symbols and code before parsing it, and keeps there what is
    /// compiled. It can be any [`Store`](orc_layers::cache::Store). By default, there is none.
    ///
    /// Nothing is cached if a transform, rule or compiler of yours has no
    /// [`Identity`](orc_layers::Identity).
    pub fn cache(mut self, cache: impl Into<Cache>) -> Self {
        self.modes.cache = Some(cache.into());
        self
    }
}

/// The layer that turns modules into objects for `linker`.
pub(crate) fn compile_layer(
    linker: Arc<dyn Linker>,
    compiler: impl Compiler,
    cache: Option<&Cache>,
) -> Arc<dyn Layer<Module>> {
    match cache {
        Some(cache) => Arc::new(CacheLayer::new(linker, compiler, cache.clone())),
        None => Arc::new(CompileLayer::new(linker, compiler)),
    }
}
