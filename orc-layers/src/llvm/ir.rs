//! A view of a module whose context is locked.

use std::iter::successors;
use std::marker::PhantomData;

use llvm_sys::bit_writer::LLVMWriteBitcodeToMemoryBuffer;
use llvm_sys::core::*;
use llvm_sys::debuginfo::*;
use llvm_sys::prelude::{LLVMMetadataRef, LLVMModuleRef, LLVMValueRef};
use llvm_sys::target::{LLVMByteOrder, LLVMByteOrdering, LLVMGetModuleDataLayout, LLVMPointerSize};
use llvm_sys::{LLVMLinkage, prelude::LLVMContextRef};

use super::copy::FLAGS;
use super::{Function, Global, Kind, shim};
use crate::Error;
use crate::error::excerpt;

/// A module that this thread may read and change for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Ir<'a>(LLVMModuleRef, PhantomData<&'a ()>);

/// How much of a module the verifier accepts.
#[derive(PartialEq)]
pub(super) enum Validity {
    Whole,
    ButForDebugInfo,
}

/// Walks one of LLVM's linked lists.
///
/// # Safety
///
/// `next` applies to every element, and none is removed during the walk.
pub(super) unsafe fn list<T>(
    first: *mut T,
    next: unsafe extern "C" fn(*mut T) -> *mut T,
) -> impl Iterator<Item = *mut T> {
    let present = |element: *mut T| (!element.is_null()).then_some(element);
    // SAFETY: the caller vouches for `next`.
    successors(present(first), move |&element| present(unsafe { next(element) }))
}

impl<'a> Ir<'a> {
    /// # Safety
    ///
    /// `raw` is a module whose context this thread holds for `'a`.
    pub(super) unsafe fn new(raw: LLVMModuleRef) -> Self {
        Self(raw, PhantomData)
    }

    pub(crate) fn raw(self) -> LLVMModuleRef {
        self.0
    }

    fn context(self) -> LLVMContextRef {
        // SAFETY: the module is ours to use.
        unsafe { LLVMGetModuleContext(self.0) }
    }

    pub(crate) fn identifier(self) -> orc_core::Name {
        // SAFETY: the text is copied at once.
        orc_core::Name::new(unsafe {
            shim::borrow(|length| LLVMGetModuleIdentifier(self.0, length))
        })
    }

    /// The target triple, which may be empty.
    pub(crate) fn triple(self) -> String {
        // SAFETY: the text is copied at once.
        String::from_utf8_lossy(unsafe { shim::borrow_c_string(LLVMGetTarget(self.0)) }).into()
    }

    /// The data layout, which may be empty.
    pub(crate) fn layout(self) -> String {
        // SAFETY: the text is copied at once.
        String::from_utf8_lossy(unsafe { shim::borrow_c_string(LLVMGetDataLayoutStr(self.0)) })
            .into()
    }

    /// The size of a pointer and the byte order, if the module has a data layout.
    pub(crate) fn pointer_format(self) -> Option<(u32, LLVMByteOrdering)> {
        // SAFETY: the module is ours to use, and owns its layout.
        unsafe {
            let layout = LLVMGetModuleDataLayout(self.0);
            (*LLVMGetDataLayoutStr(self.0) != 0)
                .then(|| (LLVMPointerSize(layout), LLVMByteOrder(layout)))
        }
    }

    /// The module-level assembly.
    pub(crate) fn assembly(self) -> Vec<u8> {
        // SAFETY: the text is copied at once.
        unsafe { shim::borrow(|length| LLVMGetModuleInlineAsm(self.0, length)) }.to_vec()
    }

    pub(crate) fn set_assembly(self, text: &[u8]) {
        // SAFETY: LLVM copies the text.
        unsafe { LLVMSetModuleInlineAsm2(self.0, text.as_ptr().cast(), text.len()) };
    }

    /// The module must be valid.
    pub(crate) fn has_flag(self, name: &str) -> bool {
        // SAFETY: the module is ours to use, and its flags are well formed.
        !unsafe { LLVMGetModuleFlag(self.0, name.as_ptr().cast(), name.len()) }.is_null()
    }

    /// The module must be valid.
    pub(crate) fn set_flag(self, name: &str, value: u32) {
        // SAFETY: the module is ours to use, and its flags are well formed.
        unsafe { shim::orc_set_module_flag(self.0, name.into(), value) };
    }

