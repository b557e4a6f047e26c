//! Redirecting, merging and inlining the calls of a function.

use std::collections::hash_map::Entry;
use std::sync::LazyLock;

use foldhash::HashMap;
use llvm_sys::LLVMOpcode::{LLVMCall, LLVMInvoke};
use llvm_sys::LLVMTypeKind::LLVMVoidTypeKind;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMAttributeRef, LLVMValueRef};
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMAttributeReturnIndex};

use super::arguments::INFERRED;
use super::ir::list;
use super::{Attribute, Function, Global, shim};

/// These change what a pointer argument means, so a caller and its callee must agree on them.
static INDIRECT: LazyLock<[Attribute; 4]> =
    LazyLock::new(|| ["byval", "sret", "inalloca", "preallocated"].map(Attribute::named));

/// These say only how a value is passed, so a caller can do as its callee asks.
static PASSING: LazyLock<[Attribute; 9]> = LazyLock::new(|| {
    [
        "zeroext",
        "signext",
        "inreg",
        "nest",
        "byref",
        "alignstack",
        "swiftself",
        "swiftasync",
        "swifterror",
    ]
    .map(Attribute::named)
});

/// A call or an invoke of a global by its name.
#[derive(Clone, Copy)]
pub(crate) struct DirectCall<'a> {
    raw: LLVMValueRef,
    pub(crate) callee: Global<'a>,
}

