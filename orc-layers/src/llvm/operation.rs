//! A view of the blocks and instructions of a valid function.

use std::marker::PhantomData;

use llvm_sys::LLVMOpcode::*;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMBasicBlockRef, LLVMValueRef};
use llvm_sys::{
    LLVMAtomicOrdering, LLVMAtomicRMWBinOp, LLVMIntPredicate, LLVMOpcode, LLVMRealPredicate,
};

use super::ir::list;
use super::{Call, Function, Type, Value};

/// A block whose context this thread holds for `'a`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Block<'a>(LLVMBasicBlockRef, PhantomData<&'a ()>);

/// An instruction or a constant expression, whose context this thread holds for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Operation<'a>(LLVMValueRef, PhantomData<&'a ()>);

/// An operation's code, with what is not among its operands.
pub(crate) enum Action<'a> {
    Plain(LLVMOpcode),
    Compare(LLVMIntPredicate),
    CompareFloats(LLVMRealPredicate),
    /// `getelementptr`, from a pointer to this type.
    Address(Type<'a>),
    Allocate {
        element: Type<'a>,
        alignment: u64,
    },
    /// `load`, `store`, `cmpxchg` or `fence`, with an ordering.
    Atomic {
        opcode: LLVMOpcode,
        is_sequential: bool,
        alignment: u64,
    },
    Modify {
        operator: LLVMAtomicRMWBinOp,
        alignment: u64,
    },
    /// For each lane, which one of the operands' it is.
    Shuffle(Vec<Option<usize>>),
    ExtractMember(&'a [u32]),
    InsertMember(&'a [u32]),
    Call(Call<'a>),
}

impl<'a> Function<'a> {
    pub(crate) fn entry(self) -> Option<Block<'a>> {
        // SAFETY: this is a function.
        let first = unsafe { LLVMGetFirstBasicBlock(self.raw()) };
        (!first.is_null()).then_some(Block(first, PhantomData))
    }

    pub(crate) fn arguments(self) -> impl Iterator<Item = Value<'a>> {
        // SAFETY: this is a function, and its parameters stay.
        unsafe { list(LLVMGetFirstParam(self.raw()), LLVMGetNextParam).map(|raw| Value::new(raw)) }
    }

    /// Whether it has prefix or prologue data, or a garbage collector.
    pub(crate) fn has_extras(self) -> bool {
        let raw = self.raw();
        // SAFETY: this is a function.
        unsafe {
            LLVMHasPrefixData(raw) != 0
                || LLVMHasPrologueData(raw) != 0
                || !LLVMGetGC(raw).is_null()
        }
    }
}

impl<'a> Block<'a> {
    pub(crate) fn operations(self) -> impl Iterator<Item = Operation<'a>> {
        // SAFETY: views remove no instructions.
        unsafe {
            list(LLVMGetFirstInstruction(self.0), LLVMGetNextInstruction)
                .map(|raw| Operation::new(raw))
        }
    }

    /// In order: a branch's block for true is first, and so is a switch's default.
    pub(crate) fn successors(self) -> impl DoubleEndedIterator<Item = Self> + use<'a> {
        // SAFETY: every block of a valid function has a terminator.
        unsafe {
            let exit = LLVMGetBasicBlockTerminator(self.0);
            (0..LLVMGetNumSuccessors(exit))
                .map(move |index| Self(LLVMGetSuccessor(exit, index), PhantomData))
        }
    }
}

impl<'a> Operation<'a> {
    /// # Safety
    ///
    /// `raw` is an instruction or a constant expression, whose context this thread holds for `'a`.
    pub(super) unsafe fn new(raw: LLVMValueRef) -> Self {
        Self(raw, PhantomData)
    }

