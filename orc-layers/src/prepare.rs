//! Making any module fit for a JIT, whatever flags it was compiled with.
//!
//! A static linker puts a program's pieces within two gigabytes of each other and knows all of its
//! thread-local variables at once. A JIT can promise neither, so the IR's assumptions are dropped.

use std::sync::LazyLock;

use llvm_sys::LLVMLinkage::*;

use crate::llvm::{Attribute, Ir, Kind, Machine, Platform};
use crate::{Error, Target};

/// Makes the object's global symbols those of the module's interface, whatever passes do.
pub(crate) fn pin_symbols(ir: Ir<'_>) {
    for global in ir.globals().filter(|global| global.is_emitted()) {
        match global.linkage() {
            // Nothing can ask for it, and the name that LLVM would invent clashes between modules.
            _ if global.name().is_empty() && !global.is_local() => {
                global.set_linkage(LLVMPrivateLinkage)
            }
            // These may be dropped when unused, but other modules rely on them by now.
            LLVMLinkOnceAnyLinkage => global.set_linkage(LLVMWeakAnyLinkage),
            LLVMLinkOnceODRLinkage => global.set_linkage(LLVMWeakODRLinkage),
            // It is promised as weak, since its group may lose.
            LLVMExternalLinkage if global.is_in_shared_group() => {
                global.set_linkage(LLVMWeakODRLinkage)
            }
            _ => {}
        }
    }
}

/// Moves the module to `target`, which `machine` was made for, if it can run there.
pub(crate) fn retarget(ir: Ir<'_>, target: &Target, machine: &Machine) -> Result<(), Error> {
    let triple = ir.triple();
    // LLVM would compile it without a word, keeping the other platform's calling convention.
    if !triple.is_empty()
        && triple != target.triple()
        && Platform::of(&triple) != Platform::of(target.triple())
    {
        return Err(Error::WrongTarget { module: triple, target: target.triple().into() });
    }
    let (layout, pointers) = (ir.layout(), ir.pointer_format());
    machine.stamp(ir);
    if pointers.is_some() && pointers != ir.pointer_format() {
        return Err(Error::WrongTarget { module: layout, target: ir.layout() });
    }
    if target.triple().contains("-apple-") {
        inline_stack_probes(ir);
    }
    check_cpus(ir, machine)
}

/// Apple's Clang has every arm64 function probe its stack by a call, which is fatal to LLVM.
fn inline_stack_probes(ir: Ir<'_>) {
    const KEY: &str = "probe-stack";
    for function in ir.functions().filter(|it| it.text_attribute(KEY) == b"__chkstk_darwin") {
        function.set_text_attribute(KEY, b"inline-asm");
    }
}

/// Deals with the CPUs and features that LLVM does not know, before it prints a complaint.
fn check_cpus(ir: Ir<'_>, machine: &Machine) -> Result<(), Error> {
    // Most functions of a module have the same attributes.
    let mut known: [&[u8]; 3] = [&[]; 3];
    for function in ir.functions() {
        let found =
            ["target-cpu", "tune-cpu", "target-features"].map(|key| function.text_attribute(key));
        if found == known {
            continue;
        }
        let [cpu, tuning, features] = found;
        if let Some(name) =
            [cpu, tuning].iter().find(|name| !name.is_empty() && !machine.knows_cpu(name))
        {
            return Err(Error::UnknownCpu { name: name.escape_ascii().to_string() });
        }
        // Older compilers name features that have since been removed, and LLVM would ignore them.
        let switches = features.split(|&byte| byte == b',');
        let kept: Vec<_> = switches.filter(|switch| machine.knows_feature(switch)).collect();
        let kept = kept.join(&b',');
        if kept == features {
            known = found;
        } else {
            function.set_text_attribute("target-features", &kept);
        }
    }
    Ok(())
}

/// Makes the code work at any address, and at any distance from what is not marked as near.
///
/// This comes last: the verifier would object to a hidden symbol that is not `dso_local`, though
/// the code generator does just what that asks.
pub(crate) fn make_position_independent(ir: Ir<'_>) {
    static STACK_PROTECTORS: LazyLock<[Attribute; 3]> =
        LazyLock::new(|| ["ssp", "sspstrong", "sspreq"].map(Attribute::named));
    if ir.has_flag("PIE Level") {
        ir.set_flag("PIE Level", 0);
    }
    // The code generator declares the stack's guard itself, and asks this flag how near it is.
    if ir.functions().any(|function| STACK_PROTECTORS.iter().any(|&kind| function.has(kind))) {
        ir.set_flag("direct-access-external-data", 0);
    }
    for global in ir.globals() {
        global.relax_thread_local_model();
        if !global.is_local() {
            // A strong definition never gives way, so only that is sure to be near. Saying so
            // costs a second symbol, which is wasted unless the module refers to it.
            let strong = global.is_emitted() && global.linkage() == LLVMExternalLinkage;
            let is_own = strong && global.kind() != Kind::Indirect && global.is_used();
            global.set_dso_local(is_own || global.is_marked_near());
        }
    }
}

pub(crate) fn keep_frame_pointers(ir: Ir<'_>) {
    for function in ir.functions().filter(|function| function.has_body()) {
        function.set_text_attribute("frame-pointer", b"all");
    }
}

/// Lets backtraces through functions that cannot throw, which LLVM otherwise gives no unwind table.
pub(crate) fn add_unwind_tables(ir: Ir<'_>) {
    static UNWIND_TABLE: LazyLock<Attribute> = LazyLock::new(|| Attribute::named("uwtable"));
    /// Right at every instruction, as a profiler needs.
    const ASYNCHRONOUS: u64 = 2;
    for function in
        ir.functions().filter(|function| function.has_body() && !function.has(*UNWIND_TABLE))
    {
        function.add(*UNWIND_TABLE, ASYNCHRONOUS);
    }
}
