//! What ties a function to the CPU that it was made for.

use std::sync::LazyLock;

use foldhash::HashSet;
use llvm_sys::LLVMOpcode::*;
use llvm_sys::LLVMTypeKind::*;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMTypeRef, LLVMValueRef};
use llvm_sys::target::{LLVMGetModuleDataLayout, LLVMSizeOfTypeInBits};

use super::ir::list;
use super::{Attribute, Function, shim};

/// Every CPU of the architectures that we link for has vector registers of this many bits.
const COMMON_WIDTH: u64 = 128;

/// How a function depends on its CPU's features, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tie {
    None,
    /// It has assembly, or an intrinsic of one architecture, and so can lose no feature.
    Instructions,
    /// It passes a vector in registers that its features choose, and so can gain none either.
    Convention,
}

impl Function<'_> {
    /// Counts the `alwaysinline` functions that it calls, which LLVM inlines whatever their features.
    pub(crate) fn tie(self) -> Tie {
        static ALWAYS_INLINE: LazyLock<Attribute> =
            LazyLock::new(|| Attribute::named("alwaysinline"));
        let (mut tie, mut types) = (Tie::None, Vec::new());
        let (mut bodies, mut seen) = (vec![self.raw()], HashSet::from_iter([self.raw()]));
        // SAFETY: nothing changes during the walk, and each value is cast before it is read.
        unsafe {
            types.push(LLVMGlobalGetValueType(self.raw()));
            while let Some(body) = bodies.pop() {
                for call in calls_in(body) {
                    let callee = LLVMGetCalledValue(call);
                    let is_function = !LLVMIsAFunction(callee).is_null();
                    if !LLVMIsAInlineAsm(callee).is_null() {
                        tie = Tie::Instructions;
                    } else if is_function && LLVMGetIntrinsicID(callee) != 0 {
                        if shim::orc_is_target_intrinsic(callee) {
                            tie = Tie::Instructions;
                        }
                    } else if is_function && Function::new(callee).has(*ALWAYS_INLINE) {
                        types.push(LLVMGetCalledFunctionType(call));
                        bodies.extend(seen.insert(callee).then_some(callee));
                    } else {
                        let arguments = 0..LLVMGetNumArgOperands(call);
                        types.extend(arguments.map(|at| LLVMTypeOf(LLVMGetOperand(call, at))));
                        types.push(LLVMTypeOf(call));
                    }
                }
            }
            if self.has_uncommon_vector(types) { Tie::Convention } else { tie }
        }
    }

    /// Whether any of `types` is or contains a wide vector, a scalable one or a mask.
    ///
    /// # Safety
    ///
    /// They are of this function's context.
    unsafe fn has_uncommon_vector(self, mut types: Vec<LLVMTypeRef>) -> bool {
        let mut seen = HashSet::default();
        // SAFETY: each type is asked only what its kind has, and a fixed vector has a size.
        unsafe {
            let layout = LLVMGetModuleDataLayout(LLVMGetGlobalParent(self.raw()));
            let bits = |of| LLVMSizeOfTypeInBits(layout, of);
            while let Some(next) = types.pop() {
                match LLVMGetTypeKind(next) {
                    LLVMScalableVectorTypeKind => return true,
                    LLVMVectorTypeKind
                        if bits(next) > COMMON_WIDTH || bits(LLVMGetElementType(next)) == 1 =>
                    {
                        return true;
                    }
                    LLVMStructTypeKind | LLVMArrayTypeKind | LLVMFunctionTypeKind
                        if seen.insert(next) =>
                    {
                        let start = types.len();
                        let count = LLVMGetNumContainedTypes(next) as usize;
                        types.resize(start + count, std::ptr::null_mut());
                        LLVMGetSubtypes(next, types[start..].as_mut_ptr());
                    }
                    _ => {}
                }
            }
        }
        false
    }
}

impl<'a> Function<'a> {
    /// The text of each statement of inline assembly.
    pub(crate) fn assembly(self) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: nothing changes during the walk. Only assembly is asked for its text, which lives
        // as long as the context.
        unsafe {
            calls_in(self.raw())
                .map(|call| LLVMGetCalledValue(call))
                .filter(|&callee| !LLVMIsAInlineAsm(callee).is_null())
                .map(|callee| shim::borrow(|length| LLVMGetInlineAsmAsmString(callee, length)))
        }
    }
}

/// # Safety
///
/// `function` is a function whose context this thread holds, and that stays as it is meanwhile.
unsafe fn calls_in(function: LLVMValueRef) -> impl Iterator<Item = LLVMValueRef> {
    // SAFETY: as the caller promises.
    unsafe {
        list(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock)
            .flat_map(|block| list(LLVMGetFirstInstruction(block), LLVMGetNextInstruction))
            .filter(|&it| {
                matches!(LLVMGetInstructionOpcode(it), LLVMCall | LLVMCallBr | LLVMInvoke)
            })
    }
}
