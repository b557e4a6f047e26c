//! Counting the calls and loop iterations of first-tier code.
//!
//! Each place costs one call, which is the least that can be added to the code generator's work.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;
use orc_core::{Absolute, Countdown, Error, Result, fork};
use orc_layers::Module;
use orc_layers::extract::GlobalId;
use orc_layers::llvm_sys::LLVMOpcode;
use orc_layers::llvm_sys::core::*;
use orc_layers::llvm_sys::prelude::{LLVMBasicBlockRef, LLVMValueRef};

use super::LazyModule;
use super::backlog::Chore;
use super::compile::Reason;

impl LazyModule {
    /// The symbols of the function that counts, and of the counter of `function`.
    fn counting_symbols(&self, function: GlobalId) -> [String; 2] {
        ["tick", &format!("count.{}", function.index())].map(|name| self.tag.helper(name))
    }

    /// Defines those symbols, so that `function` moves up after `count` calls and iterations.
    pub(super) fn start_counting(self: &Arc<Self>, function: GlobalId, count: u64) -> Result<()> {
        let module = Arc::downgrade(self);
        let turn_hot = move || {
            if let Some(module) = module.upgrade() {
                module.state(function).is_hot.store(true, Relaxed);
                fork::uninterrupted(|| module.layer.backlog.add([Chore::hot(&module, function)]));
            }
        };
        let countdown = self.layer.executor.create_countdown(count, Arc::new(turn_hot));
        let countdown = countdown.map_err(|cause| Error::failed(self.source.name(), cause))?;
        // If the function is being compiled again after a failure, it keeps the one that it has.
        let countdown: &dyn Countdown = &**self.state(function).countdown.get_or_init(|| countdown);
        let values = [Absolute::function(countdown.tick()), Absolute::data(countdown.address())];
        for (name, value) in self.counting_symbols(function).into_iter().zip(values) {
            // SAFETY: the counter is the module's, and so outlives the annex.
            unsafe { self.define_helper(&name, value) }?;
        }
        Ok(())
    }
}

/// Makes the body of `function` in `piece` count its calls and iterations.
pub(super) fn add(module: &LazyModule, piece: &mut Module, function: GlobalId) -> Result<()> {
    let [tick, counter] = (module.counting_symbols(function))
        .map(|name| CString::new(name).expect("a tag has no zero in it"));
    let name = module.body_name_in_ir(function, Reason::Called);

    // SAFETY: every handle is of the piece or its context, and each array has its length with it.
    piece.with_raw(|piece| unsafe {
        let body = LLVMGetNamedFunctionWithLength(piece, name.as_ptr().cast(), name.len());
        if body.is_null() {
            return;
        }
        let context = LLVMGetModuleContext(piece);
        let mut pointer = LLVMPointerTypeInContext(context, 0);
        let signature = LLVMFunctionType(LLVMVoidTypeInContext(context), &mut pointer, 1, 0);
        let tick = match LLVMGetNamedFunction(piece, tick.as_ptr()) {
            known if !known.is_null() => known,
            _ => LLVMAddFunction(piece, tick.as_ptr(), signature),
        };
        let mut counter = LLVMAddGlobal(piece, LLVMInt8TypeInContext(context), counter.as_ptr());

        let builder = LLVMCreateBuilderInContext(context);
        for place in counted_blocks(body).into_iter().filter_map(|block| first_place(block)) {
            LLVMPositionBuilderBefore(builder, place);
            LLVMBuildCall2(builder, signature, tick, &mut counter, 1, c"".as_ptr());
        }
        LLVMDisposeBuilder(builder);
    })
}

/// The entry, and the blocks that a branch goes back to, of which every loop has one.
///
/// # Safety
///
/// `function` has a body, and its context is locked.
unsafe fn counted_blocks(function: LLVMValueRef) -> Vec<LLVMBasicBlockRef> {
    // SAFETY: there is room for every block, and only terminators are asked for successors.
    unsafe {
        let mut blocks = vec![std::ptr::null_mut(); LLVMCountBasicBlocks(function) as usize];
        LLVMGetBasicBlocks(function, blocks.as_mut_ptr());
        let mut counted: Vec<_> = blocks.first().copied().into_iter().collect();
        let mut passed = HashSet::default();
        for block in blocks {
            passed.insert(block);
            let exit = LLVMGetBasicBlockTerminator(block);
            let ways = if exit.is_null() { 0 } else { LLVMGetNumSuccessors(exit) };
            let targets = (0..ways).map(|index| LLVMGetSuccessor(exit, index));
            counted.extend(targets.filter(|target| passed.remove(target)));
        }
        counted
    }
}

/// The first instruction that a call can go in front of.
///
/// # Safety
///
/// The block's context is locked.
unsafe fn first_place(block: LLVMBasicBlockRef) -> Option<LLVMValueRef> {
    use LLVMOpcode::{LLVMAlloca, LLVMLandingPad, LLVMPHI};
    // SAFETY: the walk stops at the end of the block.
    unsafe {
        let mut place = LLVMGetFirstInstruction(block);
        while !place.is_null() {
            if !matches!(LLVMGetInstructionOpcode(place), LLVMPHI | LLVMLandingPad | LLVMAlloca) {
                return Some(place);
            }
            place = LLVMGetNextInstruction(place);
        }
        None
    }
}
