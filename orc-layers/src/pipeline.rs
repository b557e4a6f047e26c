//! All the steps from a module to an object, as one compiler.

use std::sync::Arc;
use std::time::Instant;

use orc_core::{BoxError, Error, Object, Result};

use crate::dump::Dumping;
use crate::{
    Artifact, Compilation, CompileListener, Compiler, Dump, Identity, Level, Module, Transform,
};

/// A change to an object that has just been compiled. Any closure of the same shape is one.
pub trait ObjectTransform: Send + Sync + 'static {
    /// The object to link in place of `object`, which must define the same symbols.
    ///
    /// # Errors
    ///
    /// Any error, which fails those symbols.
    fn apply(&self, object: Object) -> Result<Object, BoxError>;

    /// What its output depends on. By default that is unknown, and the output is never cached.
    fn identity(&self) -> Option<Identity> {
        None
    }
}

impl<F> ObjectTransform for F
where
    F: Fn(Object) -> Result<Object, BoxError> + Send + Sync + 'static,
{
    fn apply(&self, object: Object) -> Result<Object, BoxError> {
        self(object)
    }
}

/// IR transforms, then a compiler, then object transforms. Each step is given only verified IR.
#[derive(Clone)]
#[must_use]
pub struct Pipeline {
    transforms: Vec<Arc<dyn Transform>>,
    compiler: Arc<dyn Compiler>,
    object_transforms: Vec<Arc<dyn ObjectTransform>>,
    listeners: Vec<Arc<CompileListener>>,
    dumps: Vec<Dump>,
}

impl Pipeline {
    /// A pipeline of `compiler` alone.
    pub fn new(compiler: Arc<dyn Compiler>) -> Self {
        let (transforms, object_transforms, listeners, dumps) = Default::default();
        Self { transforms, compiler, object_transforms, listeners, dumps }
    }

    /// Runs `transform` after the IR transforms that were added before it.
    pub fn with_transform(mut self, transform: Arc<dyn Transform>) -> Self {
        self.transforms.push(transform);
        self
    }

    /// Runs `transform` after the object transforms that were added before it.
    pub fn with_object_transform(mut self, transform: Arc<dyn ObjectTransform>) -> Self {
        self.object_transforms.push(transform);
        self
    }

    /// Tells `listener` of each module that is compiled. That leaves the identity as it is.
    pub fn with_listener(mut self, listener: Arc<CompileListener>) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Writes IR and objects to `dump`.
    pub fn with_dump(mut self, dump: Dump) -> Self {
        self.dumps.push(dump);
        self
    }

    fn run(&self, mut module: Module) -> Result<Object, BoxError> {
        let name = module.name().clone();
        let dumps: Vec<_> = self.dumps.iter().map(|dump| dump.begin(&name)).collect();
        module.verify()?;
        let verify = module.verify_time;
        let functions =
            if self.listeners.is_empty() { Vec::new() } else { module.function_names()? };
        dump_ir(&dumps, Artifact::Ir, &mut module)?;

        let began = Instant::now();
        for transform in &self.transforms {
            transform.apply(&mut module)?;
            module.verify()?;
        }
        let optimize = began.elapsed();
        dump_ir(&dumps, Artifact::OptimizedIr, &mut module)?;

        let began = Instant::now();
        let object = self.compiler.compile(module)?;
        let object =
            self.object_transforms.iter().try_fold(object, |object, it| it.apply(object))?;
        let (codegen, level) = (began.elapsed(), self.level());
        for dump in dumps.iter().filter(|dump| dump.wants(Artifact::Object)) {
            dump.write(Artifact::Object, object.bytes())?;
        }

        let done =
            Compilation { module: name, functions, level, object, verify, optimize, codegen };
        self.listeners.iter().for_each(|listener| listener(&done));
        Ok(done.object)
    }
}

fn dump_ir(dumps: &[Dumping<'_>], artifact: Artifact, module: &mut Module) -> Result<(), BoxError> {
    for dump in dumps.iter().filter(|dump| dump.wants(artifact)) {
        dump.write(artifact, module.to_text()?.as_bytes())?;
    }
    Ok(())
}

impl Compiler for Pipeline {
    fn compile(&self, module: Module) -> Result<Object> {
        let name = module.name().clone();
        self.run(module).map_err(|cause| Error::failed(name, cause))
    }

    fn level(&self) -> Option<Level> {
        self.compiler.level()
    }

    fn identity(&self) -> Option<Identity> {
        self.dumps.is_empty().then_some(())?;
        let transforms = self.transforms.iter().map(|it| it.identity());
        let object_transforms = self.object_transforms.iter().map(|it| it.identity());
        Identity::of_ours("pipeline").with_all([
            Identity::new("transforms").with_all(transforms),
            self.compiler.identity(),
            Identity::new("object transforms").with_all(object_transforms),
        ])
    }
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pipeline").finish_non_exhaustive()
    }
}
