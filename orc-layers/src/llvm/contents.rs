//! What a definition refers to.

use foldhash::{HashMap, HashSet};
use llvm_sys::LLVMOpcode::*;
use llvm_sys::LLVMValueKind::*;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMBasicBlockRef, LLVMValueRef};
use smallvec::SmallVec;

use super::ir::list;
use super::owned::blame_bitcode;
use super::{Kind, Source, shim};
use crate::Error;
use crate::extract::{Call, Contents, GlobalId};

impl Source {
    pub(crate) fn contents(&self, id: GlobalId) -> Result<Contents, Error> {
        let contents = self.module.enter(|ir| {
            let global = self.global(ir, id);
            Self::load(global)?;
            let mut walk = Walk::new(self);
            // SAFETY: the module is locked, and nothing changes during the walk.
            unsafe {
                walk.operands(global.raw());
                if global.kind() == Kind::Function {
                    walk.body(global.raw());
                }
            }
            Ok(walk.finish())
        });
        contents.map_err(blame_bitcode)
    }

    /// The globals in `values`, at any depth of constants.
    ///
    /// # Safety
    ///
    /// They are values of the source, which is locked.
    pub(super) unsafe fn globals_in(&self, values: &[LLVMValueRef]) -> Vec<GlobalId> {
        let mut walk = Walk::new(self);
        for &value in values {
            // SAFETY: the caller's promise.
            unsafe { walk.value(value).into_iter().for_each(|user| walk.operands(user)) };
        }
        walk.found.references
    }
}

/// Its methods take values of the source, which is locked and does not change meanwhile.
struct Walk<'a> {
    source: &'a Source,
    found: Contents,
    seen: HashSet<LLVMValueRef>,
}

impl<'a> Walk<'a> {
    fn new(source: &'a Source) -> Self {
        Self { source, found: Contents::default(), seen: HashSet::default() }
    }

    unsafe fn body(&mut self, function: LLVMValueRef) {
        // How likely each block is to run, taking every way forward to be as good as any other.
        let mut chances = HashMap::<LLVMBasicBlockRef, f32>::default();
        let mut passed = HashSet::default();
        // SAFETY: only calls are asked for their callee, and only terminators for successors.
        unsafe {
            chances.insert(LLVMGetFirstBasicBlock(function), 1.0);
            for block in list(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock) {
                let chance = chances.get(&block).map_or(0.0, |chance| chance.min(1.0));
                passed.insert(block);
                self.holders_of_label(LLVMBasicBlockAsValue(block));
                for instruction in list(LLVMGetFirstInstruction(block), LLVMGetNextInstruction) {
                    self.found.instructions += 1;
                    self.found.operations += usize::from(does_work(instruction));
                    self.operands(instruction);
                    if matches!(LLVMGetInstructionOpcode(instruction), LLVMCall | LLVMInvoke) {
                        let callee = self.source.id_of(LLVMGetCalledValue(instruction));
                        self.found.calls.extend(callee.map(|callee| Call { callee, chance }));
                    }
                }
                let exit = LLVMGetBasicBlockTerminator(block);
                let mut ways = match (!exit.is_null()).then(|| LLVMGetInstructionOpcode(exit)) {
                    None => SmallVec::<[_; 4]>::new(),
                    Some(LLVMInvoke) => [LLVMGetNormalDest(exit)].into_iter().collect(),
                    Some(_) => {
                        (0..LLVMGetNumSuccessors(exit)).map(|i| LLVMGetSuccessor(exit, i)).collect()
                    }
                };
                ways.retain(|way| !passed.contains(way) && !is_dead_end(*way));
                for &way in &ways {
                    *chances.entry(way).or_default() += chance / ways.len() as f32;
                }
            }
        }
    }

    /// Notes the globals in the operands of `user`, at any depth of constants.
    unsafe fn operands(&mut self, user: LLVMValueRef) {
        let mut users = SmallVec::<[_; 8]>::from_slice(&[user]);
        while let Some(user) = users.pop() {
            // SAFETY: only users are asked for operands.
            unsafe {
                for index in 0..LLVMGetNumOperands(user).unsigned_abs() {
                    users.extend(self.value(LLVMGetOperand(user, index)));
                }
            }
        }
    }

