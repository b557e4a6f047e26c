//! Sending the calls of a function another way to the same code.

use std::sync::LazyLock;

use llvm_sys::LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic;
use llvm_sys::LLVMAttributeFunctionIndex;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMValueRef;
use orc_core::Name;

use super::ir::list;
use super::{Attribute, Function};
use crate::extract::Via;

impl Function<'_> {
    /// Makes the calls that have its own type go `via` a new declaration.
    pub(crate) fn reroute_calls(self, via: &Via) {
        let (callee, unnamed) = (self.raw(), c"".as_ptr());
        // SAFETY: every handle is of the module or its context, and a call's last operand is its callee.
        unsafe {
            let (module, pointer) = (LLVMGetGlobalParent(callee), LLVMTypeOf(callee));
            let global = match via {
                Via::Slot(name) => named(LLVMAddGlobal(module, pointer, unnamed), name),
                Via::Function(name) => {
                    let body = LLVMAddFunction(module, unnamed, LLVMGlobalGetValueType(callee));
                    LLVMSetFunctionCallConv(body, LLVMGetFunctionCallConv(callee));
                    named(body, name)
                }
            };
            let builder = LLVMCreateBuilderInContext(self.context());
            for call in calls_to(self) {
                copy_attributes(callee, call);
                let mut target = global;
                if let Via::Slot(_) = via {
                    LLVMPositionBuilderBefore(builder, call);
                    target = LLVMBuildLoad2(builder, pointer, global, unnamed);
                    LLVMSetOrdering(target, LLVMAtomicOrderingMonotonic);
                }
                LLVMSetOperand(call, LLVMGetNumOperands(call).unsigned_abs() - 1, target);
            }
            LLVMDisposeBuilder(builder);
        }
    }
}

/// # Safety
///
/// `global` is new, and this thread holds its context.
pub(super) unsafe fn named(global: LLVMValueRef, name: &Name) -> LLVMValueRef {
    // SAFETY: LLVM copies the name, and nothing has borrowed an earlier one.
    unsafe { LLVMSetValueName2(global, name.as_bytes().as_ptr().cast(), name.as_bytes().len()) };
    global
}

/// The calls of the function that have its own type.
fn calls_to(function: Function<'_>) -> Vec<LLVMValueRef> {
    let function = function.raw();
    // SAFETY: nothing changes during the walk, and only calls are asked for their callee.
    unsafe {
        let calls = list(LLVMGetFirstUse(function), LLVMGetNextUse).filter_map(|place| {
            let user = LLVMGetUser(place);
            let is_call = !LLVMIsACallInst(user).is_null() || !LLVMIsAInvokeInst(user).is_null();
            (is_call
                && place == LLVMGetOperandUse(user, LLVMGetNumOperands(user).unsigned_abs() - 1)
                && LLVMGetCalledFunctionType(user) == LLVMGlobalGetValueType(function))
            .then_some(user)
        });
        calls.collect()
    }
}

/// Tells a call what the callee's declaration did: how arguments are passed, and what it never does.
///
/// # Safety
///
/// `call` is a call of the type of `callee`, and their context is locked.
unsafe fn copy_attributes(callee: LLVMValueRef, call: LLVMValueRef) {
    let kinds = &*KINDS;
    // SAFETY: each place is one that both have, and there is room for every attribute.
    unsafe {
        let parameters = 0..=LLVMCountParams(callee);
        let has = |place, kind| !LLVMGetCallSiteEnumAttribute(call, place, kind).is_null();
        let writes = parameters.clone().any(|place| has(place, kinds.writable));
        for place in parameters.chain([LLVMAttributeFunctionIndex]) {
            let count = LLVMGetAttributeCountAtIndex(callee, place);
            let mut attributes = vec![std::ptr::null_mut(); count as usize];
            LLVMGetAttributesAtIndex(callee, place, attributes.as_mut_ptr());
            for attribute in attributes.into_iter().filter(|&it| LLVMIsStringAttribute(it) == 0) {
                let kind = LLVMGetEnumAttributeKind(attribute);
                let rivals = kinds.exclusive.iter().filter(|rivals| rivals.contains(&kind));
                let clashes = rivals.flatten().chain([&kind]).any(|&other| has(place, other))
                    || kind == kinds.writable
                    || (kind == kinds.memory && writes);
                if !clashes
                    && (place != LLVMAttributeFunctionIndex || kinds.of_calls.contains(&kind))
                {
                    LLVMAddCallSiteAttribute(call, place, attribute);
                }
            }
        }
    }
}

/// LLVM's numbers for attributes.
struct Kinds {
    /// Those of a whole function that mean the same on a call of it.
    of_calls: Vec<u32>,
    /// Sets of which the verifier allows only one in a place, though each may be true.
    exclusive: [Vec<u32>; 3],
    /// A call cannot have both these, unless the second lets it write through its arguments.
    writable: u32,
    memory: u32,
}

static KINDS: LazyLock<Kinds> = LazyLock::new(|| {
    let kind_of = |name: &str| Attribute::named(name).kind();
    let all = |names: &str| names.split(' ').map(kind_of).collect();
    Kinds {
        of_calls: all(
            "cold convergent memory nofree noreturn nosync nounwind returns_twice willreturn",
        ),
        exclusive: ["readnone readonly writeonly writable", "zeroext signext noext", "hot cold"]
            .map(all),
        writable: kind_of("writable"),
        memory: kind_of("memory"),
    }
});
