//! Putting byte arrays in the place of the poison that stood for them while a module was opened.
//!
//! Poison has no list of its uses. But until metadata or a body is read, only globals can lead to
//! it, through arrays and structures, and the reader's table of values, which has handles.

use foldhash::HashMap;
use llvm_sys::LLVMTypeKind::{LLVMArrayTypeKind, LLVMStructTypeKind};
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMTypeRef, LLVMValueRef};

use super::{Ir, shim};

/// Its methods must all be given the same module.
#[derive(Default)]
pub(super) struct Filling {
    /// Whether each type that has been met is that of one of the arrays, or has such a part.
    is_affected: HashMap<LLVMTypeRef, bool>,
    filled: HashMap<LLVMValueRef, LLVMValueRef>,
    /// The constants that give way, each after its parts.
    superseded: Vec<LLVMValueRef>,
}

impl Filling {
    /// Makes `bytes` the meaning of the poison of their type.
    pub(super) fn add(&mut self, ir: Ir<'_>, bytes: &[u8]) {
        // SAFETY: the context is locked, and LLVM copies the bytes.
        unsafe {
            let array = LLVMConstStringInContext2(
                LLVMGetModuleContext(ir.raw()),
                bytes.as_ptr().cast(),
                bytes.len(),
                1,
            );
            let poison = LLVMGetPoison(LLVMTypeOf(array));
            self.is_affected.insert(LLVMTypeOf(array), true);
            self.filled.insert(poison, array);
            self.superseded.push(poison);
        }
    }

    pub(super) fn finish(mut self, ir: Ir<'_>) {
        // SAFETY: the module is locked. A global's operands are constants, and each gives way to one
        // of its own type. None is looked at after it has been superseded.
        unsafe {
            for global in ir.globals().map(|global| global.raw()) {
                for index in 0..LLVMGetNumOperands(global).unsigned_abs() {
                    let old = LLVMGetOperand(global, index);
                    if !old.is_null() && self.affects(LLVMTypeOf(old)) {
                        LLVMSetOperand(global, index, self.fill(old));
                    }
                }
            }
            for old in self.superseded.iter().rev() {
                shim::orc_supersede_constant(*old, self.filled[old]);
            }
        }
    }

    /// # Safety
    ///
    /// `raw` is a type of the module, which is locked.
    unsafe fn affects(&mut self, raw: LLVMTypeRef) -> bool {
        if let Some(&known) = self.is_affected.get(&raw) {
            return known;
        }
        // SAFETY: each kind of type is asked for the parts that it has.
        let is_affected = unsafe {
            match LLVMGetTypeKind(raw) {
                LLVMArrayTypeKind => self.affects(LLVMGetElementType(raw)),
                LLVMStructTypeKind => (0..LLVMCountStructElementTypes(raw))
                    .any(|index| self.affects(LLVMStructGetTypeAtIndex(raw, index))),
                _ => false,
            }
        };
        self.is_affected.insert(raw, is_affected);
        is_affected
    }

    /// # Safety
    ///
    /// `old` is a constant of the module, which is locked.
    unsafe fn fill(&mut self, old: LLVMValueRef) -> LLVMValueRef {
        if let Some(&new) = self.filled.get(&old) {
            return new;
        }
        // SAFETY: an affected type is an array or a structure, and parts keep their types.
        let new = unsafe {
            let raw = LLVMTypeOf(old);
            // An aggregate of nothing but poison has become poison itself.
            let has_parts = LLVMIsPoison(old) != 0
                || !LLVMIsAConstantArray(old).is_null()
                || !LLVMIsAConstantStruct(old).is_null();
            if !has_parts || !self.affects(raw) {
                return old;
            }
            let parts = (0..).map(|index| LLVMGetAggregateElement(old, index));
            let mut parts: Vec<_> =
                parts.take_while(|part| !part.is_null()).map(|part| self.fill(part)).collect();
            if LLVMGetTypeKind(raw) == LLVMArrayTypeKind {
                LLVMConstArray2(LLVMGetElementType(raw), parts.as_mut_ptr(), parts.len() as u64)
            } else {
                LLVMConstNamedStruct(raw, parts.as_mut_ptr(), parts.len() as u32)
            }
        };
        self.filled.insert(old, new);
        if new != old {
            self.superseded.push(old);
        }
        new
    }
}
