//! Which LLVM this is.

use std::fmt;

/// A release of LLVM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LlvmVersion {
    /// 22 in 22.1.8.
    pub major: u32,
    /// 1 in 22.1.8.
    pub minor: u32,
    /// 8 in 22.1.8.
    pub patch: u32,
}

impl LlvmVersion {
    /// That of the library in this process, which may be later than the one it was built with.
    pub fn loaded() -> Self {
        let mut version = Self::default();
        let Self { major, minor, patch } = &mut version;
        // SAFETY: it only writes the three numbers.
        unsafe { llvm_sys::core::LLVMGetVersion(major, minor, patch) };
        version
    }
}

impl fmt::Display for LlvmVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}
