//! What modules are compiled for, and the steps that turn one into an object.

use std::sync::Arc;

use orc_core::{Name, Result};
use orc_layers::{
    BaselineCompiler, CodeModel, CompileListener, Compiler, Context, CpuOverride, Dump, Level,
    LevelRule, LevelSelector, LlvmCompiler, Module, ObjectTransform, Optimizer, Passes, Pipeline,
    Target, TargetOptions, Transform,
};

use crate::{Builder, Jit};

type MakeCompiler = dyn Fn(&Target, Level) -> Arc<dyn Compiler> + Send + Sync;

/// What a [`Builder`] has been told about the target.
#[derive(Clone, Default)]
pub(crate) struct Tuning {
    cpu: Option<String>,
    features: Option<String>,
    code_model: Option<CodeModel>,
    options: Option<TargetOptions>,
}

impl Tuning {
    fn apply(&self, mut target: Target) -> Result<Target> {
        if let Some(cpu) = &self.cpu {
            target = target.with_cpu(cpu)?;
        }
        if let Some(features) = &self.features {
            target = target.with_features(features)?;
        }
        if let Some(model) = self.code_model {
            target = target.with_code_model(model)?;
        }
        if let Some(options) = self.options {
            target = target.with_options(options);
        }
        Ok(target)
    }

    /// What makes a CPU or features that have been set count for functions that name their own.
    fn cpu_override(&self, target: &Target) -> Option<Arc<dyn Transform>> {
        self.cpu.as_ref().or(self.features.as_ref())?;
        let transform =
            self.cpu.iter().fold(CpuOverride::new(target.clone()), CpuOverride::with_cpu);
        Some(Arc::new(self.features.iter().fold(transform, CpuOverride::with_features)))
    }
}

/// What a [`Builder`] has been told about the steps.
#[derive(Clone, Default)]
pub(crate) struct Steps {
    level: Level,
    passes: Option<Passes>,
    rule: Option<Arc<dyn LevelRule>>,
    early: Vec<Arc<dyn Transform>>,
    late: Vec<Arc<dyn Transform>>,
    compiler: Option<Arc<MakeCompiler>>,
    objects: Vec<Arc<dyn ObjectTransform>>,
    pub(crate) listeners: Vec<Arc<CompileListener>>,
    pub(crate) dumps: Vec<Dump>,
}

/// Makes the compilers of one JIT. Each does all the steps, and has the identity of them all.
pub(crate) struct Compilers {
    pub(crate) target: Target,
    steps: Steps,
}

impl Compilers {
    pub(crate) fn new(target: Target, tuning: &Tuning, mut steps: Steps) -> Result<Self> {
        let target = tuning.apply(target)?;
        steps.early.splice(..0, tuning.cpu_override(&target));
        Ok(Self { target, steps })
    }

    /// Whether a module that was given no level may get passes that inline.
    pub(crate) fn may_inline(&self) -> bool {
        self.inlines() || self.steps.rule.is_some() && self.steps.passes.is_none()
    }

    /// Whether the JIT's own IR passes are more than the least.
    fn inlines(&self) -> bool {
        ![Passes::none(), Level::O0.into()].contains(&self.passes(self.steps.level))
    }

    /// Whether the [last tier](Self::last_tier) does more than the [first](Self::first_tier).
    pub(crate) fn has_tiers(&self) -> bool {
        self.steps.level > Level::O0 || self.inlines()
    }

    /// Level 0, whatever a module asks for. It runs the JIT's passes only if they are the least.
    pub(crate) fn first_tier(&self) -> Arc<dyn Compiler> {
        let passes = if self.inlines() { Level::O0.into() } else { self.passes(Level::O0) };
        Arc::new(self.pipeline(Level::O0, passes))
    }

    /// Each module's own level. Without tiers, this is the only compiler.
    pub(crate) fn last_tier(self: &Arc<Self>) -> Arc<dyn Compiler> {
        let this = Arc::clone(self);
        let pipeline = move |level| this.pipeline(level, this.passes(level));
        let selector = LevelSelector::new(self.steps.level, pipeline);
        Arc::new(self.steps.rule.iter().cloned().fold(selector, LevelSelector::with_rule))
    }

    fn passes(&self, level: Level) -> Passes {
        self.steps.passes.clone().unwrap_or(level.into())
    }

