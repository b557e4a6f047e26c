//! A level for each module.

use std::sync::{Arc, OnceLock};

use orc_core::{BoxError, Layer, Object, Responsibility, Result, fork};

use crate::{Compiler, Error, Identity, Level, Module};

/// Chooses the level of a module that was not [given one](Module::with_level). Any closure of the
/// same shape is a rule.
pub trait LevelRule: Send + Sync + 'static {
    /// The level for `module`, which is `default` unless there is a reason for another.
    ///
    /// # Errors
    ///
    /// Any error, which fails the module's symbols.
    fn select(&self, module: &mut Module, default: Level) -> Result<Level, BoxError>;

    /// What its choice depends on. By default that is unknown, and nothing it sees is cached.
    fn identity(&self) -> Option<Identity> {
        None
    }
}

impl<F> LevelRule for F
where
    F: Fn(&mut Module, Level) -> Result<Level, BoxError> + Send + Sync + 'static,
{
    fn select(&self, module: &mut Module, default: Level) -> Result<Level, BoxError> {
        self(module, default)
    }
}

/// The rule that reads `orc-level`: a module flag, and a function attribute that overrides it.
///
/// A module gets the highest level of any function that it defines, so none gets less than it asks.
///
/// ```llvm
/// define void @hot() "orc-level"="3" { ret void }
/// !llvm.module.flags = !{!0}
/// !0 = !{i32 1, !"orc-level", i32 0}
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct MarkedLevel;

impl MarkedLevel {
    /// The name of the flag and of the attribute.
    pub const KEY: &str = "orc-level";
}

impl LevelRule for MarkedLevel {
    fn select(&self, module: &mut Module, default: Level) -> Result<Level, BoxError> {
        let level = |mark: Option<String>, default| match mark {
            None => Ok(default),
            Some(mark) => {
                mark.parse().ok().and_then(Level::from_number).ok_or(Error::Level { mark })
            }
        };
        let default = level(module.flag(Self::KEY)?, default)?;
        let mut highest = None;
        for mark in module.function_attributes(Self::KEY)? {
            highest = highest.max(Some(level(mark, default)?));
        }
        Ok(highest.unwrap_or(default))
    }

    fn identity(&self) -> Option<Identity> {
        Some(Identity::of_ours("marked level"))
    }
}

/// Sends each module to one of four pipelines: that of [its own level](Module::with_level), or else
/// the one that a rule chooses.
///
/// Over layers it is a [`Layer`], and over compilers a [`Compiler`].
pub struct LevelSelector<T> {
    rule: Option<Arc<dyn LevelRule>>,
    default: Level,
    make: Box<dyn Fn(Level) -> T + Send + Sync>,
    pipelines: [OnceLock<T>; Level::ALL.len()],
}

impl<T> LevelSelector<T> {
    /// Selects by [`MarkedLevel`]. `make` is asked for each level's pipeline when that is needed.
    pub fn new(default: Level, make: impl Fn(Level) -> T + Send + Sync + 'static) -> Self {
        Self { rule: None, default, make: Box::new(make), pipelines: Default::default() }
    }

    /// Selects by `rule` instead, which is given only modules that have been verified.
    #[must_use]
    pub fn with_rule(self, rule: Arc<dyn LevelRule>) -> Self {
        Self { rule: Some(rule), ..self }
    }

    fn rule(&self) -> &dyn LevelRule {
        self.rule.as_deref().unwrap_or(&MarkedLevel)
    }

    fn pipeline(&self, level: Level) -> &T {
        fork::uninterrupted(|| self.pipelines[level as usize].get_or_init(|| (self.make)(level)))
    }

    fn pipeline_for(&self, module: &mut Module) -> Result<&T> {
        if let Some(level) = module.level() {
            return Ok(self.pipeline(level));
        }
        module.verify()?;
        match self.rule().select(module, self.default) {
            Ok(level) => Ok(self.pipeline(level)),
            Err(cause) => Err(orc_core::Error::failed(module.name(), cause)),
        }
    }
}

impl<L: Layer<Module> + ?Sized> Layer<Module> for LevelSelector<Arc<L>> {
    fn emit(&self, responsibility: Responsibility, mut module: Module) {
        match self.pipeline_for(&mut module) {
            Ok(layer) => layer.emit(responsibility, module),
            Err(error) => responsibility.fail(error),
        }
    }
}

impl<C: Compiler> Compiler for LevelSelector<C> {
    fn compile(&self, mut module: Module) -> Result<Object> {
        self.pipeline_for(&mut module)?.compile(module)
    }

    /// A module's [own level](Module::level) is part of the input, and not of this.
    fn identity(&self) -> Option<Identity> {
        let selector = Identity::of_ours("level selector").with([self.default as u8]);
        let pipelines = Level::ALL.map(|level| self.pipeline(level).identity());
        selector.with(self.rule().identity()?).with_all(pipelines)
    }
}

impl<T> std::fmt::Debug for LevelSelector<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LevelSelector").field("default", &self.default).finish_non_exhaustive()
    }
}
