//! Asking the cache before compiling.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use orc_core::{Layer, Linker, Name, Object, Responsibility, Result, fork};

use super::{Cache, Entry, Key};
use crate::identity::BUILD;
use crate::llvm::Ir;
use crate::summary::Summary;
use crate::{Compiler, LlvmVersion, Module, Target, assembly};

/// A [`CompileLayer`](crate::CompileLayer) that compiles only what its cache lacks.
///
/// Put every step in its compiler, with a [`Pipeline`](crate::Pipeline), so that a hit saves them
/// all. If that has no [identity](Compiler::identity), the cache is left alone.
///
/// A layer that cuts modules up can do better than to send the pieces here, which it must parse a
/// module to make: it can keep its plan with their objects, under a key derived from
/// [`key_for`](Self::key_for). Those of `orc-cod` do, when they are directly over one of these.
pub struct CacheLayer {
    cache: Cache,
    linker: Arc<dyn Linker>,
    compiler: Box<dyn Compiler>,
    scope: OnceLock<Option<Key>>,
}

/// What a [`CacheLayer`] has just compiled.
#[derive(Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The object.
    pub object: Object,
    /// Whether it may be put in a cache. It may not if its assembly has `.incbin` or `.include`,
    /// since no key covers the files that those read.
    pub can_be_kept: bool,
}

impl CacheLayer {
    /// A layer over `linker`. `compiler` is given only modules that have been verified.
    pub fn new(linker: Arc<dyn Linker>, compiler: impl Compiler, cache: Cache) -> Self {
        Self { cache, linker, compiler: Box::new(compiler), scope: OnceLock::new() }
    }

    /// `layer`, if it is one of these.
    pub fn of(layer: &Arc<dyn Layer<Module>>) -> Option<Arc<Self>> {
        (Arc::clone(layer) as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// The cache.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// The key of all that its objects depend on besides their modules, if that is known.
    pub fn scope(&self) -> Option<Key> {
        let scope = || {
            let versions = (BUILD, LlvmVersion::loaded().to_string());
            // Whatever the target, a module that names no triple is read as one for the host.
            let host = Target::host();
            Some(Key::of(&("scope", versions, host.triple(), self.compiler.identity()?.as_ref())))
        };
        *fork::uninterrupted(|| self.scope.get_or_init(scope))
    }

    /// The key of all that the code of `module` depends on, if that is known. Its name is not part
    /// of that.
    ///
    /// # Errors
    ///
    /// [Unparsed](Module::unparsed) IR is hashed as it is. Live IR is verified and printed,
    /// with the errors of [`Module::verify`].
    pub fn key_for(&self, module: &mut Module) -> Result<Option<Key>> {
        let Some(scope) = self.scope() else { return Ok(None) };
        let digest = match module.as_unparsed() {
            Some(unparsed) => unparsed.digest(),
            None => digest_of_live(module)?,
        };
        Ok(Some(Key::of(&("module", scope, digest, module.level().map(|level| level as u8)))))
    }

    /// Lets an [unparsed](Module::unparsed) module tell its [`interface`](Module::interface) and its
    /// [`needs`](Module::needs) without being parsed, if the cache has seen it before.
    ///
    /// # Errors
    ///
    /// Those of [`Module::interface`].
    pub fn recall_symbols(&self, module: &Module) -> Result<()> {
        let unparsed = module.as_unparsed().filter(|unparsed| !unparsed.has_summary());
        let Some((unparsed, scope)) = unparsed.zip(self.scope()) else { return Ok(()) };
        let key = Key::of(&("symbols", scope, unparsed.digest()));
        match self.cache.get::<Summary>(&key) {
            Some(Entry { note, .. }) => {
                unparsed.summary(|| Ok(note)).map(drop).map_err(|error| error.blame(module.name()))
            }
            None => module.summarize(|summary| {
                if !summary.reads_files {
                    self.cache.put(&key, summary, &[]);
                }
            }),
        }
    }

    /// Compiles `module`, whatever the cache holds.
    ///
    /// # Errors
    ///
    /// Those of [`Module::verify`] and of the compiler.
    pub fn compile(&self, mut module: Module) -> Result<Compiled> {
        let reads_files = module.ready()?.enter(|ir| Ok(reads_files(ir)));
        let can_be_kept = !reads_files.map_err(|error| error.blame(module.name()))?;
        Ok(Compiled { object: self.compiler.compile(module)?, can_be_kept })
    }

    /// Hands `object` to the linker, or fails `responsibility` if there is none.
    pub fn link(&self, responsibility: Responsibility, object: Result<Object>) {
        match object {
            Ok(object) => self.linker.emit(responsibility, object),
            Err(error) => responsibility.fail(error),
        }
    }

    /// The object under `key`, or else that of what `make` returns, which is then put there if
    /// it [can be kept](Compiled::can_be_kept).
    ///
    /// # Errors
    ///
    /// Those of `make` and of [`compile`](Self::compile). A failure is never kept.
    pub fn get_or_compile(
        &self,
        key: &Key,
        name: &Name,
        make: impl FnOnce() -> Result<Module>,
    ) -> Result<Object> {
        if let Some(bytes) = self.cache.get::<()>(key).and_then(|mut entry| entry.objects.pop()) {
            return Ok(Object::new(name, bytes));
        }
        let Compiled { object, can_be_kept } = self.compile(make()?)?;
        if can_be_kept {
            self.cache.put(key, &(), std::slice::from_ref(object.bytes()));
        }
        Ok(object)
    }
}

fn reads_files(ir: Ir<'_>) -> bool {
    assembly::reads_files(&ir.assembly())
        || ir.functions().flat_map(|function| function.assembly()).any(assembly::reads_files)
}

/// Bitcode would not do. It lists the kinds of metadata that the context has met, to which compiling
/// adds, so a run that has compiled nothing would not find what one that has did store.
fn digest_of_live(module: &mut Module) -> Result<Key> {
    module.verify()?;
    let text = module.to_text()?;
    let unnamed = text.strip_prefix("; ModuleID").and_then(|rest| rest.split_once('\n'));
    Ok(Key::of(&("live", unnamed.map_or(&*text, |(_, rest)| rest))))
}

impl Layer<Module> for CacheLayer {
    fn emit(&self, responsibility: Responsibility, mut module: Module) {
        let object = self.key_for(&mut module).and_then(|key| match key {
            Some(key) => self.get_or_compile(&key, &module.name().clone(), || Ok(module)),
            None => self.compile(module).map(|compiled| compiled.object),
        });
        self.link(responsibility, object);
    }
}

impl std::fmt::Debug for CacheLayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("CacheLayer").field(&self.cache).finish()
    }
}
