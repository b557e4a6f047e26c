//! What keeps two modules from being joined.
//!
//! LLVM's mover notices these only when it has moved the functions, and cannot take that back.

use foldhash::{HashMap, HashSet};
use llvm_sys::LLVMLinkage::LLVMAppendingLinkage;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMValueRef;
use orc_core::Name;

use crate::extract::{EditError, Strength};
use crate::llvm::copy::FLAGS;
use crate::llvm::{Global, Ir, shim};

// How a module flag is merged, as the language reference numbers the ways.
const ERROR: u64 = 1;
const WARNING: u64 = 2;
const REQUIRE: u64 = 3;
const OVERRIDE: u64 = 4;
const MAX: u64 = 7;
const MIN: u64 = 8;

/// Both modules are valid, and in one context.
pub(super) fn check_agreement(from: Ir<'_>, into: Ir<'_>) -> Result<(), EditError> {
    for global in from.globals().filter(|it| !it.is_local()) {
        let Some(rival) = into.find(global.name()).filter(|it| !it.is_local()) else { continue };
        let (pair, name) = ([global, rival], || Name::new(global.name()));
        if pair.iter().any(|it| it.linkage() == LLVMAppendingLinkage) {
            if pair.iter().all(|it| it.is_emitted()) && table_form(global) != table_form(rival) {
                let message = format!("they have `{}` in different forms", name());
                return Err(EditError::Incompatible { message });
            }
        } else if pair.iter().all(|it| it.is_emitted() && it.strength() == Strength::Strong) {
            return Err(EditError::NameTaken { name: name() });
        }
    }
    let [new, old] = [from, into].map(Flags::of);
    for &(key, flag) in &new.values {
        let is_required = new.required.contains(&key) || old.required.contains(&key);
        if old.by_key.get(&key).is_some_and(|&other| !flag.merges_with(other, is_required)) {
            // SAFETY: the key of a valid flag is a string, which is copied at once.
            let key = Name::new(unsafe { shim::borrow(|length| LLVMGetMDString(key, length)) });
            let message = format!("they disagree on the module flag '{key}'");
            return Err(EditError::Incompatible { message });
        }
    }
    Ok(())
}

/// All that two tables must have in common for one to be appended to the other.
fn table_form(table: Global<'_>) -> Option<impl PartialEq> {
    let raw = table.raw();
    // SAFETY: in a valid module, only a variable that is an array has this linkage.
    (table.linkage() == LLVMAppendingLinkage).then(|| unsafe {
        let types = [LLVMTypeOf(raw), LLVMGetElementType(LLVMGlobalGetValueType(raw))];
        let storage = (LLVMIsGlobalConstant(raw), LLVMGetAlignment(raw), table.section().to_vec());
        (types, storage, LLVMGetVisibility(raw), LLVMGetUnnamedAddress(raw))
    })
}

/// Equal keys, and equal values, are the same object in one context.
#[derive(Default)]
struct Flags {
    /// In the module's order, so that an error always names the same one.
    values: Vec<(LLVMValueRef, Flag)>,
    by_key: HashMap<LLVMValueRef, Flag>,
    /// The keys whose values another flag insists on.
    required: HashSet<LLVMValueRef>,
}

#[derive(Clone, Copy)]
struct Flag {
    behavior: u64,
    value: LLVMValueRef,
}

impl Flags {
    fn of(ir: Ir<'_>) -> Self {
        let mut flags = Self::default();
        for node in ir.named_metadata(FLAGS) {
            // SAFETY: a valid flag is a number, a key and a value, and a requirement's is a pair.
            unsafe {
                let node = LLVMMetadataAsValue(LLVMGetModuleContext(ir.raw()), node);
                let [behavior, key, value] = [0, 1, 2].map(|at| LLVMGetOperand(node, at));
                match LLVMConstIntGetZExtValue(behavior) {
                    REQUIRE => _ = flags.required.insert(LLVMGetOperand(value, 0)),
                    behavior => flags.values.push((key, Flag { behavior, value })),
                }
            }
        }
        flags.by_key.extend(flags.values.iter().copied());
        flags
    }
}

impl Flag {
    fn merges_with(self, other: Self, is_required: bool) -> bool {
        let is_same = self.value == other.value;
        match (self.behavior, other.behavior) {
            _ if is_required && !is_same => false,
            (ERROR, ERROR) | (OVERRIDE, OVERRIDE) => is_same,
            (OVERRIDE, _) | (_, OVERRIDE) | (WARNING, MAX | MIN) | (MAX | MIN, WARNING) => true,
            (one, other) => one == other,
        }
    }
}
