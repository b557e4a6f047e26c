//! Bitcode that stays open, so that its bodies can be read one at a time.

use std::cell::{Cell, OnceCell};
use std::ptr::null_mut;

use foldhash::HashMap;
use llvm_sys::LLVMLinkage::*;
use llvm_sys::LLVMValueKind::*;
use llvm_sys::comdat::LLVMGetComdat;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMValueRef;

use super::notes::Site;
use super::owned::{blame_bitcode, check};
use super::{Attribute, Global, Ir, Kind, LazyModule, exit, shim};
use crate::Error;
use crate::extract::{DebugInfo, Entry, GlobalId, GlobalKind, Inlining, Linkage, Outline, WHOLE};
use crate::summary::Naming;

/// A module whose globals are numbered, in the same way wherever it is opened.
pub(crate) struct Source {
    pub(super) module: LazyModule,
    /// Whether it has lost debug information or definitions.
    is_changed: Cell<bool>,
    globals: Vec<(LLVMValueRef, Kind)>,
    ids: HashMap<LLVMValueRef, GlobalId>,
    pub(super) sites: OnceCell<Vec<Site>>,
}

// SAFETY: the globals are touched only under the lock of the module's context.
unsafe impl Send for Source {}

impl Source {
    pub(crate) fn new(module: LazyModule, debug_info: DebugInfo) -> Result<Self, Error> {
        let globals = module.enter(|ir| {
            // SAFETY: the module is locked, and its bitcode is still there.
            unsafe {
                check(shim::orc_load_metadata(ir.raw()))?;
                shim::orc_set_checkpoint(LLVMGetModuleContext(ir.raw()), exit::checkpoint);
            }
            // Before anything is stripped, so that the numbers do not depend on that.
            let globals = ir.globals().map(|global| (global.raw(), global.kind())).collect();
            let (is_current, strips) =
                (ir.declares_current_debug_info(), debug_info == DebugInfo::Strip);
            if strips || !is_current {
                ir.strip_debug_info();
            }
            Ok((globals, strips && is_current))
        });
        let (globals, is_stripped): (Vec<_>, _) = globals.map_err(blame_bitcode)?;
        let ids = globals.iter().zip(0..).map(|(&(raw, _), id)| (raw, GlobalId(id))).collect();
        Ok(Self { module, is_changed: is_stripped.into(), globals, ids, sites: OnceCell::new() })
    }

    /// The module, unless it is no longer what the bitcode says.
    pub(crate) fn into_module(self) -> Option<LazyModule> {
        (!self.is_changed.get() && self.is_sound()).then_some(self.module)
    }

