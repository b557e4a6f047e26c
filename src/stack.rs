//! The layers that code passes through, and which of them each kind of code enters at.

use std::sync::Arc;

use orc_core::{FailureHandler, Interface, Linker, Name, Object, Result, Unit};
#[cfg(feature = "llvm")]
use orc_layers::Module;
use orc_link::{MemberLoader, ObjectLinker};

#[derive(Clone)]
pub(crate) struct Stack {
    #[cfg(feature = "llvm")]
    pub(crate) modules: Arc<dyn orc_core::Layer<Module>>,
    #[cfg(feature = "llvm")]
    pub(crate) lazy: Option<Arc<orc_cod::LazyLayer>>,
    #[cfg(feature = "llvm")]
    pub(crate) cached: Option<Arc<orc_layers::cache::CacheLayer>>,
    #[cfg(feature = "llvm")]
    pub(crate) compilers: Arc<crate::compiling::Compilers>,
    pub(crate) linker: Arc<dyn Linker>,
    /// The same, unless it has been replaced.
    pub(crate) own_linker: Option<Arc<ObjectLinker>>,
    pub(crate) on_failure: FailureHandler,
}

/// What becomes one unit.
pub(crate) enum Source {
    Object(Object),
    #[cfg(feature = "llvm")]
    Module(Module),
}

impl Source {
    pub(crate) fn of_member(member: Object) -> Result<Self> {
        #[cfg(feature = "llvm")]
        if orc_layers::is_bitcode(member.bytes()) {
            return Module::from_bytes(member.name(), member.bytes().clone()).map(Self::Module);
        }
        Ok(Self::Object(member))
    }
}

impl Stack {
    /// `module`, which will not be parsed for its symbols if there is a cache that knows them.
    #[cfg(feature = "llvm")]
    fn recalled<'a>(&self, module: &'a Module) -> Result<&'a Module> {
        self.cached.iter().try_for_each(|layer| layer.recall_symbols(module)).map(|()| module)
    }

    pub(crate) fn unit(&self, source: Source) -> Result<(Interface, Box<dyn Unit>)> {
        match source {
            Source::Object(object) => self.linker.load(object),
            #[cfg(feature = "llvm")]
            Source::Module(module) => {
                let interface = self.recalled(&module)?.interface()?;
                Ok((interface, Box::new(orc_core::LayerUnit::new(self.modules.clone(), module))))
            }
        }
    }

    pub(crate) fn imports(&self, source: &Source) -> Result<Vec<Name>> {
        match source {
            Source::Object(object) => self.linker.imports(object),
            #[cfg(feature = "llvm")]
            Source::Module(module) => self.recalled(module)?.needs(),
        }
    }
}

impl MemberLoader for Stack {
    fn load(&self, member: Object) -> Result<(Interface, Box<dyn Unit>)> {
        self.unit(Source::of_member(member)?)
    }
}
