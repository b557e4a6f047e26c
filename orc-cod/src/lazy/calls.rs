//! Letting the calls of last-tier code skip the stubs.
//!
//! A callee that will never move again is called directly. Any other is called through its slot.
//! That holds for the functions of every module of the layer.

use std::ffi::CString;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Acquire;

use foldhash::HashSet;
use orc_core::{Absolute, Address, Result};
use orc_layers::Module;
use orc_layers::extract::{GlobalId, Linkage};
use orc_layers::llvm_sys::core::*;
use orc_layers::llvm_sys::prelude::{LLVMModuleRef, LLVMValueRef};
use orc_layers::llvm_sys::{LLVMAtomicOrdering, LLVMAttributeFunctionIndex};

use super::LazyModule;
use crate::piece::Piece;
use crate::source::Lease;

/// A quicker way to a function than its stub.
#[derive(Clone, Copy)]
enum Shortcut {
    Body(Address),
    Slot(Address),
}

/// Which of those a piece's calls to a function have been compiled for.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) enum Route {
    Direct(GlobalId),
    ThroughSlot(GlobalId),
}

impl LazyModule {
    /// Changes the calls that `module`, which is `piece`, makes to stubs.
    pub(super) fn skip_stubs(
        &self,
        lease: &Lease<'_>,
        piece: &Piece,
        module: &mut Module,
    ) -> Result<Vec<Route>> {
        let mut callees = HashSet::default();
        for &caller in piece.members.iter().chain(&piece.templates) {
            callees.extend(lease.contents(caller)?.calls.iter().map(|call| call.callee));
        }
        // The inliner must still be able to tell which calls are to a template.
        callees.retain(|id| !piece.templates.contains(id) && !piece.defines(*id));
        let mut callees = Vec::from_iter(callees);
        callees.sort_unstable();

        let (mut changes, mut routes) = (Vec::new(), Vec::new());
        for (&id, stub) in callees.iter().zip(self.addresses_of(&callees)) {
            let Some(shortcut) = stub.and_then(|stub| self.shortcut(stub)) else { continue };
            changes.push((self.name_in_ir(id), self.define_shortcut(id, shortcut)?, shortcut));
            routes.push(match shortcut {
                Shortcut::Body(_) => Route::Direct(id),
                Shortcut::Slot(_) => Route::ThroughSlot(id),
            });
        }
        if !changes.is_empty() {
            module.with_raw(|module| {
                for (callee, name, shortcut) in &changes {
                    // SAFETY: the module is locked.
                    unsafe { reroute(module, callee, name, *shortcut) };
                }
            })?;
        }
        Ok(routes)
    }

    /// Defines what a piece from another run calls by, and tells whether that could be done. It
    /// cannot if another module's function had a stub then, and has none now.
    pub(super) fn restore_routes(&self, routes: &[Route]) -> Result<bool> {
        let callees = routes.iter().map(|&(Route::Direct(id) | Route::ThroughSlot(id))| id);
        let callees: Vec<_> = callees.collect();
        for ((route, &id), address) in routes.iter().zip(&callees).zip(self.addresses_of(&callees))
        {
            let shortcut = address.and_then(|address| match (route, self.shortcut(address)) {
                (Route::Direct(_), Some(body @ Shortcut::Body(_))) => Some(body),
                // Its last body is yet to come, but its address can always be called.
                (Route::Direct(_), _) => Some(Shortcut::Body(address)),
                (Route::ThroughSlot(_), _) => {
                    Some(Shortcut::Slot(self.layer.module_at(address)?.function_at(address)?.1))
                }
            });
            let Some(shortcut) = shortcut else { return Ok(false) };
            self.define_shortcut(id, shortcut)?;
        }
        Ok(true)
    }

    /// What the names of `functions` stand for in this module.
    fn addresses_of(&self, functions: &[GlobalId]) -> impl Iterator<Item = Option<Address>> {
        let outline = &self.source.outline;
        let bound = self.bindings.addresses(functions.iter().map(|&id| &outline[id].symbol));
        functions.iter().zip(bound).map(|(&id, bound)| {
            if outline[id].linkage == Linkage::Local { self.stub(id) } else { bound }
        })
    }

