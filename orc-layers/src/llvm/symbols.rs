//! Finding, renaming, hiding and dropping the globals of a module.
//!
//! What renames or erases takes the whole module, so that no view of it can be in use.

use llvm_sys::LLVMLinkage::*;
use llvm_sys::LLVMVisibility::LLVMDefaultVisibility;
use llvm_sys::comdat::LLVMSetComdat;
use llvm_sys::core::*;
use llvm_sys::error::LLVMCantFail;
use llvm_sys::transforms::pass_builder::*;
use orc_core::Name;

use super::{Function, Global, Ir, Kind, OwnedModule, shim};
use crate::Error;

impl<'a> Ir<'a> {
    pub(crate) fn find(self, name: &[u8]) -> Option<Global<'a>> {
        // SAFETY: the module is ours to use, and the result is null or one of its globals.
        unsafe { Global::of(shim::orc_find_global(self.raw(), name.into())) }
    }

    /// The function called `name`, which is not an alias.
    pub(crate) fn find_function(self, name: &Name) -> Option<Function<'a>> {
        self.find(name.as_bytes()).filter(|it| it.kind() == Kind::Function)?.as_function()
    }

    /// Metadata that mentions one of them is left with a null in its place.
    pub(super) fn drop_unused_declarations(self) {
        // SAFETY: a declaration is erased only if nothing uses it.
        unsafe {
            let declared = self.globals().filter(|it| LLVMIsDeclaration(it.raw()) != 0);
            for global in declared.collect::<Vec<_>>() {
                shim::orc_drop_dead_constants(global.raw());
                if !global.is_used() {
                    global.erase();
                }
            }
        }
    }
}

impl Global<'_> {
    /// # Safety
    ///
    /// This is a declaration that nothing uses, and no view of it is used again.
    unsafe fn erase(self) {
        // SAFETY: a declaration is a function or a variable.
        unsafe {
            match self.kind() {
                Kind::Function => LLVMDeleteFunction(self.raw()),
                _ => LLVMDeleteGlobal(self.raw()),
            }
        }
    }

    fn is_resolved_by(self, other: Self) -> bool {
        // SAFETY: both are globals.
        unsafe {
            LLVMIsDeclaration(self.raw()) != 0 && LLVMTypeOf(self.raw()) == LLVMTypeOf(other.raw())
        }
    }

    /// Takes a definition out of its group, and makes it visible to all or to none.
    pub(crate) fn set_exported(self, is_exported: bool) {
        // SAFETY: this is a global, and only an object is asked about its group.
        unsafe {
            if matches!(self.kind(), Kind::Function | Kind::Variable) {
                LLVMSetComdat(self.raw(), std::ptr::null_mut());
            }
            LLVMSetVisibility(self.raw(), LLVMDefaultVisibility);
        }
        if is_exported {
            self.set_linkage(LLVMExternalLinkage);
        } else if !self.is_local() {
            self.set_linkage(LLVMInternalLinkage);
        }
    }
}

impl OwnedModule {
    /// Gives each definition of `names` its new name, and tells the first that cannot have it.
    ///
    /// Of two that want one name, a local one gets a number after it, and a declaration goes.
    pub(crate) fn rename(&mut self, names: &[(Name, Name)]) -> Result<Option<Name>, Error> {
        self.enter(|ir| {
            // SAFETY: it is a global, and no name is borrowed meanwhile.
            let set_name = |global: Global<'_>, name: &[u8]| unsafe {
                LLVMSetValueName2(global.raw(), name.as_ptr().cast(), name.len());
            };
            let found = names.iter().filter(|(old, new)| old != new);
            let found = found.filter_map(|(old, new)| {
                Some((ir.find(old.as_bytes()).filter(|it| it.is_emitted())?, new))
            });
            let mut seen = foldhash::HashSet::default();
            let found: Vec<_> = found.filter(|it| seen.insert(it.0.raw())).collect();
            found.iter().for_each(|&(global, _)| set_name(global, b""));
            for (global, name) in found {
                match ir.find(name.as_bytes()).filter(|_| !global.is_local()) {
                    // SAFETY: the two have one type, and the declaration is then unused.
                    Some(holder) if holder.is_resolved_by(global) => unsafe {
                        LLVMReplaceAllUsesWith(holder.raw(), global.raw());
                        holder.erase();
                        set_name(global, name.as_bytes());
                    },
                    Some(holder) if !holder.is_local() => return Ok(Some(name.clone())),
                    Some(holder) => {
                        set_name(holder, b"");
                        [global, holder].into_iter().for_each(|it| set_name(it, name.as_bytes()));
                    }
                    None => set_name(global, name.as_bytes()),
                }
            }
            Ok(None)
        })
    }

    /// Turns every `available_externally` function of `names` back into a declaration.
    pub(crate) fn drop_templates(&mut self, names: &[Name]) -> Result<(), Error> {
        self.enter(|ir| {
            for global in names.iter().filter_map(|name| ir.find(name.as_bytes())) {
                if global.kind() == Kind::Function
                    && global.linkage() == LLVMAvailableExternallyLinkage
                {
                    // SAFETY: it is a function.
                    unsafe { shim::orc_delete_body(global.raw()) };
                }
            }
            Ok(())
        })
    }

    /// Verifies the module, and erases all that no exported global can reach.
    pub(crate) fn drop_unreachable(&mut self) -> Result<(), Error> {
        self.enter(|ir| {
            ir.verify()?;
            // SAFETY: the module is valid, and this pass exists and needs no target.
            unsafe {
                let options = LLVMCreatePassBuilderOptions();
                let no_target = std::ptr::null_mut();
                LLVMCantFail(LLVMRunPasses(ir.raw(), c"globaldce".as_ptr(), no_target, options));
                LLVMDisposePassBuilderOptions(options);
            }
            Ok(())
        })
    }
}
