//! The module flags by which a front end says what it wants.

use llvm_sys::core::*;

use super::{Ir, shim};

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
