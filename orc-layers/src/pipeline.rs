//! All the steps from a module to an object, as one compiler.

use std::sync::Arc;

use orc_core::{BoxError, Error, Object, Result};

use crate::{Compiler, Identity, Module, Transform};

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
}

impl Pipeline {
    /// A pipeline of `compiler` alone.
    pub fn new(compiler: Arc<dyn Compiler>) -> Self {
        Self { transforms: Vec::new(), compiler, object_transforms: Vec::new() }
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
}

impl Compiler for Pipeline {
    fn compile(&self, mut module: Module) -> Result<Object> {
        let name = module.name().clone();
        let blame = |cause| Error::failed(&name, cause);
        for transform in &self.transforms {
            module.verify()?;
            transform.apply(&mut module).map_err(blame)?;
        }
        module.verify()?;
        let object = self.compiler.compile(module)?;
        self.object_transforms.iter().try_fold(object, |object, it| it.apply(object).map_err(blame))
    }

    fn identity(&self) -> Option<Identity> {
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
