//! Leaving out the code generator's passes that a module gives nothing to do.
//!
//! Most of the passes serve constructs that most modules lack, and on a small module merely
//! visiting them takes a third of the time. A pass is left out only where it would change nothing.

use std::sync::LazyLock;

use crate::Target;
use crate::llvm::{Attribute, Constructs, Function, Ir};

/// String attributes that switch on none of the passes that can be left out.
pub(crate) const ORDINARY_ATTRIBUTES: [&[u8]; 8] = [
    b"frame-pointer",
    b"min-legal-vector-width",
    b"no-trapping-math",
    b"probe-stack",
    b"stack-protector-buffer-size",
    b"target-cpu",
    b"target-features",
    b"tune-cpu",
];

/// The module flags that ask for hardened code.
pub(crate) const HARDENING_FLAGS: [&str; 2] = ["cf-protection-branch", "kcfi"];

/// Parts of the names of the CPU features that ask for hardened code.
const HARDENING_FEATURES: [&str; 4] = ["retpoline", "lvi", "seses", "harden"];

/// Whether any pass can be left out for `target`. Only those of x86-64 have been examined.
fn is_ordinary(target: &Target) -> bool {
    let hardened = !target.is_host() && hardens(target.features());
    target.triple().starts_with("x86_64") && !hardened
}

/// What the module uses, erring towards everything.
pub(crate) fn take(ir: Ir<'_>, target: &Target) -> Constructs {
    let mut found = Constructs::empty();
    for function in ir.functions() {
        found |= function.constructs();
        if is_special(function) {
            found |= Constructs::SPECIAL;
        }
    }
    if !ir.assembly().is_empty()
        || ["llvm.dbg.cu", "llvm.pseudo_probe_desc"].iter().any(|name| ir.has_named_metadata(name))
    {
        found |= Constructs::STATEFUL;
    }
    if found.intersects(Constructs::SPECIAL | Constructs::STATEFUL)
        || HARDENING_FLAGS.iter().any(|flag| ir.has_flag(flag))
        || !is_ordinary(target)
    {
        found |= !Constructs::STATEFUL;
    }
    found
}

fn is_special(function: Function<'_>) -> bool {
    function.has_body()
        && (function.has_metadata()
            || has_hardening_attribute(function)
            || function.text_attribute_keys().any(|key| !ORDINARY_ATTRIBUTES.contains(&key))
            || hardens(&String::from_utf8_lossy(function.text_attribute("target-features"))))
}

pub(crate) fn has_hardening_attribute(function: Function<'_>) -> bool {
    static HARDENING: LazyLock<[Attribute; 3]> = LazyLock::new(|| {
        ["safestack", "speculative_load_hardening", "fn_ret_thunk_extern"].map(Attribute::named)
    });
    HARDENING.iter().any(|&attribute| function.has(attribute))
}

pub(crate) fn hardens(features: &str) -> bool {
    HARDENING_FEATURES.iter().any(|word| features.contains(word))
}

/// Whether a module with these constructs needs the pass that LLVM calls `name`.
pub(crate) fn needs_pass(found: Constructs, name: &[u8]) -> bool {
    // These can be expanded into loops.
    let loops =
        Constructs::LOOPS | Constructs::ATOMICS | Constructs::INTRINSICS | Constructs::OTHER_TYPES;
    found.intersects(match name {
        b"mergeicmps" => Constructs::BRANCHES,
        b"unreachableblockelim" => Constructs::BRANCHES | loops,
        b"expand-memcmp" => Constructs::BRANCHES | Constructs::MEMORY_COMPARISONS,
        b"loop-simplify" | b"canon-freeze" | b"loop-reduce" => loops,
        b"early-machinelicm" | b"machinelicm" => loops,
        b"atomic-expand" => Constructs::ATOMICS,
        b"dwarf-eh-prepare" | b"funclet-layout" => Constructs::EXCEPTIONS,
        b"pre-isel-intrinsic-lowering"
        | b"scalarize-masked-mem-intrin"
        | b"expand-reductions"
        | b"objc-arc-contract"
        | b"stack-coloring"
        | b"stackmap-liveness"
        | b"fixup-statepoint-caller-saved"
        | b"remove-loads-into-fake-uses" => Constructs::INTRINSICS,
        b"expand-ir-insts"
        | b"replace-with-veclib"
        | b"partially-inline-libcalls"
        | b"interleaved-access"
        | b"x86-partial-reduction"
        | b"x86-domain-reassignment"
        | b"x86-fp-stackifier"
        | b"X86 insert wait instruction"
        | b"x86-lower-amx-intrinsics"
        | b"x86-lower-amx-type"
        | b"tilepreconfig"
        | b"x86-tile-config"
        | b"x86-fast-pre-tile-config"
        | b"x86-fast-tile-config"
        | b"x86-lower-tile-copy" => Constructs::OTHER_TYPES | Constructs::INTRINSICS,
        // Garbage collection, inline assembly and debug information.
        b"gc-lowering"
        | b"shadow-stack-gc-lowering"
        | b"gc-analysis"
        | b"callbrprepare"
        | b"x86argumentstackrebase"
        | b"removeredundantdebugvalues"
        | b"livedebugvalues"
        // Instrumentation.
        | b"post-inline-ee-instrument"
        | b"fentry-insert"
        | b"xray-instrumentation"
        | b"patchable-function"
        | b"machine-sanmd"
        | b"pseudo-probe-inserter"
        // Hardening.
        | b"safe-stack"
        | b"kcfi"
        | b"unpack-mi-bundles"
        | b"indirectbr-expand"
        | b"x86-slh"
        | b"x86-seses"
        | b"x86-lvi-load"
        | b"x86-lvi-ret"
        | b"x86-return-thunks"
        | b"X86 Indirect Thunks"
        | b"X86 Indirect Branch Tracking"
        // Those that only report, or only act for other architectures.
        | b"stack-frame-layout"
        | b"regallocscoringpass"
        | b"localstackalloc"
        | b"early-ifcvt"
        | b"detect-dead-lanes"
        | b"rename-independent-subregs" => Constructs::SPECIAL,
        _ => return true,
    })
}
