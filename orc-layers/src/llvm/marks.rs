//! The module flags and metadata by which a front end, or the maker of a piece, says what it wants.

use llvm_sys::core::*;

use super::{Global, Ir, Kind, shim};

/// The kind of metadata that promises a variable to be within reach of the module's code. `dso_local`
/// cannot say so, because front ends set that with a static linker in mind.
const NEAR: &str = "orc.near";

impl Global<'_> {
    /// Does nothing to a thread-local variable, which would be taken to be in the module's own block.
    pub(super) fn mark_near(self) {
        // SAFETY: the global is ours to change, and is an object if it is a variable.
        unsafe {
            if self.kind() == Kind::Variable && LLVMIsThreadLocal(self.raw()) == 0 {
                let context = LLVMGetTypeContext(LLVMTypeOf(self.raw()));
                let empty = LLVMMDNodeInContext2(context, std::ptr::null_mut(), 0);
                LLVMGlobalSetMetadata(self.raw(), self.kind_of_near(), empty);
            }
        }
    }

    pub(crate) fn is_marked_near(self) -> bool {
        // SAFETY: only a variable is asked, and the list is ours until it is freed.
        self.kind() == Kind::Variable
            && unsafe {
                let mut count = 0;
                let all = LLVMGlobalCopyAllMetadata(self.raw(), &mut count);
                let mut kinds =
                    (0..count as u32).map(|at| LLVMValueMetadataEntriesGetKind(all, at));
                let is_marked = kinds.any(|kind| kind == self.kind_of_near());
                LLVMDisposeValueMetadataEntries(all);
                is_marked
            }
    }

    fn kind_of_near(self) -> u32 {
        // SAFETY: the global's context is ours to use.
        unsafe {
            let context = LLVMGetTypeContext(LLVMTypeOf(self.raw()));
            LLVMGetMDKindIDInContext(context, NEAR.as_ptr().cast(), NEAR.len() as u32)
        }
    }
}

impl Ir<'_> {
    /// The value of a module flag that is a string, or an integer of up to 64 bits, in decimal.
    pub(crate) fn flag(self, name: &str) -> Option<String> {
        // SAFETY: the module is ours to use, and each value is cast before it is read.
        unsafe {
            let flag = LLVMGetModuleFlag(self.raw(), name.as_ptr().cast(), name.len());
            if flag.is_null() {
                return None;
            }
            let value = LLVMMetadataAsValue(LLVMGetModuleContext(self.raw()), flag);
            if !LLVMIsAMDString(value).is_null() {
                let text = shim::borrow(|length| LLVMGetMDString(value, length));
                return Some(String::from_utf8_lossy(text).into());
            }
            if LLVMIsAValueAsMetadata(value).is_null() {
                return None;
            }
            let number = LLVMIsAConstantInt(LLVMGetOperand(value, 0));
            (!number.is_null() && LLVMGetIntTypeWidth(LLVMTypeOf(number)) <= u64::BITS)
                .then(|| LLVMConstIntGetZExtValue(number).to_string())
        }
    }
}