    pub(crate) fn value(self) -> Value<'a> {
        // SAFETY: it is a value.
        unsafe { Value::new(self.0) }
    }

    pub(crate) fn opcode(self) -> LLVMOpcode {
        // SAFETY: it is one or the other.
        unsafe {
            if LLVMIsAInstruction(self.0).is_null() {
                LLVMGetConstOpcode(self.0)
            } else {
                LLVMGetInstructionOpcode(self.0)
            }
        }
    }

    pub(crate) fn operand_count(self) -> u32 {
        // SAFETY: it has operands, if only none.
        unsafe { LLVMGetNumOperands(self.0) }.unsigned_abs()
    }

    pub(crate) fn operand(self, index: u32) -> Value<'a> {
        assert!(index < self.operand_count());
        // SAFETY: the index is in range.
        unsafe { Value::new(LLVMGetOperand(self.0, index)) }
    }

    /// The instruction after this one.
    pub(crate) fn next(self) -> Option<Self> {
        // SAFETY: only an instruction is asked.
        let next = unsafe {
            (!LLVMIsAInstruction(self.0).is_null()).then(|| LLVMGetNextInstruction(self.0))
        };
        next.filter(|next| !next.is_null()).map(|next| Self(next, PhantomData))
    }

    /// What a `phi` takes from each block.
    pub(crate) fn incoming(self) -> impl Iterator<Item = (Block<'a>, Value<'a>)> {
        // SAFETY: only a phi is asked, for entries that it has.
        unsafe {
            let count = if self.opcode() == LLVMPHI { LLVMCountIncoming(self.0) } else { 0 };
            (0..count).map(move |index| {
                let block = Block(LLVMGetIncomingBlock(self.0, index), PhantomData);
                (block, Value::new(LLVMGetIncomingValue(self.0, index)))
            })
        }
    }

    /// The values of a `switch`'s cases, in the order of its successors after the default.
    pub(crate) fn cases(self) -> impl Iterator<Item = Value<'a>> {
        // SAFETY: only a switch is asked, for cases that it has.
        unsafe {
            let count = if self.opcode() == LLVMSwitch { LLVMGetNumSuccessors(self.0) } else { 0 };
            (1..count).map(move |index| Value::new(LLVMGetSwitchCaseValue(self.0, index)))
        }
    }

    pub(crate) fn action(self) -> Action<'a> {
        use LLVMAtomicOrdering::LLVMAtomicOrderingSequentiallyConsistent as Sequential;
        let raw = self.0;
        // SAFETY: each question is put only to the kind of operation that it is for. Of these,
        // `getelementptr` and `shufflevector` can be constants, and only the first may then be asked.
        unsafe {
            let alignment = || LLVMGetAlignment(raw).into();
            let path =
                || std::slice::from_raw_parts(LLVMGetIndices(raw), LLVMGetNumIndices(raw) as usize);
            match self.opcode() {
                LLVMICmp => Action::Compare(LLVMGetICmpPredicate(raw)),
                LLVMFCmp => Action::CompareFloats(LLVMGetFCmpPredicate(raw)),
                LLVMGetElementPtr => Action::Address(Type::new(LLVMGetGEPSourceElementType(raw))),
                LLVMAlloca => {
                    let element = Type::new(LLVMGetAllocatedType(raw));
                    Action::Allocate { element, alignment: alignment() }
                }
                opcode @ (LLVMLoad | LLVMStore) if LLVMIsAtomic(raw) != 0 => {
                    let is_sequential = LLVMGetOrdering(raw) == Sequential;
                    Action::Atomic { opcode, is_sequential, alignment: alignment() }
                }
                opcode @ LLVMAtomicCmpXchg => {
                    Action::Atomic { opcode, is_sequential: true, alignment: alignment() }
                }
                opcode @ LLVMFence => {
                    let is_sequential = LLVMGetOrdering(raw) == Sequential;
                    Action::Atomic { opcode, is_sequential, alignment: 1 }
                }
                LLVMAtomicRMW => {
                    Action::Modify { operator: LLVMGetAtomicRMWBinOp(raw), alignment: alignment() }
                }
                LLVMShuffleVector if LLVMIsConstant(raw) == 0 => {
                    let lanes = 0..LLVMGetNumMaskElements(raw);
                    Action::Shuffle(
                        lanes.map(|at| LLVMGetMaskValue(raw, at).try_into().ok()).collect(),
                    )
                }
                LLVMExtractValue => Action::ExtractMember(path()),
                LLVMInsertValue => Action::InsertMember(path()),
                LLVMCall => Action::Call(Call::new(raw)),
                opcode => Action::Plain(opcode),
            }
        }
    }
}
