//! Making modules, and the contexts that they live in.

use std::ffi::CStr;

use orc_layers::llvm_sys::core::*;
use orc_layers::llvm_sys::prelude::{LLVMContextRef, LLVMModuleRef};
use orc_layers::{Context, Error, Level, Module, is_bitcode};

use crate::support::*;

/// A module called `input` whose `main` returns `value`.
pub(crate) fn returning(context: &Context, value: u64) -> Module {
    // SAFETY: the module is new, and is made in the context that is passed.
    unsafe { Module::build(context, |raw| build_raw(raw, c"main", value)) }.unwrap()
}

unsafe fn build_raw(context: LLVMContextRef, name: &CStr, value: u64) -> LLVMModuleRef {
    // SAFETY: the caller has the context to itself.
    unsafe {
        let module = LLVMModuleCreateWithNameInContext(c"input".as_ptr(), context);
        let int = LLVMInt32TypeInContext(context);
        let function =
            LLVMAddFunction(module, name.as_ptr(), LLVMFunctionType(int, [].as_mut_ptr(), 0, 0));
        let builder = LLVMCreateBuilderInContext(context);
        LLVMPositionBuilderAtEnd(
            builder,
            LLVMAppendBasicBlockInContext(context, function, c"".as_ptr()),
        );
        LLVMBuildRet(builder, LLVMConstInt(int, value, 0));
        LLVMDisposeBuilder(builder);
        module
    }
}

fn status(module: Module) -> i32 {
    run(&compile(module).unwrap()).status.code().unwrap()
}

#[test]
fn text_may_have_a_byte_order_mark_and_crlf() {
    let text = format!("\u{feff}; comment\n{ANSWER}").replace('\n', "\r\n");
    assert_eq!(status(Module::parse(&text).unwrap()), 42);
    assert_eq!(status(module(&text)), 42);
}

#[test]
fn bitcode_is_told_by_content_and_stays_shared_until_needed() {
    let bitcode = orc_core::Bytes::from(tool("llvm-as-22 -o -", ANSWER.as_bytes()));
    assert!(is_bitcode(&bitcode) && !is_bitcode(ANSWER.as_bytes()) && !is_bitcode(b""));
    let mut module = Module::from_bytes("misleading.ll", bitcode.clone()).unwrap();
    module.interface().unwrap();
    assert!(module.context().is_none());
    assert_eq!(module.to_bitcode().unwrap().as_ptr(), bitcode.as_ptr());
    assert_eq!(status(module), 42);
}

#[test]
fn live_ir_can_be_written_as_bitcode() {
    let bitcode = module(ANSWER).to_bitcode().unwrap();
    assert!(String::from_utf8(tool("llvm-dis-22 -o -", &bitcode)).unwrap().contains("ret i32 42"));
}

#[test]
fn text_without_a_layout_gets_natural_alignments() {
    let text = module("define i64 @f(ptr %p) {\n%v = load i64, ptr %p\nret i64 %v }").to_text();
    assert!(text.unwrap().contains("load i64, ptr %p, align 8"));
}

#[test]
fn an_adopted_context_outlives_its_handle() {
    // SAFETY: both handles are new, and are given up.
    let module = unsafe {
        let raw = LLVMContextCreate();
        let module = build_raw(raw, c"main", 7);
        Module::from_raw(&Context::from_raw(raw), module)
    };
    assert_eq!(module.name().as_bytes(), b"input");
    assert_eq!(std::thread::spawn(|| status(module)).join().unwrap(), 7);
}

#[test]
fn threads_share_a_context() {
    let context = Context::new();
    let expected: Vec<_> =
        (0..50).map(|n| build(returning(&Context::new(), n), Level::O1)).collect();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for (n, expected) in (0..).zip(&expected) {
                    assert_eq!(build(returning(&context, n), Level::O1).bytes(), expected.bytes());
                }
            });
        }
    });
}

#[test]
fn a_locked_context_can_be_used_by_its_holder() {
    let context = Context::new();
    let module = context.with_raw(|_| {
        drop(returning(&context, 1));
        compile(returning(&context, 2))
    });
    assert_eq!(run(&module.unwrap().unwrap()).status.code(), Some(2));
}

#[test]
fn a_panic_passes_through_and_unlocks_the_context() {
    let context = Context::new();
    assert!(std::panic::catch_unwind(|| context.with_raw(|_| panic!("on purpose"))).is_err());
    assert_eq!(std::thread::spawn(move || status(returning(&context, 3))).join().unwrap(), 3);
}

#[test]
fn a_module_is_verified_again_after_raw_access() {
    let mut module = module(ANSWER);
    module.verify().unwrap();
    // SAFETY: the module has a function, whose only instruction nothing uses.
    let erase_return = |raw| unsafe {
        let block = LLVMGetFirstBasicBlock(LLVMGetFirstFunction(raw));
        LLVMInstructionEraseFromParent(LLVMGetFirstInstruction(block));
    };
    module.with_raw(erase_return).unwrap();
    assert!(matches!(cause(compile(module)), Error::Invalid { .. }));
}

#[test]
fn verification_can_be_turned_off() {
    // SAFETY: no pass ever sees the module.
    unsafe { module(INVALID).assume_valid() }.verify().unwrap();
}
