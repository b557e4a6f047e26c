//! Building tiny modules through LLVM's C API, and compiling them.

use std::ffi::{CStr, CString};

use anyhow::Result;
use orc_jit::orc_layers::llvm_sys::core::*;
use orc_jit::orc_layers::llvm_sys::prelude::{LLVMContextRef, LLVMModuleRef};
use orc_jit::orc_layers::llvm_sys::{LLVMAttributeFunctionIndex, LLVMLinkage};
use orc_jit::{Context, Jit, Level, Module, Passes};

use crate::{call_tiny, function_name, time_each};

/// The value of the `uwtable` attribute that LLVM calls its default: asynchronous tables.
const ASYNCHRONOUS: u64 = 2;

pub(crate) fn compile(count: u32, level: Level) -> Result<()> {
    let names = |number| Ok((function_name(number), CString::new(function_name(number))?));
    let names = (0..count).map(names).collect::<Result<Vec<_>>>()?;
    // The peer runs no IR passes either.
    let jit = Jit::builder().level(level).passes(Passes::none()).build()?;
    let context = Context::new();
    time_each("module", count, || {
        for (number, (name, c_name)) in (0..).zip(&names) {
            // SAFETY: the module is new, in that context, and holds one harmless function.
            unsafe {
                jit.add_module(Module::build(&context, |raw| tiny_module(raw, c_name, number))?)?;
            }
            call_tiny(&jit, name, 6 + number)?;
        }
        Ok(())
    })
}

/// Builds what the peer's `tinyModule` does, instruction for instruction:
/// `long NAME(long x) { counter += x; return labs(counter) * table[x & 3] + NUMBER; }`.
///
/// # Safety
///
/// `context` is live, and no other thread is using it.
unsafe fn tiny_module(context: LLVMContextRef, name: &CStr, number: u32) -> LLVMModuleRef {
    let unnamed = c"".as_ptr();
    // SAFETY: every handle comes from `context`, and every array's length is given with it.
    unsafe {
        let module = LLVMModuleCreateWithNameInContext(c"m".as_ptr(), context);
        let mut long = LLVMInt64TypeInContext(context);
        let signature = LLVMFunctionType(long, &mut long, 1, 0);
        let constant = |value| LLVMConstInt(long, value, 0);
        let variable = |name: &CStr, value| {
            let global = LLVMAddGlobal(module, LLVMTypeOf(value), name.as_ptr());
            LLVMSetLinkage(global, LLVMLinkage::LLVMInternalLinkage);
            LLVMSetInitializer(global, value);
            global
        };
        let counter = variable(c"counter", constant(1));
        let factors = [2_u64, 3, 5, 7];
        let factors = LLVMConstDataArray(long, factors.as_ptr().cast(), size_of_val(&factors));
        let table = variable(c"table", factors);
        LLVMSetGlobalConstant(table, 1);

        let function = LLVMAddFunction(module, name.as_ptr(), signature);
        let uwtable = LLVMGetEnumAttributeKindForName(c"uwtable".as_ptr(), "uwtable".len());
        let uwtable = LLVMCreateEnumAttribute(context, uwtable, ASYNCHRONOUS);
        LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, uwtable);
        let labs = LLVMAddFunction(module, c"labs".as_ptr(), signature);

        let b = LLVMCreateBuilderInContext(context);
        LLVMPositionBuilderAtEnd(b, LLVMAppendBasicBlockInContext(context, function, unnamed));
        let x = LLVMGetParam(function, 0);
        let mut sum = LLVMBuildAdd(b, LLVMBuildLoad2(b, long, counter, unnamed), x, unnamed);
        LLVMBuildStore(b, sum, counter);
        let mut index = LLVMBuildAnd(b, x, constant(3), unnamed);
        let element = LLVMBuildGEP2(b, long, table, &mut index, 1, unnamed);
        let factor = LLVMBuildLoad2(b, long, element, unnamed);
        let magnitude = LLVMBuildCall2(b, signature, labs, &mut sum, 1, unnamed);
        let product = LLVMBuildMul(b, magnitude, factor, unnamed);
        LLVMBuildRet(b, LLVMBuildAdd(b, product, constant(number.into()), unnamed));
        LLVMDisposeBuilder(b);
        module
    }
}
