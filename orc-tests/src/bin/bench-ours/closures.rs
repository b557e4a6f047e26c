//! Taking small closures out of large libraries.

use std::fmt::Write;
use std::path::Path;
use std::ptr;
use std::time::Instant;

use anyhow::{Result, ensure};
use orc_jit::orc_layers::llvm_sys::LLVMLinkage::LLVMInternalLinkage;
use orc_jit::orc_layers::llvm_sys::core::*;
use orc_jit::orc_layers::llvm_sys::prelude::{LLVMModuleRef, LLVMValueRef};
use orc_jit::orc_layers::llvm_sys::transforms::pass_builder::*;
use orc_jit::{IrLibrary, Module, Variables};

use crate::{function_name, report, time_each};

/// How many functions call each other in a generated library.
const CHAIN: u32 = 4;

/// Loads a library once, takes a closure from it `count` times, and prints the size of that.
pub(crate) fn extract(count: u32, file: &Path, entry: &str) -> Result<()> {
    let bytes = std::fs::read(file)?;
    let start = Instant::now();
    let library = IrLibrary::new([Module::from_bytes("library", bytes)?])?;
    let take = || Ok(library.closure([entry], Variables::Copied)?.estimate_size()?);
    let size = take()?;
    report("first", start.elapsed().as_secs_f64());
    repeat(count, size, take)
}

/// The usual way to the same result: parse all, make all but the entry local, and drop dead code.
pub(crate) fn prune(count: u32, file: &Path, entry: &str) -> Result<()> {
    let bytes = orc_jit::orc_core::Bytes::from(std::fs::read(file)?);
    let take = || {
        let mut module = Module::from_bytes("library", bytes.clone())?;
        // SAFETY: the module is locked. It has been parsed, and not verified.
        let is_pruned = module.with_raw(|raw| unsafe { keep_only(raw, entry) })?;
        ensure!(is_pruned, "the pass failed");
        Ok(module.estimate_size()?)
    };
    repeat(count, take()?, take)
}

fn repeat(count: u32, size: usize, take: impl Fn() -> Result<usize>) -> Result<()> {
    time_each("closure", count, || {
        for _ in 0..count {
            ensure!(take()? == size, "the closures differ");
        }
        Ok(())
    })?;
    println!("{size} instructions");
    Ok(())
}

/// # Safety
///
/// `module` is valid, and no other thread is using its context.
unsafe fn keep_only(module: LLVMModuleRef, entry: &str) -> bool {
    type Next = unsafe extern "C" fn(LLVMValueRef) -> LLVMValueRef;
    // SAFETY: each list is walked by its own function, and no global goes before the pass runs.
    unsafe {
        let entry = LLVMGetNamedFunctionWithLength(module, entry.as_ptr().cast(), entry.len());
        for (mut global, next) in [
            (LLVMGetFirstFunction(module), LLVMGetNextFunction as Next),
            (LLVMGetFirstGlobal(module), LLVMGetNextGlobal),
        ] {
            while !global.is_null() {
                if global != entry && LLVMIsDeclaration(global) == 0 {
                    LLVMSetLinkage(global, LLVMInternalLinkage);
                }
                global = next(global);
            }
        }
        let options = LLVMCreatePassBuilderOptions();
        let failure = LLVMRunPasses(module, c"globaldce".as_ptr(), ptr::null_mut(), options);
        LLVMDisposePassBuilderOptions(options);
        failure.is_null()
    }
}

/// Takes different closures, each for the first time, from a library of `functions` annotated ones.
pub(crate) fn extract_among(functions: u32) -> Result<()> {
    const CLOSURES: u32 = 250;
    let (mut text, mut notes) = (String::from("define void @first() { ret void }\n"), Vec::new());
    for number in 0..functions {
        let next = number + 1;
        let step = match next % CHAIN {
            0 => "add i64 %x, 1".into(),
            _ => format!("call i64 @f{next}(i64 %x)"),
        };
        writeln!(text, "define i64 @f{number}(i64 %x) {{ %y = {step}  ret i64 %y }}")?;
        writeln!(text, "!{number} = !{{ptr @f{number}, !\"note\"}}")?;
        notes.push(format!("!{number}"));
    }
    writeln!(text, "!notes = !{{{}}}", notes.join(", "))?;
    let library = IrLibrary::new([Module::parse(text)?])?;
    // Loading has freed the parsed text, and glibc sorts all those blocks in the next allocations.
    library.closure(["first"], Variables::Shared)?;
    time_each("closure", CLOSURES, || {
        for chain in (0..CLOSURES).map(|index| index * (functions / CHAIN) / CLOSURES) {
            let module = library.closure([function_name(chain * CHAIN)], Variables::Shared)?;
            ensure!(module.estimate_size()? == 2 * CHAIN as usize, "a closure has the wrong size");
        }
        Ok(())
    })
}
