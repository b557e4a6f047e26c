//! Moving all of one module into another, whatever their contexts.

mod clash;

use std::ptr;

use llvm_sys::LLVMLinkage::*;
use llvm_sys::core::*;

use self::clash::check_agreement;
use super::owned::check;
use super::{Global, Ir, OwnedModule, Platform, shim};
use crate::Error;
use crate::error::excerpt;
use crate::extract::EditError;

/// Adds modules to one, each in time proportional to its own size.
pub(crate) struct Mover<'a> {
    into: &'a OwnedModule,
    raw: *mut shim::Mover,
}

impl<'a> Mover<'a> {
    /// The borrow is exclusive because the mover remembers the module's types and metadata.
    pub(crate) fn new(into: &'a mut OwnedModule) -> Result<Self, Error> {
        // SAFETY: the module is locked, and outlives the mover.
        let raw = into.enter(|ir| Ok(unsafe { shim::orc_create_mover(ir.raw()) }))?;
        Ok(Self { into, raw })
    }

    /// Adds a copy of `from`, which is valid, and first drops the declarations that it does not use.
    pub(crate) fn add(&self, from: OwnedModule) -> Result<Result<(), EditError>, Error> {
        // A context of the user's is always locked before one of ours.
        from.consume(|from| {
            self.into.enter(|into| {
                from.drop_unused_declarations();
                check_target(from, into)?;
                let mut copy = ptr::null_mut();
                // SAFETY: both contexts are locked, and the copy is disposed of or given away once.
                unsafe {
                    let context = LLVMGetModuleContext(into.raw());
                    check(shim::orc_transplant(from.raw(), context, &mut copy))?;
                    if let Err(error) = check_agreement(Ir::new(copy), into) {
                        LLVMDisposeModule(copy);
                        return Ok(Err(error));
                    }
                    // The first module that names a target gives its header to the whole.
                    if into.triple().is_empty() {
                        shim::orc_copy_header(from.raw(), into.raw());
                    }
                    let values = choose(Ir::new(copy), into);
                    let values: Vec<_> = values.into_iter().map(Global::raw).collect();
                    let failure = shim::orc_move(self.raw, copy, values.as_ptr(), values.len());
                    let failure = shim::take_message(failure).map(|message| excerpt(&message));
                    Ok(failure.map_or(Ok(()), |message| Err(EditError::Incompatible { message })))
                }
            })
        })
    }
}

impl Drop for Mover<'_> {
    fn drop(&mut self) {
        // SAFETY: this is its only owner. In an abandoned context it leaks.
        let _ = self.into.context().enter(|_| unsafe {
            shim::orc_dispose_mover(self.raw);
            Ok(())
        });
    }
}

fn check_target(from: Ir<'_>, into: Ir<'_>) -> Result<(), Error> {
    let (module, target) = (from.triple(), into.triple());
    if !target.is_empty() && !module.is_empty() && Platform::of(&module) != Platform::of(&target) {
        return Err(Error::WrongTarget { module, target });
    }
    Ok(())
}

/// The definitions of `from` that do not give way to those of `into`.
fn choose<'a>(from: Ir<'a>, into: Ir<'_>) -> Vec<Global<'a>> {
    let mut chosen = Vec::new();
    for global in from.globals() {
        let rival = into.find(global.name()).filter(|it| !it.is_local() && !global.is_local());
        let rival = rival.filter(|_| global.linkage() != LLVMAppendingLinkage);
        let has_contents =
            global.is_emitted() || global.linkage() == LLVMAvailableExternallyLinkage;
        match rival {
            Some(rival) if !has_contents => {
                let is_needed = global.linkage() != LLVMExternalWeakLinkage;
                if is_needed && rival.linkage() == LLVMExternalWeakLinkage {
                    rival.set_linkage(LLVMExternalLinkage);
                }
            }
            Some(rival) if rival.is_emitted() => {
                chosen.extend((global.strength() > rival.strength()).then_some(global));
            }
            _ => chosen.extend(has_contents.then_some(global)),
        }
    }
    chosen
}