    fn pipeline(&self, level: Level, passes: Passes) -> Pipeline {
        let Self { target, steps } = self;
        let compiler = match &steps.compiler {
            Some(make) => make(target, level),
            None if level == Level::O0 => Arc::new(BaselineCompiler::new(target.clone())),
            None => Arc::new(LlvmCompiler::new(target.clone(), level)),
        };
        let optimizer: Arc<dyn Transform> = Arc::new(Optimizer::new(target.clone(), passes));
        let transforms = steps.early.iter().chain([&optimizer]).chain(&steps.late);
        let pipeline = transforms.cloned().fold(Pipeline::new(compiler), Pipeline::with_transform);
        let pipeline = steps.listeners.iter().cloned().fold(pipeline, Pipeline::with_listener);
        let pipeline = steps.dumps.iter().cloned().fold(pipeline, Pipeline::with_dump);
        steps.objects.iter().cloned().fold(pipeline, Pipeline::with_object_transform)
    }
}

/// The steps run on any thread, and on each piece that a module is cut into: in lazy and tiered
/// mode a few functions at a time, and in eager mode a part of a large module.
impl Builder {
    /// The level of the IR passes and of the code generator, for modules that ask for no other.
    /// By default, 2.
    pub fn level(mut self, level: Level) -> Self {
        self.steps.level = level;
        self
    }

    /// Runs `passes` instead of each level's own.
    pub fn passes(mut self, passes: Passes) -> Self {
        self.steps.passes = Some(passes);
        self
    }

    /// What chooses the level of a module that was not [given one](crate::Module::with_level).
    /// By default, [`MarkedLevel`](orc_layers::MarkedLevel).
    pub fn level_rule(mut self, rule: impl LevelRule) -> Self {
        self.steps.rule = Some(Arc::new(rule));
        self
    }

    /// Adds a transform that runs before the IR passes.
    pub fn transform(mut self, transform: impl Transform) -> Self {
        self.steps.early.push(Arc::new(transform));
        self
    }

    /// Adds a transform that runs after the IR passes.
    pub fn late_transform(mut self, transform: impl Transform) -> Self {
        self.steps.late.push(Arc::new(transform));
        self
    }

    /// Generates code with what `make` returns for a level, instead of a [`BaselineCompiler`] at
    /// level 0 and an [`LlvmCompiler`] above it.
    pub fn compiler<C: Compiler>(
        mut self,
        make: impl Fn(&Target, Level) -> C + Send + Sync + 'static,
    ) -> Self {
        self.steps.compiler = Some(Arc::new(move |target, level| Arc::new(make(target, level))));
        self
    }

    /// Adds a transform of the objects that the JIT compiles.
    pub fn object_transform(mut self, transform: impl ObjectTransform) -> Self {
        self.steps.objects.push(Arc::new(transform));
        self
    }
}

/// What LLVM does not know makes [`build`](Self::build) fail. A CPU or features that are set here
/// [override](CpuOverride) those that functions name.
impl Builder {
    /// The CPU to compile for, which brings its own features. By default, the host's.
    pub fn cpu(mut self, name: impl Into<String>) -> Self {
        self.tuning.cpu = Some(name.into());
        self
    }

    /// Features of the CPU to turn on or off, such as `+avx2,-fma`.
    pub fn features(mut self, list: impl Into<String>) -> Self {
        self.tuning.features = Some(list.into());
        self
    }

    /// How large a module's code and data may be. By default, [small](CodeModel::Small).
    pub fn code_model(mut self, model: CodeModel) -> Self {
        self.tuning.code_model = Some(model);
        self
    }

    /// The code generator's options. By default, all are off.
    pub fn target_options(mut self, options: TargetOptions) -> Self {
        self.tuning.options = Some(options);
        self
    }
}

impl Jit {
    /// What modules are compiled for: triple, data layout, CPU and features.
    pub fn target(&self) -> &Target {
        &self.stack.modules.compilers.target
    }

    /// An empty module with the target's triple and data layout, in a [pooled](Context::pooled)
    /// context. Fill it through [`Module::with_raw`].
    pub fn create_module(&self, name: impl Into<Name>) -> Result<Module> {
        self.target().create_module(&Context::pooled(), name)
    }
}
