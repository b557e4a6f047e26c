//! Adding calls that count how often a function is entered and its loops go round.

use foldhash::HashSet;
use llvm_sys::LLVMOpcode::{LLVMAlloca, LLVMLandingPad, LLVMPHI};
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMBasicBlockRef, LLVMValueRef};
use orc_core::Name;

use super::ir::list;
use super::reroute::named;
use super::{Function, Ir};

impl<'a> Ir<'a> {
    /// Declares `counter`, and `tick` unless that is there, for `function` to call one with the other.
    pub(crate) fn count_runs(self, function: Function<'a>, tick: &Name, counter: &Name) {
        let (module, context, unnamed) = (self.raw(), function.context(), c"".as_ptr());
        // SAFETY: every handle is of the module or its context, and each array has its length with it.
        unsafe {
            let mut pointer = LLVMPointerTypeInContext(context, 0);
            let signature = LLVMFunctionType(LLVMVoidTypeInContext(context), &mut pointer, 1, 0);
            let tick = match self.find_function(tick) {
                Some(known) => known.raw(),
                None => named(LLVMAddFunction(module, unnamed, signature), tick),
            };
            let byte = LLVMInt8TypeInContext(context);
            let mut counter = named(LLVMAddGlobal(module, byte, unnamed), counter);

            let builder = LLVMCreateBuilderInContext(context);
            for place in counted_blocks(function).into_iter().filter_map(|it| first_place(it)) {
                LLVMPositionBuilderBefore(builder, place);
                LLVMBuildCall2(builder, signature, tick, &mut counter, 1, unnamed);
            }
            LLVMDisposeBuilder(builder);
        }
    }
}

/// The entry, and the blocks that a branch goes back to, of which every loop has one.
fn counted_blocks(function: Function<'_>) -> Vec<LLVMBasicBlockRef> {
    let (mut counted, mut passed) = (Vec::new(), HashSet::default());
    // SAFETY: nothing changes during the walk, and only terminators are asked for successors.
    unsafe {
        for block in list(LLVMGetFirstBasicBlock(function.raw()), LLVMGetNextBasicBlock) {
            if counted.is_empty() {
                counted.push(block);
            }
            passed.insert(block);
            let exit = LLVMGetBasicBlockTerminator(block);
            let ways = if exit.is_null() { 0 } else { LLVMGetNumSuccessors(exit) };
            let targets = (0..ways).map(|index| LLVMGetSuccessor(exit, index));
            counted.extend(targets.filter(|target| passed.remove(target)));
        }
    }
    counted
}

/// The first instruction that a call can go in front of.
///
/// # Safety
///
/// This thread holds the block's context.
unsafe fn first_place(block: LLVMBasicBlockRef) -> Option<LLVMValueRef> {
    // SAFETY: nothing changes during the walk.
    unsafe {
        list(LLVMGetFirstInstruction(block), LLVMGetNextInstruction).find(|&place| {
            !matches!(LLVMGetInstructionOpcode(place), LLVMPHI | LLVMLandingPad | LLVMAlloca)
        })
    }
}