impl<'a> Function<'a> {
    pub(crate) fn calls(self) -> Vec<DirectCall<'a>> {
        // SAFETY: nothing changes during the walk, and only calls are asked for their callee.
        unsafe {
            list(LLVMGetFirstBasicBlock(self.raw()), LLVMGetNextBasicBlock)
                .flat_map(|block| list(LLVMGetFirstInstruction(block), LLVMGetNextInstruction))
                .filter(|&raw| matches!(LLVMGetInstructionOpcode(raw), LLVMCall | LLVMInvoke))
                .filter_map(|raw| {
                    Some(DirectCall { raw, callee: Global::of(LLVMGetCalledValue(raw))? })
                })
                .collect()
        }
    }

    /// Inlines the calls that it has now to functions that `is_wanted` picks, where that can be
    /// done. Tells how many. All the functions must be valid.
    pub(crate) fn inline_calls(self, is_wanted: impl Fn(Global<'a>) -> bool) -> usize {
        let calls = self.calls().into_iter().filter(|call| is_wanted(call.callee));
        // SAFETY: inlining erases no call of the caller but the one inlined.
        calls.filter(|call| unsafe { shim::orc_inline_call(call.raw) }).count()
    }

    /// Replaces each call to an `is_pure` function by an earlier one with the same arguments, if no
    /// path avoids that. The function must be valid.
    pub(crate) fn merge_calls(self, is_pure: impl Fn(Global<'a>) -> bool) {
        let mut calls = self.calls();
        calls.retain(|call| is_pure(call.callee));
        if calls.len() < 2 {
            return;
        }
        // SAFETY: the tree is asked only about this function, which keeps its blocks until it goes.
        unsafe {
            let tree = shim::orc_create_dominators(self.raw());
            let rank = |call: &DirectCall<'_>| shim::orc_dominator_rank(tree, call.raw);
            calls.retain(|call| {
                rank(call) >= 0 && LLVMGetTypeKind(LLVMTypeOf(call.raw)) != LLVMVoidTypeKind
            });
            // In this order, a call that does not dominate the next of its kind dominates no later
            // one, and the arguments of a call have been merged before it is.
            calls.sort_by_key(rank);
            let (mut latest, mut merged) = (HashMap::default(), Vec::new());
            for DirectCall { raw, callee } in calls {
                let arguments = (0..LLVMGetNumArgOperands(raw)).map(|at| LLVMGetOperand(raw, at));
                let arguments: Vec<_> = arguments.collect();
                match latest.entry((callee.raw(), LLVMGetCalledFunctionType(raw), arguments)) {
                    Entry::Occupied(earlier) if shim::orc_dominates(tree, *earlier.get(), raw) => {
                        LLVMReplaceAllUsesWith(raw, *earlier.get());
                        merged.push(raw);
                    }
                    entry => drop(entry.insert_entry(raw)),
                }
            }
            shim::orc_dispose_dominators(tree);
            merged.into_iter().for_each(|call| shim::orc_erase_call(call));
        }
    }
}

impl DirectCall<'_> {
    /// The types of the call and of `function`, as text, unless the call could go there.
    pub(crate) fn mismatch(self, function: Function<'_>) -> Option<[String; 2]> {
        // SAFETY: this is a call, that is a function, and their attributes are read in range.
        unsafe {
            let types =
                [LLVMGetCalledFunctionType(self.raw), LLVMGlobalGetValueType(function.raw())];
            let count = types.map(|it| LLVMCountParamTypes(it)).into_iter().min().unwrap_or(0);
            let indirect = |get: &dyn Fn(u32, u32) -> LLVMAttributeRef| {
                let all = (1..=count).flat_map(|at| INDIRECT.map(|kind| (at, kind.0)));
                let present = all.filter(|&(at, kind)| !get(at, kind).is_null());
                let size = |(at, kind)| {
                    let layout = llvm_sys::target::LLVMGetModuleDataLayout(LLVMGetGlobalParent(
                        function.raw(),
                    ));
                    let pointee = LLVMGetTypeAttributeValue(get(at, kind));
                    (at - 1, kind, llvm_sys::target::LLVMABISizeOfType(layout, pointee))
                };
                present.map(size).collect::<Vec<_>>()
            };
            let passed = [
                indirect(&|at, kind| LLVMGetCallSiteEnumAttribute(self.raw, at, kind)),
                indirect(&|at, kind| LLVMGetEnumAttributeAtIndex(function.raw(), at, kind)),
            ];
            let describe = |side: usize| {
                let text = shim::take_message(LLVMPrintTypeToString(types[side]));
                let notes = passed[side].iter().map(|(at, _, size)| {
                    format!(" with {size} bytes passed in memory at parameter {at}")
                });
                text.into_iter().chain(notes).collect()
            };
            (types[0] != types[1] || passed[0] != passed[1]).then(|| [0, 1].map(describe))
        }
    }

    /// Has the call go to `function`, and forgets what was known of its old callee.
    pub(crate) fn redirect(self, function: Function<'_>) {
        let (call, function) = (self.raw, function.raw());
        // SAFETY: the callee is the last operand of a call, and attributes are read in range.
        unsafe {
            LLVMSetOperand(call, LLVMGetNumOperands(call).unsigned_abs() - 1, function);
            LLVMSetInstructionCallConv(call, LLVMGetFunctionCallConv(function));
            let range = LLVMGetMDKindIDInContext(LLVMGetValueContext(call), c"range".as_ptr(), 5);
            LLVMSetMetadata(call, range, std::ptr::null_mut());
            let unwanted = ["noinline", "builtin", "allocsize"].map(Attribute::named);
            for kind in INFERRED.iter().chain(&unwanted) {
                LLVMRemoveCallSiteEnumAttribute(call, LLVMAttributeFunctionIndex, kind.0);
            }
            for at in LLVMAttributeReturnIndex..=LLVMCountParams(function) {
                let is_indirect = INDIRECT
                    .iter()
                    .any(|it| !LLVMGetCallSiteEnumAttribute(call, at, it.0).is_null());
                let alignment = (!is_indirect).then(|| Attribute::named("align"));
                for kind in INFERRED.iter().chain(&*PASSING).chain(&alignment) {
                    LLVMRemoveCallSiteEnumAttribute(call, at, kind.0);
                }
                let asked = PASSING.map(|kind| LLVMGetEnumAttributeAtIndex(function, at, kind.0));
                for attribute in asked.into_iter().filter(|it| !it.is_null()) {
                    LLVMAddCallSiteAttribute(call, at, attribute);
                }
            }
        }
    }
}

impl Function<'_> {
    /// Whether the parameter is the address of memory that the call itself provides.
    pub(super) fn is_indirect(self, parameter: u32) -> bool {
        // SAFETY: this is a function. Attributes count parameters from one.
        let get = |kind| unsafe { LLVMGetEnumAttributeAtIndex(self.raw(), parameter + 1, kind) };
        INDIRECT.iter().any(|kind| !get(kind.0).is_null())
    }
}