    /// Notes what `value` is, and returns it if its operands have yet to be walked.
    unsafe fn value(&mut self, value: LLVMValueRef) -> Option<LLVMValueRef> {
        // SAFETY: only assembly is asked for its text, and only a label for its function.
        unsafe {
            if value.is_null() || !LLVMIsAInstruction(value).is_null() {
                return None;
            }
            if LLVMIsAConstant(value).is_null() {
                if !LLVMIsAInlineAsm(value).is_null() && self.seen.insert(value) {
                    let text = shim::borrow(|length| LLVMGetInlineAsmAsmString(value, length));
                    self.found.has_assembly = true;
                    self.found.assembly.extend(text.iter().chain(b"\n"));
                }
            } else if LLVMIsAConstantInt(value).is_null() && self.seen.insert(value) {
                if !LLVMIsAGlobalValue(value).is_null() {
                    self.found.references.extend(self.source.id_of(value));
                } else if !LLVMIsABlockAddress(value).is_null() {
                    self.found.ties.extend(self.source.id_of(LLVMGetBlockAddressFunction(value)));
                } else {
                    return Some(value);
                }
            }
        }
        None
    }

    /// Notes the globals that hold the address of `block`. The bitcode reader has loaded them all.
    unsafe fn holders_of_label(&mut self, block: LLVMValueRef) {
        // SAFETY: every value has uses, and every instruction of a module a block and a function.
        unsafe {
            let users =
                |value| list(LLVMGetFirstUse(value), LLVMGetNextUse).map(|it| LLVMGetUser(it));
            let mut holders: Vec<_> =
                users(block).filter(|&user| !LLVMIsABlockAddress(user).is_null()).collect();
            let mut seen = HashSet::default();
            while let Some(holder) = holders.pop() {
                if LLVMIsAConstant(holder).is_null() {
                    holders.push(LLVMGetBasicBlockParent(LLVMGetInstructionParent(holder)));
                } else if matches!(
                    LLVMGetValueKind(holder),
                    LLVMFunctionValueKind | LLVMGlobalVariableValueKind | LLVMGlobalAliasValueKind
                ) {
                    self.found.ties.extend(self.source.id_of(holder));
                } else {
                    holders.extend(users(holder).filter(|&user| seen.insert(user)));
                }
            }
        }
    }

    fn finish(self) -> Contents {
        let mut found = self.found;
        found.ties.sort_unstable();
        found.ties.dedup();
        found.calls.sort_by_key(|call| call.callee);
        found.calls.dedup_by(|next, kept| {
            let is_same = next.callee == kept.callee;
            if is_same {
                kept.chance = (kept.chance + next.chance).min(1.0);
            }
            is_same
        });
        found
    }
}

/// # Safety
///
/// `instruction` is one whose context this thread holds.
unsafe fn does_work(instruction: LLVMValueRef) -> bool {
    // SAFETY: each kind of instruction is asked only for an operand that it has.
    unsafe {
        let is_local = |at| !LLVMIsAAllocaInst(LLVMGetOperand(instruction, at)).is_null();
        match LLVMGetInstructionOpcode(instruction) {
            LLVMAlloca | LLVMGetElementPtr | LLVMPHI | LLVMRet | LLVMUnreachable => false,
            LLVMTrunc | LLVMZExt | LLVMBitCast | LLVMPtrToInt | LLVMIntToPtr => false,
            LLVMExtractValue | LLVMInsertValue | LLVMLandingPad | LLVMResume => false,
            LLVMBr => LLVMGetNumSuccessors(instruction) > 1,
            LLVMLoad => !is_local(0),
            LLVMStore => !is_local(1),
            // The marks of a variable's lifetime have this shape.
            LLVMCall => LLVMIsAIntrinsicInst(instruction).is_null() || !is_local(0),
            _ => true,
        }
    }
}

/// # Safety
///
/// `block` is a block whose context this thread holds.
unsafe fn is_dead_end(block: LLVMBasicBlockRef) -> bool {
    // SAFETY: the terminator is an instruction, if there is one.
    unsafe {
        let exit = LLVMGetBasicBlockTerminator(block);
        exit.is_null() || LLVMGetInstructionOpcode(exit) == LLVMUnreachable
    }
}