    /// `ir` proves that the module is locked.
    pub(super) fn global<'a>(&self, _ir: Ir<'a>, id: GlobalId) -> Global<'a> {
        let (raw, kind) = self.globals[id.index()];
        // SAFETY: it is a global of that kind, and the module loses none.
        unsafe { Global::new(raw, kind) }
    }

    /// None for an intrinsic that was declared in order to upgrade a body.
    pub(super) fn id_of(&self, global: LLVMValueRef) -> Option<GlobalId> {
        self.ids.get(&global).copied()
    }

    pub(super) fn load(global: Global<'_>) -> Result<(), Error> {
        // SAFETY: the global's module is locked, and its bitcode is still there.
        unsafe { check(shim::orc_load_body(global.raw())) }
    }

    pub(crate) fn unload(&self, id: GlobalId) -> Result<(), Error> {
        self.module.enter(|ir| {
            let global = self.global(ir, id);
            if global.kind() == Kind::Function {
                // SAFETY: it is a function, its module is locked, and its bitcode is still there.
                unsafe { shim::orc_unload_body(global.raw()) };
            }
            Ok(())
        })
    }

    pub(crate) fn forget(&self, globals: &[GlobalId]) -> Result<(), Error> {
        self.is_changed.update(|was| was || !globals.is_empty());
        self.module.enter(|ir| {
            for global in globals.iter().map(|&id| self.global(ir, id)) {
                match global.kind() {
                    // SAFETY: it is a function, and its module is locked.
                    Kind::Function => unsafe { shim::orc_delete_body(global.raw()) },
                    // SAFETY: likewise for a variable.
                    Kind::Variable => unsafe { LLVMSetInitializer(global.raw(), null_mut()) },
                    Kind::Alias | Kind::Indirect => continue,
                }
                global.set_linkage(LLVMExternalLinkage);
            }
            Ok(())
        })
    }

    /// Whether the module can be used, which it cannot after a fatal error in its context.
    pub(crate) fn is_sound(&self) -> bool {
        self.module.enter(|_| Ok(())).is_ok()
    }

    pub(crate) fn has_pieces(&self) -> bool {
        self.module.context().is_shared()
    }

    pub(crate) fn outline(&self) -> Result<Outline, Error> {
        self.module.enter(|ir| {
            let naming = Naming::of(ir);
            let [always, never, hint, naked] =
                ["alwaysinline", "noinline", "inlinehint", "naked"].map(Attribute::named);
            let mut groups = HashMap::default();
            let describe = |id| {
                let global = self.global(ir, id);
                let function = global.as_function().filter(|_| global.kind() == Kind::Function);
                let has = |attribute| function.is_some_and(|function| function.has(attribute));
                let (raw, is_object) =
                    (global.raw(), matches!(global.kind(), Kind::Function | Kind::Variable));
                // SAFETY: each question is put only to the kinds of global that it applies to.
                unsafe {
                    let group = is_object.then(|| LLVMGetComdat(raw)).filter(|it| !it.is_null());
                    let kind = match global.kind() {
                        Kind::Function => GlobalKind::Function,
                        // CUDA's `__constant__` is constant to a kernel, but the host writes it.
                        Kind::Variable if LLVMIsExternallyInitialized(raw) != 0 => {
                            GlobalKind::Variable
                        }
                        Kind::Variable if LLVMIsGlobalConstant(raw) != 0 => GlobalKind::Constant,
                        Kind::Variable => GlobalKind::Variable,
                        Kind::Alias => GlobalKind::Alias { of: self.aliased_function(raw) },
                        Kind::Indirect => GlobalKind::Indirect,
                    };
                    Entry {
                        symbol: naming.of_global(global.name()),
                        name: global.name().into(),
                        kind,
                        linkage: linkage_of(global, naming),
                        strength: global.strength(),
                        address_space: LLVMGetPointerAddressSpace(LLVMTypeOf(raw)),
                        leader: group.map(|group| *groups.entry(group).or_insert(id)),
                        section: global.section().into(),
                        alignment: if is_object { LLVMGetAlignment(raw) } else { 0 },
                        has_prefix: function.is_some() && LLVMHasPrefixData(raw) != 0,
                        is_naked: has(naked),
                        inlining: match (has(always), has(never)) {
                            (true, _) => Inlining::Always,
                            (_, true) => Inlining::Never,
                            _ if has(hint) || is_of_header(global) => Inlining::Expected,
                            _ => Inlining::Allowed,
                        },
                    }
                }
            };
            let entries = (0..self.globals.len() as u32).map(GlobalId).map(describe).collect();
            let has_debug_info = ir.has_named_metadata("llvm.dbg.cu");
            let (triple, is_whole) = (ir.triple(), ir.has_named_metadata(&WHOLE.to_string_lossy()));
            Ok(Outline { entries, assembly: ir.assembly(), has_debug_info, triple, is_whole })
        })
    }

    /// The function whose very address a chain of aliases stands for.
    ///
    /// # Safety
    ///
    /// `alias` is a value of the module, which is locked.
    unsafe fn aliased_function(&self, mut alias: LLVMValueRef) -> Option<GlobalId> {
        // Bounded, because a cycle is refused only when a piece is verified.
        for _ in &self.globals {
            // SAFETY: only an alias is asked for its aliasee.
            match unsafe { LLVMGetValueKind(alias) } {
                // SAFETY: as above.
                LLVMGlobalAliasValueKind => alias = unsafe { LLVMAliasGetAliasee(alias) },
                LLVMFunctionValueKind => return self.id_of(alias),
                _ => break,
            }
        }
        None
    }
}

fn is_of_header(global: Global<'_>) -> bool {
    matches!(
        global.linkage(),
        LLVMLinkOnceODRLinkage | LLVMWeakODRLinkage | LLVMAvailableExternallyLinkage
    )
}

fn linkage_of(global: Global<'_>, naming: Naming) -> Linkage {
    match global.linkage() {
        LLVMAvailableExternallyLinkage => Linkage::Template,
        _ if !global.is_emitted() => Linkage::Declared,
        _ if global.is_reserved() => Linkage::Reserved,
        _ if naming.is_local(global) => Linkage::Local,
        LLVMExternalLinkage | LLVMLinkOnceODRLinkage | LLVMWeakODRLinkage => Linkage::Exact,
        _ => Linkage::Replaceable,
    }
}
