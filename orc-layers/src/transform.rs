//! Changing modules on their way to the compiler.

use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::time::Instant;

use orc_core::{BoxError, Layer, Responsibility, Result};

use crate::llvm::OwnedModule;
use crate::{Error, Identity, Level, Module, Target, machines, prepare};

/// A change to a module. Any closure of the same shape is one.
pub trait Transform: Send + Sync + 'static {
    /// Changes `module`, which must go on defining the symbols of its [`Module::interface`].
    ///
    /// # Errors
    ///
    /// Any error, which fails those symbols.
    fn apply(&self, module: &mut Module) -> Result<(), BoxError>;

    /// What its output depends on. By default that is unknown, and the output is never cached.
    fn identity(&self) -> Option<Identity> {
        None
    }
}

impl<F> Transform for F
where
    F: Fn(&mut Module) -> Result<(), BoxError> + Send + Sync + 'static,
{
    fn apply(&self, module: &mut Module) -> Result<(), BoxError> {
        self(module)
    }
}

/// The layer that transforms modules and hands them on.
pub struct TransformLayer {
    next: Arc<dyn Layer<Module>>,
    transform: Box<dyn Transform>,
}

impl TransformLayer {
    /// A layer over `next`. `transform` is given only modules that have been verified.
    pub fn new(next: Arc<dyn Layer<Module>>, transform: impl Transform) -> Self {
        Self { next, transform: Box::new(transform) }
    }
}

impl Layer<Module> for TransformLayer {
    fn emit(&self, responsibility: Responsibility, mut module: Module) {
        match module.verify().map_err(Into::into).and_then(|()| self.transform.apply(&mut module)) {
            Ok(()) => self.next.emit(responsibility, module),
            Err(error) => responsibility.fail(error),
        }
    }
}

/// Which of LLVM's IR passes to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Passes(Choice);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Choice {
    None,
    Standard(Level),
    Custom(Arc<CStr>),
}

impl Passes {
    /// Leaves the IR as it is.
    pub const fn none() -> Self {
        Self(Choice::None)
    }

    /// LLVM's standard pipeline for `level`.
    pub const fn level(level: Level) -> Self {
        Self(Choice::Standard(level))
    }

    /// A pipeline as `opt -passes` takes it, such as `mem2reg,instcombine`, or the word `none`.
    ///
    /// # Errors
    ///
    /// [`Error::Passes`] if LLVM does not accept it, which is found out by trying it on an empty
    /// module.
    pub fn parse(pipeline: &str) -> Result<Self> {
        if pipeline == "none" {
            return Ok(Self::none());
        }
        let checked = || {
            let text =
                CString::new(pipeline).map_err(|nul| Error::Passes { message: nul.to_string() })?;
            let passes = Self(Choice::Custom(text.into()));
            Optimizer::new(Target::host(), passes.clone()).run(&OwnedModule::empty()?)?;
            Ok(passes)
        };
        checked().map_err(|error: Error| error.blame(pipeline))
    }

    /// The pipeline's text, and the level whose tuning it gets.
    fn pipeline(&self) -> Option<(&CStr, Level)> {
        const STANDARD: [&CStr; 4] =
            [c"default<O0>", c"default<O1>", c"default<O2>", c"default<O3>"];
        match &self.0 {
            Choice::None => None,
            Choice::Standard(level) => Some((STANDARD[*level as usize], *level)),
            Choice::Custom(text) => Some((text, Level::default())),
        }
    }
}

impl Default for Passes {
    fn default() -> Self {
        Self::level(Level::default())
    }
}

impl From<Level> for Passes {
    fn from(level: Level) -> Self {
        Self::level(level)
    }
}

impl std::str::FromStr for Passes {
    type Err = orc_core::Error;

    fn from_str(pipeline: &str) -> Result<Self> {
        Self::parse(pipeline)
    }
}

/// The transform that runs LLVM's IR passes.
#[derive(Clone, Debug, Default)]
pub struct Optimizer {
    target: Target,
    passes: Passes,
}

impl Optimizer {
    /// Runs `passes`, tuned for `target`. Nothing is set up until the first module.
    pub fn new(target: Target, passes: impl Into<Passes>) -> Self {
        Self { target, passes: passes.into() }
    }

    /// Verifies `module` and runs the passes over it.
    ///
    /// # Errors
    ///
    /// If the module is invalid, is for another target, or makes a pass fail.
    pub fn optimize(&self, module: &mut Module) -> Result<()> {
        let (name, meter) = (module.name().clone(), module.meter().cloned());
        let module = module.ready()?;
        let _span = tracing::info_span!("optimize", module = %name).entered();
        let metered = meter.map(|meter| (meter, Instant::now()));
        self.run(module).map_err(|error| error.blame(&name))?;
        if let Some((meter, start)) = metered {
            meter.record(|readings| readings.optimize += start.elapsed());
        }
        Ok(())
    }

    fn run(&self, module: &OwnedModule) -> Result<(), Error> {
        let Some((pipeline, level)) = self.passes.pipeline() else { return Ok(()) };
        let target = self.target.for_module(module)?;
        machines::with_machine(&target, level, |machine| {
            module.enter(|ir| {
                prepare::retarget(ir, &target, machine)?;
                machine.optimize(ir, pipeline, level >= Level::O2)
            })
        })
    }
}

impl Transform for Optimizer {
    fn apply(&self, module: &mut Module) -> Result<(), BoxError> {
        Ok(self.optimize(module)?)
    }

    fn identity(&self) -> Option<Identity> {
        let identity = Identity::of_ours("optimizer").with(self.target.identity());
        Some(match self.passes.pipeline() {
            Some((pipeline, level)) => identity.with(pipeline.to_bytes()).with([level as u8]),
            None => identity,
        })
    }
}

impl std::fmt::Debug for TransformLayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TransformLayer").finish_non_exhaustive()
    }
}
