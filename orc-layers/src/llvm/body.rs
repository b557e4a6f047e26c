//! Which constructs a function uses.

use foldhash::{HashSet, HashSetExt};
use llvm_sys::LLVMOpcode::*;
use llvm_sys::LLVMTypeKind::*;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMValueRef;

use super::ir::list;
use super::{Function, shim};

bitflags::bitflags! {
    /// Kinds of IR that only some of the code generator's passes are for.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Constructs: u16 {
        const BRANCHES = 1;
        /// A branch to an earlier block, which every loop has.
        const LOOPS = 1 << 1;
        const ATOMICS = 1 << 2;
        const EXCEPTIONS = 1 << 3;
        const INTRINSICS = 1 << 4;
        const MEMORY_COMPARISONS = 1 << 5;
        /// Values other than pointers and integers of up to 64 bits.
        const OTHER_TYPES = 1 << 6;
        /// Anything else that may want a pass of its own.
        const SPECIAL = 1 << 7;
        /// Something for which LLVM keeps state that it does not reset between modules: assembly's
        /// macros and modes, references to debug metadata, probes, and garbage collectors' tables.
        const STATEFUL = 1 << 8;
    }
}

impl Function<'_> {
    pub(crate) fn constructs(self) -> Constructs {
        let function = self.raw();
        let mut found = Constructs::empty();
        // SAFETY: the function does not change during the walk.
        unsafe {
            let name = shim::borrow(|length| LLVMGetValueName2(function, length));
            found.set(Constructs::INTRINSICS, name.starts_with(b"llvm."));
            found.set(Constructs::MEMORY_COMPARISONS, matches!(name, b"memcmp" | b"bcmp"));
            found.set(Constructs::EXCEPTIONS, LLVMHasPersonalityFn(function) != 0);
            found.set(Constructs::STATEFUL, !LLVMGetGC(function).is_null());
            let branches = LLVMGetFirstBasicBlock(function) != LLVMGetLastBasicBlock(function);
            found.set(Constructs::BRANCHES, branches);
            if branches && jumps_back(function) {
                found |= Constructs::LOOPS;
            }
            if self.has_body() {
                found.extend(
                    list(LLVMGetFirstParam(function), LLVMGetNextParam).map(|p| of_value(p)),
                );
            }
            for block in list(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock) {
                let instructions = list(LLVMGetFirstInstruction(block), LLVMGetNextInstruction);
                found.extend(instructions.map(|instruction| of_instruction(instruction)));
            }
        }
        found
    }
}

/// # Safety
///
/// `function` is a valid function whose context this thread holds.
unsafe fn jumps_back(function: LLVMValueRef) -> bool {
    let mut seen = HashSet::new();
    // SAFETY: every block of a valid function has a terminator.
    unsafe {
        list(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock).any(|block| {
            seen.insert(block);
            let exit = LLVMGetBasicBlockTerminator(block);
            (0..LLVMGetNumSuccessors(exit))
                .any(|index| seen.contains(&LLVMGetSuccessor(exit, index)))
        })
    }
}

/// # Safety
///
/// `instruction` is a valid instruction whose context this thread holds.
unsafe fn of_instruction(instruction: LLVMValueRef) -> Constructs {
    // SAFETY: only calls are asked for their callee, and operands are in range.
    unsafe {
        let mut found = of_value(instruction);
        let operands = 0..LLVMGetNumOperands(instruction).unsigned_abs();
        found.extend(operands.map(|index| of_value(LLVMGetOperand(instruction, index))));
        found.set(Constructs::ATOMICS, LLVMIsAtomic(instruction) != 0);
        if matches!(LLVMGetInstructionOpcode(instruction), LLVMCall | LLVMCallBr | LLVMInvoke) {
            let assembly = !LLVMIsAInlineAsm(LLVMGetCalledValue(instruction)).is_null();
            found.set(Constructs::STATEFUL, assembly);
            found.set(Constructs::SPECIAL, LLVMGetNumOperandBundles(instruction) > 0);
        }
        found
    }
}

/// # Safety
///
/// `value` is a value whose context this thread holds.
unsafe fn of_value(value: LLVMValueRef) -> Constructs {
    // SAFETY: only an integer is asked its width.
    unsafe {
        let value_type = LLVMTypeOf(value);
        let plain = match LLVMGetTypeKind(value_type) {
            LLVMVoidTypeKind | LLVMLabelTypeKind | LLVMPointerTypeKind => true,
            LLVMIntegerTypeKind => LLVMGetIntTypeWidth(value_type) <= 64,
            _ => false,
        };
        // A constant expression can hide values of any type.
        let plain = plain && LLVMIsAConstantExpr(value).is_null();
        if plain { Constructs::empty() } else { Constructs::OTHER_TYPES }
    }
}
