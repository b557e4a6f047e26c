//! Which linker a JIT has, and who watches it.

use std::sync::Arc;

use orc_core::{Error, Executor, Linker, Result};
use orc_link::{Hook, LinkListener, ObjectLinker};

use crate::Builder;
use crate::tools::Tools;

/// Why the settings of a [`Builder`] make no JIT.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// The [linker](Builder::linker) was replaced, and a setting is one of the JIT's own.
    #[error("{setting} needs the JIT's own linker, which has been replaced")]
    ReplacedLinker {
        /// What was asked for.
        setting: &'static str,
    },
}

/// What a [`Builder`] has been told about linking.
#[derive(Clone, Default)]
pub(crate) struct Linking {
    replacement: Option<Arc<dyn Linker>>,
    hooks: Vec<Arc<dyn Hook>>,
    pub(crate) listeners: Vec<Arc<dyn LinkListener>>,
}

#[derive(Clone)]
pub(crate) struct Linkers {
    pub(crate) chosen: Arc<dyn Linker>,
    /// The same, unless it is a replacement.
    pub(crate) own: Option<Arc<ObjectLinker>>,
}

impl Linking {
    pub(crate) fn linkers(&self, executor: &Arc<dyn Executor>, tools: &Tools) -> Result<Linkers> {
        if let Some(linker) = &self.replacement {
            let hook = (!self.hooks.is_empty()).then_some("a hook");
            let listener = (!self.listeners.is_empty()).then_some("a log or a link listener");
            return match hook.or(listener).or(tools.first_asked_for()) {
                Some(setting) => Err(Error::failed("JIT", BuildError::ReplacedLinker { setting })),
                None => Ok(Linkers { chosen: Arc::clone(linker), own: None }),
            };
        }
        let linker = ObjectLinker::with_executor(Arc::clone(executor));
        let hooks = self.hooks.iter().cloned().chain(tools.hooks());
        let linker = hooks.fold(linker, ObjectLinker::with_hook);
        let linker = self.listeners.iter().cloned().fold(linker, ObjectLinker::with_listener);
        let linker = Arc::new(linker);
        Ok(Linkers { chosen: linker.clone(), own: Some(linker) })
    }

    /// Whether anything could read debug information.
    #[cfg(feature = "llvm")]
    pub(crate) fn is_observed(&self, tools: &Tools) -> bool {
        self.replacement.is_some() || !self.hooks.is_empty() || tools.hooks().next().is_some()
    }
}

#[cfg(feature = "llvm")]
impl Linkers {
    /// Added objects keep their strings: sharing those would double the time of a link.
    pub(crate) fn for_modules(&self, tools: &Tools) -> Arc<dyn Linker> {
        match self.own.as_deref().filter(|_| tools.shares_strings()) {
            Some(linker) => Arc::new(linker.clone().with_shared_strings()),
            None => Arc::clone(&self.chosen),
        }
    }
}

impl Builder {
    /// Links with `linker` instead of an [`ObjectLinker`]. It must link for the JIT's executor.
    ///
    /// Hooks, tools, link listeners, the log and shared strings are then a [`BuildError`]. If
    /// `linker` is an `ObjectLinker` of your own, give them to that.
    pub fn linker(mut self, linker: Arc<dyn Linker>) -> Self {
        self.linking.replacement = Some(linker);
        self
    }

    /// Shows every link to `hook`.
    pub fn hook(mut self, hook: Arc<dyn Hook>) -> Self {
        self.linking.hooks.push(hook);
        self
    }
}