    fn name_in_ir(&self, id: GlobalId) -> Vec<u8> {
        let outline = &self.source.outline;
        [&outline[id].name, self.tag.suffix(outline, id).as_bytes()].concat()
    }

    fn shortcut(&self, stub: Address) -> Option<Shortcut> {
        let module = self.layer.module_at(stub)?;
        let (function, slot) = module.function_at(stub)?;
        Some(match module.state(function).last_body.load(Acquire) {
            0 => Shortcut::Slot(slot),
            body => Shortcut::Body(Address::new(body)),
        })
    }

    /// Gives the shortcut to a callee a name in the annex.
    fn define_shortcut(&self, callee: GlobalId, shortcut: Shortcut) -> Result<CString> {
        let (kind, value) = match shortcut {
            Shortcut::Body(body) => ("direct", Absolute::function(body)),
            Shortcut::Slot(slot) => ("slot", Absolute::data(slot)),
        };
        let name = self.tag.helper(&format!("{kind}.{}", callee.index()));
        // SAFETY: both live as long as the stub, which this module's code keeps alive.
        unsafe { self.define_helper(&name, value) }?;
        Ok(CString::new(name).expect("a tag has no zero in it"))
    }
}

/// Makes the calls to `callee` go by the symbol `name`. Other uses are left with its address.
///
/// # Safety
///
/// The module's context is locked.
unsafe fn reroute(module: LLVMModuleRef, callee: &[u8], name: &CString, shortcut: Shortcut) {
    // SAFETY: every handle is of the module or its context, and only calls are treated as such.
    unsafe {
        let callee = LLVMGetNamedFunctionWithLength(module, callee.as_ptr().cast(), callee.len());
        if callee.is_null() {
            return;
        }
        let context = LLVMGetModuleContext(module);
        let (pointer, builder) = (LLVMTypeOf(callee), LLVMCreateBuilderInContext(context));
        let global = match shortcut {
            Shortcut::Slot(_) => LLVMAddGlobal(module, pointer, name.as_ptr()),
            Shortcut::Body(_) => {
                let body = LLVMAddFunction(module, name.as_ptr(), LLVMGlobalGetValueType(callee));
                LLVMSetFunctionCallConv(body, LLVMGetFunctionCallConv(callee));
                body
            }
        };
        for call in calls_to(callee) {
            copy_attributes(callee, call);
            let mut target = global;
            if let Shortcut::Slot(_) = shortcut {
                LLVMPositionBuilderBefore(builder, call);
                target = LLVMBuildLoad2(builder, pointer, global, c"".as_ptr());
                LLVMSetOrdering(target, LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic);
            }
            LLVMSetOperand(call, LLVMGetNumOperands(call).unsigned_abs() - 1, target);
        }
        LLVMDisposeBuilder(builder);
    }
}

/// The calls of the function that have its own type.
///
/// # Safety
///
/// The function's context is locked.
unsafe fn calls_to(function: LLVMValueRef) -> Vec<LLVMValueRef> {
    let mut calls = Vec::new();
    // SAFETY: the walk stops at the end of the list, and only calls are asked for their callee.
    unsafe {
        let mut next = LLVMGetFirstUse(function);
        while !next.is_null() {
            let user = LLVMGetUser(next);
            let is_call = !LLVMIsACallInst(user).is_null() || !LLVMIsAInvokeInst(user).is_null();
            if is_call
                && next == LLVMGetOperandUse(user, LLVMGetNumOperands(user).unsigned_abs() - 1)
                && LLVMGetCalledFunctionType(user) == LLVMGlobalGetValueType(function)
            {
                calls.push(user);
            }
            next = LLVMGetNextUse(next);
        }
    }
    calls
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
    // SAFETY: LLVM only reads the name.
    let kind_of =
        |it: &str| unsafe { LLVMGetEnumAttributeKindForName(it.as_ptr().cast(), it.len()) };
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
