//! The layers that code passes through, and which of them each kind of code enters at.

use std::sync::Arc;

use orc_core::{FailureHandler, Interface, Lookup, Object, Result, Unit};
#[cfg(feature = "llvm")]
use orc_layers::Module;
use orc_link::MemberLoader;

use crate::linking::Linkers;

#[derive(Clone)]
pub(crate) struct Stack {
    #[cfg(feature = "llvm")]
    pub(crate) modules: crate::modes::ModuleLayers,
    pub(crate) linkers: Linkers,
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
    pub(crate) fn unit(&self, source: Source) -> Result<(Interface, Box<dyn Unit>)> {
        match source {
            Source::Object(object) => Arc::clone(&self.linkers.chosen).unit(object),
            #[cfg(feature = "llvm")]
            Source::Module(module) => self.modules.unit(module),
        }
    }

    /// The same, with what the unit will look up. Of a module, weak references are left out.
    pub(crate) fn unit_with_imports(
        &self,
        source: Source,
    ) -> Result<(Interface, Box<dyn Unit>, Lookup)> {
        match source {
            Source::Object(object) => Arc::clone(&self.linkers.chosen).unit_with_imports(object),
            #[cfg(feature = "llvm")]
            Source::Module(module) => {
                let imports = self.modules.imports(&module)?;
                let (interface, unit) = self.modules.unit(module)?;
                Ok((interface, unit, imports))
            }
        }
    }
}

impl MemberLoader for Stack {
    fn load(&self, member: Object) -> Result<(Interface, Box<dyn Unit>)> {
        self.unit(Source::of_member(member)?)
    }
}
