//! What rules a module out before any instruction is read.

use std::sync::LazyLock;

use llvm_sys::LLVMLinkage::LLVMCommonLinkage;

use super::{Result, require};
use crate::llvm::{Attribute, Function, Global, Ir, Kind};
use crate::{CodeModel, Target, census};

/// Flags that ask something of every function, besides those that the census knows.
const DEMANDING_FLAGS: [&str; 2] = ["override-stack-alignment", "function_return_thunk_extern"];

/// String attributes that only optimisers read, besides those that the census knows.
const HINTS: [&[u8]; 9] = [
    b"alloc-family",
    b"alloc-variant-zeroed",
    b"approx-func-fp-math",
    b"function-inline-cost-multiplier",
    b"no-builtins",
    b"no-infs-fp-math",
    b"no-nans-fp-math",
    b"no-signed-zeros-fp-math",
    b"unsafe-fp-math",
];

pub(super) fn check_target(target: &Target) -> Result<()> {
    let (triple, options) = (target.triple(), target.options());
    require(triple.starts_with("x86_64-") && triple.ends_with("-linux-gnu"), "another target")?;
    require(target.code_model() == CodeModel::Small, "another code model")?;
    // It always keeps frame pointers, and traps on `unreachable`.
    require(!options.fuse_floats && !options.guaranteed_tail_calls, "an option")?;
    require(target.is_host() || suits(target.features()), "CPU features")
}

pub(super) fn check_module(ir: Ir<'_>) -> Result<()> {
    require(ir.assembly().is_empty(), "module-level assembly")?;
    require(!ir.has_named_metadata("llvm.dbg.cu"), "debug information")?;
    let mut flags = census::HARDENING_FLAGS.iter().chain(&DEMANDING_FLAGS);
    require(!flags.any(|flag| ir.has_flag(flag)), "a module flag")?;
    ir.globals().filter(|global| global.is_emitted()).try_for_each(check_definition)
}

/// Whether it only keeps optimisers from dropping other globals, or is there for tools to read.
pub(super) fn is_bookkeeping(global: Global<'_>) -> bool {
    matches!(global.name(), b"llvm.used" | b"llvm.compiler.used")
        || global.section() == b"llvm.metadata"
}

fn check_definition(global: Global<'_>) -> Result<()> {
    if is_bookkeeping(global) {
        return Ok(());
    }
    require(!global.is_reserved(), "constructors or destructors")?;
    require(matches!(global.kind(), Kind::Function | Kind::Variable), "an alias")?;
    require(global.section().is_empty() && !global.has_implicit_section(), "a named section")?;
    require(global.linkage() != LLVMCommonLinkage, "a common symbol")?;
    global.as_function().map_or(Ok(()), check_function)
}

fn check_function(function: Function<'_>) -> Result<()> {
    static DEMANDING: LazyLock<[Attribute; 8]> = LazyLock::new(|| {
        [
            "alignstack",
            "naked",
            "noimplicitfloat",
            "shadowcallstack",
            "ssp",
            "sspreq",
            "sspstrong",
            "strictfp",
        ]
        .map(Attribute::named)
    });
    let is_known = |key| census::ORDINARY_ATTRIBUTES.contains(&key) || HINTS.contains(&key);
    require(function.is_called_like_c(), "a calling convention")?;
    require(!function.has_extras() && !function.has_metadata(), "data attached to a function")?;
    require(!census::has_hardening_attribute(function), "hardening")?;
    require(!DEMANDING.iter().any(|&attribute| function.has(attribute)), "an attribute")?;
    require(function.text_attribute_keys().all(is_known), "an attribute")?;
    require(
        suits(&String::from_utf8_lossy(function.text_attribute("target-features"))),
        "CPU features",
    )
}

/// Whether a list of CPU features leaves the code as the base architecture has it.
fn suits(features: &str) -> bool {
    let changes_code = |switch: &str| {
        matches!(switch, "-sse" | "-sse2" | "-cmov" | "+soft-float")
            || switch.starts_with("+reserve-")
    };
    !census::hardens(features) && !features.split(',').any(changes_code)
}
