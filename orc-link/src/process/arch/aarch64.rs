//! AArch64, under Arm's procedure call standard.

use std::arch::naked_asm;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::{Address, Architecture, ExecutorError};
use rustix::thread::{MembarrierCommand, membarrier};

use super::{bfloat, outline_atomics};
use crate::process::call::personality;

pub(in crate::process) const ARCHITECTURE: Architecture = Architecture::AArch64;
pub(in crate::process) const ELF_MACHINE: u16 = libc::EM_AARCH64;

/// `bti c; ret`.
pub(in crate::process) const EMPTY_FUNCTION: [u8; 8] = 0xd65f_03c0_d503_245f_u64.to_le_bytes();

/// The type that travels as a 128-bit float does.
pub(super) type Vector = std::arch::aarch64::uint8x16_t;

/// What the C library passes to the resolver of an indirect function: the first word of the
/// processor's capabilities, and a record that has its own size and then every word.
pub(in crate::process) fn resolver_arguments() -> [usize; 3] {
    const HAS_RECORD: u64 = 1 << 62;
    const AT_HWCAP3: u64 = 29;
    const AT_HWCAP4: u64 = 30;
    static RECORD: [AtomicU64; 5] = [const { AtomicU64::new(0) }; 5];

    RECORD[0].store(size_of_val(&RECORD) as u64, Relaxed);
    let keys = [libc::AT_HWCAP, libc::AT_HWCAP2, AT_HWCAP3, AT_HWCAP4];
    for (word, key) in RECORD[1..].iter().zip(keys) {
        // SAFETY: always safe to call. It answers an unknown key with zero.
        word.store(unsafe { libc::getauxval(key) }, Relaxed);
    }
    [(RECORD[1].load(Relaxed) | HAS_RECORD) as usize, RECORD.as_ptr().expose_provenance(), 0]
}

/// Makes the instructions just stored in `code`, which is readable, the ones that every thread runs.
///
/// Cache maintenance reaches all cores, but not what a core has already fetched into its pipeline.
/// Only that core can discard it, and `membarrier` has each one do so.
pub(in crate::process) fn publish_instructions(code: Range<usize>) {
    unsafe extern "C" {
        fn __clear_cache(start: usize, end: usize);
    }
    // SAFETY: this changes no contents.
    unsafe { __clear_cache(code.start, code.end) };
    let synchronize = || membarrier(MembarrierCommand::PrivateExpeditedSyncCore);
    let outcome = synchronize().or_else(|_| {
        membarrier(MembarrierCommand::RegisterPrivateExpeditedSyncCore)?;
        synchronize()
    });
    if let Err(cause) = outcome {
        tracing::debug!(%cause, "no membarrier; other cores synchronize at their next interrupt");
    }
}

/// A function that returns `value`.
pub(in crate::process) fn function_returning(value: u8) -> [u8; 8] {
    // mov w0, value; ret
    (0x5280_0000 | u64::from(value) << 5 | 0xd65f_03c0 << 32).to_le_bytes()
}

/// Calls `function` with three arguments, from a frame whose unwinding [`personality`] decides.
///
/// # Safety
///
/// The call must be safe.
#[unsafe(naked)]
pub(in crate::process) unsafe extern "C-unwind" fn call_guarded(
    first: usize,
    second: usize,
    third: usize,
    function: usize,
) -> usize {
    naked_asm!(
        ".cfi_startproc",
        // A 32-bit displacement, which needs a target that cannot be interposed.
        ".cfi_personality 0x1b, .Lorc_guard_personality",
        "bti c",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
        "mov x29, sp",
        "blr x3",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
        "ret",
        ".Lorc_guard_personality:",
        "bti c",
        "b {personality}",
        ".cfi_endproc",
        personality = sym personality,
    )
}

/// Goes on with a forced unwind from a frame that claims to be the last of its stack.
///
/// # Safety
///
/// `exception` must be in flight. None of the frames above is unwound.
#[unsafe(naked)]
pub(in crate::process) unsafe extern "C" fn resume_at_end_of_stack(exception: *mut c_void) -> ! {
    // Declared as plain "C", it would be taken not to unwind wherever the compiler calls it too.
    unsafe extern "C-unwind" {
        fn _Unwind_Resume(exception: *mut c_void) -> !;
    }
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined x30",
        "bti c",
        "bl {resume}",
        "udf #0",
        ".cfi_endproc",
        resume = sym _Unwind_Resume,
    )
}

/// Finds runtime support that no shared library of every system has.
pub(in crate::process) fn builtin(name: &[u8]) -> Result<Option<Address>, ExecutorError> {
    Ok(outline_atomics::find(name).or_else(|| bfloat::find(name)).map(Address::from_ptr))
}
