//! What macOS has in place of the modules that depend on Linux.

pub(super) mod memory;
pub(super) mod symbols;
pub(super) mod tls;
pub(super) mod unwind;

pub(super) mod arch {
    use orc_core::Architecture;

    pub(in crate::process) const ARCHITECTURE: Architecture =
        if cfg!(target_arch = "aarch64") { Architecture::AArch64 } else { Architecture::X86_64 };

    /// What dyld passes to the resolver of an indirect function: nothing.
    pub(in crate::process) fn resolver_arguments() -> [usize; 3] {
        [0; 3]
    }

    /// Calls `function` with three arguments.
    ///
    /// There is no personality routine to stop exceptions, because compact unwind tables have room
    /// for only three in a whole program. One that leaves the function aborts in the caller.
    ///
    /// # Safety
    ///
    /// The call must be safe.
    pub(in crate::process) unsafe fn call_guarded(
        first: usize,
        second: usize,
        third: usize,
        function: usize,
    ) -> usize {
        type Function = unsafe extern "C-unwind" fn(usize, usize, usize) -> usize;
        let function = std::ptr::with_exposed_provenance::<()>(function);
        // SAFETY: as the caller promises.
        unsafe { std::mem::transmute::<*const (), Function>(function)(first, second, third) }
    }
}
