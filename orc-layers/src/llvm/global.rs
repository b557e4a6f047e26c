//! A view of a function, variable, alias or indirect function.

use std::marker::PhantomData;

use llvm_sys::comdat::{LLVMComdatSelectionKind, LLVMGetComdat, LLVMGetComdatSelectionKind};
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMValueRef;
use llvm_sys::target::{LLVMABISizeOfType, LLVMGetModuleDataLayout};
use llvm_sys::{LLVMLinkage, LLVMValueKind, LLVMVisibility};

use super::{Function, shim};
use crate::extract::Strength;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Function,
    Variable,
    Alias,
    Indirect,
}

/// A global that this thread may read and change for `'a`.
///
/// Borrowed text lasts as long, unless the global is renamed or erased, which takes `unsafe`.
#[derive(Clone, Copy)]
pub(crate) struct Global<'a> {
    raw: LLVMValueRef,
    kind: Kind,
    module: PhantomData<&'a ()>,
}

impl<'a> Global<'a> {
    /// # Safety
    ///
    /// `raw` is a global of that kind, whose context this thread holds for `'a`.
    pub(super) unsafe fn new(raw: LLVMValueRef, kind: Kind) -> Self {
        Self { raw, kind, module: PhantomData }
    }

    /// The global that `raw` is, if it is one.
    ///
    /// # Safety
    ///
    /// `raw` is null, or a value whose context this thread holds for `'a`.
    pub(super) unsafe fn of(raw: LLVMValueRef) -> Option<Self> {
        // SAFETY: the caller vouches for the value.
        let kind = match (!raw.is_null()).then(|| unsafe { LLVMGetValueKind(raw) })? {
            LLVMValueKind::LLVMFunctionValueKind => Kind::Function,
            LLVMValueKind::LLVMGlobalVariableValueKind => Kind::Variable,
            LLVMValueKind::LLVMGlobalAliasValueKind => Kind::Alias,
            LLVMValueKind::LLVMGlobalIFuncValueKind => Kind::Indirect,
            _ => return None,
        };
        Some(Self { raw, kind, module: PhantomData })
    }

    pub(super) fn raw(self) -> LLVMValueRef {
        self.raw
    }

    pub(crate) fn kind(self) -> Kind {
        self.kind
    }

    pub(crate) fn name(self) -> &'a [u8] {
        // SAFETY: any value has a name, if only an empty one.
        unsafe { shim::borrow(|length| LLVMGetValueName2(self.raw, length)) }
    }

    /// Whether this is an intrinsic, or a table such as `llvm.used`. Neither becomes a symbol.
    pub(crate) fn is_reserved(self) -> bool {
        self.name().starts_with(b"llvm.") || self.section() == b"llvm.metadata"
    }

    pub(crate) fn linkage(self) -> LLVMLinkage {
        // SAFETY: this is a global.
        unsafe { LLVMGetLinkage(self.raw) }
    }

    pub(crate) fn set_linkage(self, linkage: LLVMLinkage) {
        // SAFETY: this is a global.
        unsafe { LLVMSetLinkage(self.raw, linkage) };
    }

    pub(crate) fn is_local(self) -> bool {
        matches!(self.linkage(), LLVMLinkage::LLVMInternalLinkage | LLVMLinkage::LLVMPrivateLinkage)
    }

    /// Whether the object will hold a definition.
    pub(crate) fn is_emitted(self) -> bool {
        // SAFETY: this is a global.
        let declaration = unsafe { LLVMIsDeclaration(self.raw) } != 0;
        !declaration && self.linkage() != LLVMLinkage::LLVMAvailableExternallyLinkage
    }

    /// Whether this is in a COMDAT group that gives way to another of the same name.
    pub(crate) fn is_in_shared_group(self) -> bool {
        // SAFETY: only a base object is asked for its group, and only a group for its kind.
        unsafe {
            let base = shim::orc_base_object(self.raw);
            let group = if base.is_null() { std::ptr::null_mut() } else { LLVMGetComdat(base) };
            !group.is_null()
                && LLVMGetComdatSelectionKind(group)
                    != LLVMComdatSelectionKind::LLVMNoDuplicatesComdatSelectionKind
        }
    }

    pub(crate) fn strength(self) -> Strength {
        match self.linkage() {
            LLVMLinkage::LLVMExternalLinkage if !self.is_in_shared_group() => Strength::Strong,
            LLVMLinkage::LLVMCommonLinkage => Strength::Common { size: self.size() },
            _ => Strength::Weak,
        }
    }

    pub(super) fn is_invalid_function(self) -> bool {
        use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyFunction};
        let quietly = LLVMVerifierFailureAction::LLVMReturnStatusAction;
        // SAFETY: only a function is verified.
        self.kind == Kind::Function && unsafe { LLVMVerifyFunction(self.raw, quietly) } != 0
    }

    pub(crate) fn is_used(self) -> bool {
        // SAFETY: this is a value.
        !unsafe { LLVMGetFirstUse(self.raw) }.is_null()
    }

    pub(crate) fn is_hidden(self) -> bool {
        // SAFETY: this is a global.
        unsafe { LLVMGetVisibility(self.raw) == LLVMVisibility::LLVMHiddenVisibility }
    }

    pub(crate) fn set_dso_local(self, local: bool) {
        // SAFETY: this is a global.
        unsafe { shim::orc_set_dso_local(self.raw, local) };
    }

    /// The section that the IR asks for, which may be empty.
    pub(crate) fn section(self) -> &'a [u8] {
        match self.kind {
            // SAFETY: the context owns the names of sections.
            Kind::Function | Kind::Variable => unsafe {
                shim::borrow_c_string(LLVMGetSection(self.raw))
            },
            Kind::Alias | Kind::Indirect => &[],
        }
    }

    /// Whether this is a function, or an alias of one.
    pub(crate) fn is_callable(self) -> bool {
        match self.kind {
            Kind::Function | Kind::Indirect => true,
            Kind::Variable => false,
            // SAFETY: this is a global, and its base is null or a value.
            Kind::Alias => unsafe {
                let base = shim::orc_base_object(self.raw);
                !base.is_null() && LLVMIsAGlobalVariable(base).is_null()
            },
        }
    }

    /// The size in bytes of a variable, or zero if it has none.
    pub(crate) fn size(self) -> u64 {
        // SAFETY: this is a global in a module, and only a sized type is measured.
        unsafe {
            let layout = LLVMGetModuleDataLayout(LLVMGetGlobalParent(self.raw));
            let value_type = LLVMGlobalGetValueType(self.raw);
            if LLVMTypeIsSized(value_type) == 0 { 0 } else { LLVMABISizeOfType(layout, value_type) }
        }
    }

    /// Leaves the access model of a thread-local variable or alias to the code generator.
    pub(crate) fn relax_thread_local_model(self) {
        // SAFETY: this is a global.
        unsafe { shim::orc_relax_thread_local_model(self.raw) };
    }

    /// This function, or the one that this is a direct alias of.
    pub(crate) fn as_function(self) -> Option<Function<'a>> {
        let raw = match self.kind {
            Kind::Function => self.raw,
            // SAFETY: this is an alias, and the cast gives null for anything but a function.
            Kind::Alias => unsafe { LLVMIsAFunction(LLVMAliasGetAliasee(self.raw)) },
            Kind::Variable | Kind::Indirect => return None,
        };
        // SAFETY: it is a function in the same module.
        (!raw.is_null()).then(|| unsafe { Function::new(raw) })
    }
}
