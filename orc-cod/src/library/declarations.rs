//! A library's functions and types in the user's own context, to build against.

use std::collections::BTreeMap;

use orc_core::{Error, Name, Result};
use orc_layers::extract::{GlobalId, Reader};
#[cfg(feature = "inkwell")]
use orc_layers::inkwell::{self, types::StructType, values::FunctionValue};
use orc_layers::llvm_sys::prelude::LLVMTypeRef;
use orc_layers::{Context, Module};

use super::{IrLibrary, IrLibraryError, ORIGIN, missing, once};

/// For each name, the modules that have such a structure, and its shape there.
pub(super) type Types = BTreeMap<Name, Vec<(usize, Option<u64>)>>;

impl IrLibrary {
    /// The names of its structure types, such as `struct.Row`, in alphabetical order.
    ///
    /// A compiler leaves out the types that its IR does not use.
    pub fn struct_types(&self) -> Result<impl Iterator<Item = &Name>> {
        Ok(self.types()?.keys())
    }

    /// One of its structure types, in `context`. Asking again gives the same type.
    ///
    /// # Errors
    ///
    /// [`IrLibraryError::NoType`] or [`IrLibraryError::AmbiguousType`].
    pub fn struct_type(&self, name: impl Into<Name>, context: &Context) -> Result<LLVMTypeRef> {
        self.with_type(name.into(), |reader, name| reader.structure_in(name, context))
    }

    /// Declares one of its functions in `module`, with its calling convention and attributes,
    /// unless it is there already.
    ///
    /// # Errors
    ///
    /// [`Error::Missing`], or an [`EditError`](crate::EditError) if it is not a function or
    /// `module` has something else of that name.
    pub fn declare(&self, function: impl Into<Name>, module: &mut Module) -> Result<()> {
        self.with_function(&function.into(), |reader, id| reader.declare_in(id, module))
    }

    /// [`struct_type`](Self::struct_type), in the context of an inkwell module.
    #[cfg(feature = "inkwell")]
    pub fn inkwell_struct_type<'c>(
        &self,
        name: impl Into<Name>,
        module: &inkwell::module::Module<'c>,
    ) -> Result<StructType<'c>> {
        self.with_type(name.into(), |reader, name| reader.structure_in_inkwell(name, module))
    }

    /// [`declare`](Self::declare), in an inkwell module.
    #[cfg(feature = "inkwell")]
    pub fn inkwell_function<'c>(
        &self,
        name: impl Into<Name>,
        module: &inkwell::module::Module<'c>,
    ) -> Result<FunctionValue<'c>> {
        self.with_function(&name.into(), |reader, id| reader.declare_in_inkwell(id, module))
    }

    pub(crate) fn with_function<R>(
        &self,
        name: &Name,
        work: impl FnOnce(&Reader, GlobalId) -> Result<R>,
    ) -> Result<R> {
        let place = self.find(name).ok_or_else(|| missing(name))?;
        work(self.members()[place.module].source.lease().reader()?, place.id)
    }

    fn with_type<R>(
        &self,
        name: Name,
        work: impl FnOnce(&Reader, &Name) -> Result<Option<R>>,
    ) -> Result<R> {
        let unknown = || Error::failed(ORIGIN, IrLibraryError::NoType { name: name.clone() });
        let all = self.types()?.get(&name).ok_or_else(unknown)?;
        let mut complete = all.iter().filter(|(_, shape)| shape.is_some());
        let (module, shape) = *complete.next().unwrap_or(&all[0]);
        if let Some(&(other, _)) = complete.find(|it| it.1 != shape) {
            let [first, second] =
                [module, other].map(|it| self.members()[it].source.name().clone());
            return Err(Error::failed(
                ORIGIN,
                IrLibraryError::AmbiguousType { name, first, second },
            ));
        }
        work(self.members()[module].source.lease().reader()?, &name)?.ok_or_else(unknown)
    }

    fn types(&self) -> Result<&Types> {
        once(&self.0.types, || {
            let mut types = Types::new();
            for (module, member) in self.members().iter().enumerate() {
                for structure in member.source.lease().reader()?.structures()? {
                    types.entry(structure.name).or_default().push((module, structure.shape));
                }
            }
            Ok(types)
        })
    }
}
