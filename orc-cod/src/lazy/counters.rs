//! Counting the calls and loop iterations of first-tier code.
//!
//! Each place costs one call, which is the least that can be added to the code generator's work.

use std::ffi::CString;

use foldhash::HashSet;
use orc_core::{Absolute, Error, Name, Result};
use orc_layers::Module;
use orc_layers::extract::GlobalId;
use orc_layers::llvm_sys::core::*;
use orc_layers::llvm_sys::prelude::{LLVMBasicBlockRef, LLVMValueRef};
use orc_layers::llvm_sys::{LLVMLinkage, LLVMOpcode};

use super::LazyModule;
use super::compile::Reason;
use crate::names::Tag;

const NOTHING: &str = "nothing";
const TICK: &str = "tick";

/// A function that only returns.
pub(super) fn nothing(tag: &Tag) -> Name {
    tag.helper(NOTHING).into()
}

/// What the [`prelude`] defines.
pub(super) fn symbols(module: &LazyModule) -> impl Iterator<Item = Name> {
    let tick = module.layer.options.tiers.as_ref().map(|_| module.tag.helper(TICK).into());
    [nothing(&module.tag)].into_iter().chain(tick)
}

/// The functions that are added to a module's principal piece.
///
/// Threads that race lose ticks, but whichever takes the count to zero gives the signal.
///
/// The `switch` takes even level 0 through LLVM's general instruction selector. That makes its
/// static tables now, before the program registers an exit handler, so that they are destroyed only
/// after the handler has made its first calls.
pub(super) fn prelude(module: &LazyModule) -> String {
    let [nothing, tick] = [NOTHING, TICK].map(|name| module.tag.helper(name));
    let mut text = format!(
        r#"define void @"{nothing}"() nounwind {{
             switch i8 0, label %end [i8 1, label %end]
           end:
             ret void
           }}"#
    );
    if module.layer.options.tiers.is_some() {
        text += &format!(
            r#"
            define void @"{tick}"(ptr %counter, ptr %signal) {{
              %before = load atomic i64, ptr %counter monotonic, align 8
              %after = sub i64 %before, 1
              store atomic i64 %after, ptr %counter monotonic, align 8
              %is_hot = icmp eq i64 %after, 0
              br i1 %is_hot, label %hot, label %cold
            hot:
              tail call void %signal()
              ret void
            cold:
              ret void
            }}"#
        );
    }
    text
}

/// Makes the body of `function` in `piece` give its signal after `count` calls and iterations.
pub(super) fn add(
    module: &LazyModule,
    piece: &mut Module,
    function: GlobalId,
    count: u64,
) -> Result<()> {
    let signal = module.tag.helper(&format!("signal.{}", function.index()));
    let stub = module.signal(function).map(|stub| (Name::new(&signal), Absolute::function(stub)));
    // SAFETY: the stub outlives the annex, and only this function's code uses the name.
    match unsafe { module.annex.define_absolutes(stub, None) } {
        // The function is being compiled again after a failure.
        Ok(()) | Err(Error::Duplicate { .. }) => {}
        Err(error) => return Err(error),
    }
    let [tick, signal] = [module.tag.helper(TICK), signal]
        .map(|name| CString::new(name).expect("a tag has no zero in it"));
    let name = module.body_name_in_ir(function, Reason::Called);

    // SAFETY: every handle is of the piece or its context, and each array has its length with it.
    piece.with_raw(|piece| unsafe {
        let body = LLVMGetNamedFunctionWithLength(piece, name.as_ptr().cast(), name.len());
        if body.is_null() {
            return;
        }
        let context = LLVMGetModuleContext(piece);
        let (void, word) = (LLVMVoidTypeInContext(context), LLVMInt64TypeInContext(context));
        let mut pointers = [LLVMPointerTypeInContext(context, 0); 2];
        let mut declare = |name: CString, parameters| {
            let signature = LLVMFunctionType(void, pointers.as_mut_ptr(), parameters, 0);
            let known = LLVMGetNamedFunction(piece, name.as_ptr());
            if known.is_null() { LLVMAddFunction(piece, name.as_ptr(), signature) } else { known }
        };
        let (tick, signal) = (declare(tick, 2), declare(signal, 0));
        let counter = LLVMAddGlobal(piece, word, c"".as_ptr());
        LLVMSetLinkage(counter, LLVMLinkage::LLVMPrivateLinkage);
        LLVMSetInitializer(counter, LLVMConstInt(word, count.max(1), 0));
        LLVMSetAlignment(counter, 8);

        let builder = LLVMCreateBuilderInContext(context);
        for place in counted_blocks(body).into_iter().filter_map(|block| first_place(block)) {
            LLVMPositionBuilderBefore(builder, place);
            let (signature, mut arguments) = (LLVMGlobalGetValueType(tick), [counter, signal]);
            LLVMBuildCall2(builder, signature, tick, arguments.as_mut_ptr(), 2, c"".as_ptr());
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