    pub(crate) fn functions(self) -> impl Iterator<Item = Function<'a>> {
        self.globals_of(Kind::Function, LLVMGetFirstFunction, LLVMGetNextFunction)
            .filter_map(Global::as_function)
    }

    pub(crate) fn globals(self) -> impl Iterator<Item = Global<'a>> {
        self.globals_of(Kind::Function, LLVMGetFirstFunction, LLVMGetNextFunction)
            .chain(self.globals_of(Kind::Variable, LLVMGetFirstGlobal, LLVMGetNextGlobal))
            .chain(self.globals_of(Kind::Alias, LLVMGetFirstGlobalAlias, LLVMGetNextGlobalAlias))
            .chain(self.globals_of(Kind::Indirect, LLVMGetFirstGlobalIFunc, LLVMGetNextGlobalIFunc))
    }

    fn globals_of(
        self,
        kind: Kind,
        first: unsafe extern "C" fn(LLVMModuleRef) -> LLVMValueRef,
        next: unsafe extern "C" fn(LLVMValueRef) -> LLVMValueRef,
    ) -> impl Iterator<Item = Global<'a>> {
        // SAFETY: both functions are those of `kind`, and views remove no globals.
        unsafe { list(first(self.0), next).map(move |raw| Global::new(raw, kind)) }
    }

    /// Defines `name` as a function that does nothing, or else as a byte.
    pub(crate) fn add_placeholder(self, name: &[u8], callable: bool, linkage: LLVMLinkage) {
        let context = self.context();
        // SAFETY: every value and type is made here, in the module's context.
        unsafe {
            let global = if callable {
                let void = LLVMVoidTypeInContext(context);
                let function_type = LLVMFunctionType(void, std::ptr::null_mut(), 0, 0);
                let function = LLVMAddFunction(self.0, c"".as_ptr(), function_type);
                let builder = LLVMCreateBuilderInContext(context);
                let block = LLVMAppendBasicBlockInContext(context, function, c"".as_ptr());
                LLVMPositionBuilderAtEnd(builder, block);
                LLVMBuildRetVoid(builder);
                LLVMDisposeBuilder(builder);
                function
            } else {
                let byte = LLVMInt8TypeInContext(context);
                let variable = LLVMAddGlobal(self.0, byte, c"".as_ptr());
                // A zero could be emitted as a common symbol, which assembly cannot rebind.
                LLVMSetInitializer(variable, LLVMConstAllOnes(byte));
                variable
            };
            LLVMSetValueName2(global, name.as_ptr().cast(), name.len());
            LLVMSetLinkage(global, linkage);
        }
    }

    /// The module's flags, each with its key unless it is malformed.
    pub(super) fn flags(self) -> impl Iterator<Item = (LLVMMetadataRef, Option<&'a [u8]>)> {
        // SAFETY: a node is asked for an operand that it has, and only a string for its text, which
        // the context keeps.
        self.named_metadata(FLAGS).into_iter().map(move |node| unsafe {
            let flag = LLVMMetadataAsValue(self.context(), node);
            let key = (LLVMGetMDNodeNumOperands(flag) == 3).then(|| LLVMGetOperand(flag, 1));
            let key = key.filter(|&key| !key.is_null() && !LLVMIsAMDString(key).is_null());
            (node, key.map(|key| shim::borrow(|length| LLVMGetMDString(key, length))))
        })
    }

    /// Whether the module's flags promise debug information in the format of this LLVM. The module
    /// need not have been verified.
    pub(super) fn declares_current_debug_info(self) -> bool {
        self.flags().all(|(_, key)| key.is_some())
            // SAFETY: the module is ours to use, and every flag has the key that LLVM will read.
            && unsafe { LLVMGetModuleDebugMetadataVersion(self.0) == LLVMDebugMetadataVersion() }
    }

    pub(crate) fn has_named_metadata(self, name: &str) -> bool {
        // SAFETY: the module is ours to use.
        !unsafe { LLVMGetNamedMetadata(self.0, name.as_ptr().cast(), name.len()) }.is_null()
    }

    pub(super) fn strip_debug_info(self) {
        // SAFETY: the module is ours to use.
        unsafe { LLVMStripModuleDebugInfo(self.0) };
    }

    /// Runs LLVM's verifier. As in LLVM's own tools, faulty debug information is only dropped.
    pub(crate) fn verify(self) -> Result<(), Error> {
        if self.verify_untouched()? == Validity::ButForDebugInfo {
            self.strip_debug_info();
            // Some may be left, and the bitcode reader would go on to print what is wrong with it.
            self.set_flag("Debug Info Version", 0);
        }
        Ok(())
    }

    /// Runs LLVM's verifier, and changes nothing.
    pub(super) fn verify_untouched(self) -> Result<Validity, Error> {
        let mut broken_debug_info = false;
        // SAFETY: the module is ours to use, and so is the report.
        let report =
            unsafe { shim::take_message(shim::orc_verify(self.0, &mut broken_debug_info)) };
        if let Some(report) = report {
            let culprit = self.globals().find(|global| global.is_invalid_function());
            let place =
                culprit.map(|it| format!("in function `{}`: ", orc_core::Name::new(it.name())));
            return Err(Error::Invalid { report: excerpt(&(place.unwrap_or_default() + &report)) });
        }
        Ok(if broken_debug_info { Validity::ButForDebugInfo } else { Validity::Whole })
    }

    pub(crate) fn count_instructions(self) -> usize {
        // SAFETY: the module is ours to use.
        unsafe { shim::orc_count_instructions(self.0) as usize }
    }

    pub(crate) fn to_text(self) -> String {
        // SAFETY: the module is ours to use, and so is the text.
        unsafe { shim::take_message(LLVMPrintModuleToString(self.0)) }.unwrap_or_default()
    }

    pub(crate) fn to_bitcode(self) -> Vec<u8> {
        // SAFETY: the module is ours to use, and so is the buffer.
        unsafe { shim::Buffer::new(LLVMWriteBitcodeToMemoryBuffer(self.0)) }.as_ref().to_vec()
    }
}
