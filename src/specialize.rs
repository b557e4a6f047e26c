//! Running specialisations of a library.

use orc_cod::{Finalized, Profile, Specializer};
use orc_core::{Error, Name, Result, Symbol};

use crate::{Function, FunctionError, FunctionPointer, Jit};

/// The code of a specialisation, which is freed with the last clone of this and of its handles.
#[derive(Clone, Debug)]
pub struct Specialized {
    code: orc_cod::Specialized,
    is_remote: bool,
}

impl Jit {
    /// Optimises a specialisation as a whole and compiles it now, whatever the mode.
    ///
    /// Its references bind as those of any added code do, and its own names are seen by nothing
    /// else. If the code of an equal one is still alive and would bind alike, that is used again.
    ///
    /// # Safety
    ///
    /// See [`Jit`](Self#safety-of-adding-code). Fixed pointers must be valid whenever the code uses
    /// them.
    pub unsafe fn add_specialization(&self, unit: Finalized) -> Result<Specialized> {
        let make = || Specializer::new(self.stack.modules.top.clone(), self.main.clone());
        // SAFETY: the caller's promise.
        let code = unsafe { self.specializer.get_or_init(make).compile(self.session(), unit)? };
        Ok(Specialized { code, is_remote: self.executor.remote_triple().is_some() })
    }
}

impl Specialized {
    /// A handle to a function that was registered.
    ///
    /// # Safety
    ///
    /// As for [`Jit::function`], whose errors it has too.
    pub unsafe fn function<F: FunctionPointer>(
        &self,
        name: impl Into<Name>,
    ) -> Result<Function<F>> {
        let name = name.into();
        let symbol = self.symbol(&name)?.clone();
        if self.is_remote {
            return Err(Error::failed(name, FunctionError::OtherProcess));
        }
        // SAFETY: the caller's promise, and the function is in this process.
        unsafe { Function::new(symbol) }.map_err(|cause| Error::failed(name, cause))
    }

    /// The symbol of a function that was registered.
    pub fn symbol(&self, name: impl Into<Name>) -> Result<&Symbol> {
        self.code.symbol(name)
    }

    /// What this request cost.
    pub fn profile(&self) -> Profile {
        self.code.profile()
    }
}
