//! Cloning a function, and fixing its arguments.

use std::sync::LazyLock;

use llvm_sys::LLVMLinkage::{LLVMExternalLinkage, LLVMPrivateLinkage};
use llvm_sys::LLVMTypeKind::*;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMTypeRef, LLVMValueRef};
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMAttributeReturnIndex};
use orc_core::Name;

use super::ir::list;
use super::{Attribute, Function, Global, Ir, shim};
use crate::extract::Constant;

/// What an optimiser learns of a function from its body, and a change to the body can make untrue.
pub(super) static INFERRED: LazyLock<Vec<Attribute>> = LazyLock::new(|| {
    let names = "memory nofree nosync nounwind norecurse noreturn nocallback willreturn \
        speculatable captures readnone readonly writeonly writable initializes returned \
        range nofpclass nonnull noalias noundef dereferenceable dereferenceable_or_null";
    names.split(' ').map(Attribute::named).collect()
});

/// Of those, the ones that on a parameter are the caller's promise, whatever the body does.
static PROMISED: LazyLock<[Attribute; 7]> = LazyLock::new(|| {
    [
        "range",
        "nofpclass",
        "nonnull",
        "noalias",
        "noundef",
        "dereferenceable",
        "dereferenceable_or_null",
    ]
    .map(Attribute::named)
});

