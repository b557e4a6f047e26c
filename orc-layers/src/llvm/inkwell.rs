//! Modules that were built with inkwell.

use std::mem::ManuallyDrop;

use inkwell::context::Context as InkwellContext;
use inkwell::module::Module as InkwellModule;
use llvm_sys::core::{LLVMCloneModule, LLVMDisposeModule};
use orc_core::{BoxError, Name, Result};

use super::ir::Validity;
use super::{Context, Ir, enter};
use crate::{Error, Module};

impl Module {
    /// Copies an inkwell module, which its owner can go on using. Errors call it by its name.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if it does not verify.
    pub fn from_inkwell(module: &InkwellModule<'_>) -> Result<Self> {
        let name = Name::new(module.get_name().to_bytes());
        let bitcode = enter(|| to_bitcode(module)).flatten();
        Self::from_bytes(&name, bitcode.map_err(|error| error.blame(&name))?)
    }

    /// Takes over the module that `build` makes with inkwell in `context`, with no copy.
    ///
    /// ```
    /// use orc_layers::{Context, Module};
    ///
    /// let module = Module::build_with_inkwell(&Context::new(), |context| {
    ///     let (module, builder) = (context.create_module("answer"), context.create_builder());
    ///     let int = context.i32_type();
    ///     let function = module.add_function("answer", int.fn_type(&[], false), None);
    ///     builder.position_at_end(context.append_basic_block(function, ""));
    ///     builder.build_return(Some(&int.const_int(42, false)))?;
    ///     Ok(module)
    /// })?;
    /// assert_eq!(module.interface()?.symbols().len(), 1);
    /// # Ok::<(), orc_core::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// That of `build`, [`Error::ForeignContext`], or those of [`Context::with_raw`].
    pub fn build_with_inkwell(
        context: &Context,
        build: impl for<'c> FnOnce(&'c InkwellContext) -> Result<InkwellModule<'c>, BoxError>,
    ) -> Result<Self> {
        let built = context.with_raw(|raw| -> Result<Self, BoxError> {
            // SAFETY: the context is locked, and is only lent: nothing of it can outlive `build`.
            let lent = ManuallyDrop::new(unsafe { InkwellContext::new(raw) });
            let module = build(&lent)?;
            if module.get_context().raw() != raw {
                return Err(Error::ForeignContext.into());
            }
            // SAFETY: the module is in the context, and inkwell will not dispose of it.
            Ok(unsafe { Self::from_raw(context, ManuallyDrop::new(module).as_mut_ptr()) })
        })?;
        built.map_err(|cause| orc_core::Error::failed("<module>", cause))
    }
}

/// Leaves `module` as it is: its owner may have handles to the debug information that is dropped.
fn to_bitcode(module: &InkwellModule<'_>) -> Result<Vec<u8>, Error> {
    // SAFETY: no other thread can reach the context of a module that this one has borrowed. Only
    // one whose code is valid is cloned, and the clone is ours to dispose of.
    unsafe {
        let original = Ir::new(module.as_mut_ptr());
        if original.verify_untouched()? == Validity::Whole {
            return Ok(original.to_bitcode());
        }
        let copy = Ir::new(LLVMCloneModule(original.raw()));
        let bitcode = copy.verify().map(|()| copy.to_bitcode());
        LLVMDisposeModule(copy.raw());
        bitcode
    }
}