impl<'a> Function<'a> {
    fn module(self) -> Ir<'a> {
        // SAFETY: a function is in a module of its context.
        unsafe { Ir::new(LLVMGetGlobalParent(self.raw())) }
    }

    /// Whether any constant holds the address of one of its blocks.
    pub(crate) fn has_labels(self) -> bool {
        // SAFETY: every block is a value, and every use has a user.
        unsafe {
            list(LLVMGetFirstBasicBlock(self.raw()), LLVMGetNextBasicBlock)
                .flat_map(|it| list(LLVMGetFirstUse(LLVMBasicBlockAsValue(it)), LLVMGetNextUse))
                .any(|it| !LLVMIsABlockAddress(LLVMGetUser(it)).is_null())
        }
    }

    /// Adds an exported copy of a function that has a body, under `name` if that is free.
    pub(crate) fn duplicate(self, name: &Name) {
        let name = name.as_bytes();
        // SAFETY: the copy is a new function of the module, whose name nothing has borrowed.
        unsafe {
            let copy = shim::orc_clone_function(self.raw());
            LLVMSetValueName2(copy, name.as_ptr().cast(), name.len());
            Global::of(copy).inspect(|copy| copy.set_exported(true));
        }
    }

    pub(crate) fn forget_inferences(self) {
        // SAFETY: this is a function, and its attributes are changed in range.
        unsafe {
            let parameters = 1..=LLVMCountParams(self.raw());
            for kind in INFERRED.iter() {
                for at in [LLVMAttributeFunctionIndex, LLVMAttributeReturnIndex] {
                    LLVMRemoveEnumAttributeAtIndex(self.raw(), at, kind.0);
                }
                for at in parameters.clone().filter(|_| PROMISED.iter().all(|it| it.0 != kind.0)) {
                    LLVMRemoveEnumAttributeAtIndex(self.raw(), at, kind.0);
                }
            }
        }
    }

    /// Has a function that has a body use `value` in place of a parameter that it has.
    ///
    /// If the value does not suit, changes nothing and tells the parameter's type.
    pub(crate) fn fix_argument(self, index: u32, value: &Constant) -> Result<(), String> {
        // SAFETY: the parameter exists, and is replaced by a value of its type.
        unsafe {
            assert!(self.has_body() && index < LLVMCountParams(self.raw()));
            let parameter = LLVMGetParam(self.raw(), index);
            let wanted = LLVMTypeOf(parameter);
            let made = (!self.is_indirect(index)).then(|| self.make(value, wanted)).flatten();
            let Some(made) = made else {
                let text = shim::take_message(LLVMPrintTypeToString(wanted)).unwrap_or_default();
                return Err(if self.is_indirect(index) { "memory".into() } else { text });
            };
            LLVMReplaceAllUsesWith(parameter, made);
            // Callers may now pass anything.
            for kind in PROMISED.iter().chain([&Attribute::named("align")]) {
                LLVMRemoveEnumAttributeAtIndex(self.raw(), index + 1, kind.0);
            }
        }
        self.forget_inferences();
        Ok(())
    }

    /// # Safety
    ///
    /// `wanted` is a type of this function's context, and the function has a body.
    unsafe fn make(self, value: &Constant, wanted: LLVMTypeRef) -> Option<LLVMValueRef> {
        // SAFETY: each constant is made only for its own kind of type.
        unsafe {
            let long = LLVMInt64TypeInContext(self.context());
            Some(match (value, LLVMGetTypeKind(wanted)) {
                (&Constant::Integer(number), LLVMIntegerTypeKind) => {
                    let bits = LLVMGetIntTypeWidth(wanted);
                    let fits_unsigned = number.checked_shr(bits).is_none_or(|rest| rest == 0);
                    if !fits_unsigned && number >> (bits - 1) != -1 {
                        return None;
                    }
                    let word = |at: u32| (number >> (at * 64).min(127)) as u64;
                    let words: Vec<_> = (0..bits.div_ceil(64)).map(word).collect();
                    LLVMConstIntOfArbitraryPrecision(wanted, words.len() as u32, words.as_ptr())
                }
                (
                    &Constant::Float(number),
                    LLVMHalfTypeKind | LLVMBFloatTypeKind | LLVMFloatTypeKind | LLVMDoubleTypeKind
                    | LLVMX86_FP80TypeKind | LLVMFP128TypeKind,
                ) => LLVMConstReal(wanted, number),
                (&Constant::Address(address), LLVMPointerTypeKind) => {
                    LLVMConstIntToPtr(LLVMConstInt(long, address, 0), wanted)
                }
                (Constant::Global(name), LLVMPointerTypeKind) => {
                    LLVMConstPointerCast(self.module().find(name.as_bytes())?.raw(), wanted)
                }
                (Constant::Bound(symbol), LLVMPointerTypeKind) => self.load_address(symbol, wanted),
                _ => return None,
            })
        }
    }

    /// LLVM takes two symbols for two objects, which neither overlap nor compare equal. Pointers
    /// may do both, so the address comes from a slot that the optimiser cannot see into.
    ///
    /// # Safety
    ///
    /// `pointer` is a pointer type of this function's context, and the function has a body.
    unsafe fn load_address(self, symbol: &Name, pointer: LLVMTypeRef) -> LLVMValueRef {
        let (module, name, unnamed) = (self.module(), symbol.as_bytes(), c"".as_ptr());
        // SAFETY: all is made in the function's module, and no instruction precedes the load.
        unsafe {
            let target = module.find(name).map(Global::raw).unwrap_or_else(|| {
                let target =
                    LLVMAddGlobal(module.raw(), LLVMInt8TypeInContext(self.context()), unnamed);
                LLVMSetLinkage(target, LLVMExternalLinkage);
                LLVMSetValueName2(target, name.as_ptr().cast(), name.len());
                target
            });
            let slot = LLVMAddGlobal(module.raw(), pointer, c"orc.slot".as_ptr());
            LLVMSetInitializer(slot, LLVMConstPointerCast(target, pointer));
            LLVMSetLinkage(slot, LLVMPrivateLinkage);
            LLVMSetGlobalConstant(slot, 1);
            LLVMSetExternallyInitialized(slot, 1);
            let builder = LLVMCreateBuilderInContext(self.context());
            let entry = LLVMGetEntryBasicBlock(self.raw());
            LLVMPositionBuilderBeforeInstrAndDbgRecords(builder, LLVMGetFirstInstruction(entry));
            let address = LLVMBuildLoad2(builder, pointer, slot, unnamed);
            LLVMDisposeBuilder(builder);
            address
        }
    }
}
