//! The entry points that AArch64 code calls, and what else depends on the architecture.

use std::arch::{asm, is_aarch64_feature_detected, naked_asm};
use std::mem::offset_of;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::first_access;
use super::threads::{SLOT_OFFSET, Slot};

/// `R_AARCH64_TLS_TPREL`: the relocation that asks the loader for a distance from the thread
/// pointer.
pub(super) const THREAD_POINTER_RELOCATION: u64 = 1030;

/// Whether the vector registers are those of SVE, which may be wider than 128 bits.
static HAS_SVE: AtomicBool = AtomicBool::new(false);

/// Finds which registers this processor has. Comes before any call of the entry points.
pub(super) fn prepare() {
    HAS_SVE.store(is_aarch64_feature_detected!("sve"), Relaxed);
}

/// The address that fixed offsets count from.
pub(super) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: this only reads a register.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags))
    };
    pointer
}

/// Converts the loader's record of where a module's static block lies to a distance from the
/// thread pointer. Blocks lie above it.
pub(super) fn static_block_offset(recorded: i64) -> i64 {
    recorded
}

/// With a block in `x0` and an offset in `x1`, puts the variable's address in `x0`, or goes to the
/// next label 3 with both unchanged if this thread's table lacks the block. Uses `x2` and `x3`.
macro_rules! look_in_table {
    () => {
        "adrp x2, {slot}
         ldr x2, [x2, :lo12:{slot}]
         cbz x2, 3f
         mrs x3, tpidr_el0
         add x2, x2, x3
         ldr x3, [x2, {length}]
         cmp x0, x3
         b.hs 3f
         ldr x2, [x2, {copies}]
         ldr x2, [x2, x0, lsl #3]
         cbz x2, 3f
         add x0, x2, x1"
    };
}

/// `__tls_get_addr`, which only code compiled with `-mtls-dialect=trad` calls.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn get_address(index: *const [u64; 2]) -> *mut u8 {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "ldp x0, x1, [x0]",
        look_in_table!(),
        "ret",
        "3:",
        "b {first_access}",
        ".cfi_endproc",
        slot = sym SLOT_OFFSET,
        length = const offset_of!(Slot, length),
        copies = const offset_of!(Slot, copies),
        first_access = sym first_access,
    )
}

/// The resolver of a descriptor whose argument is the answer.
///
/// A resolver takes its descriptor in `x0` and returns there the variable's distance from the
/// thread pointer. It may change nothing else but the flags.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn resolve_static() {
    naked_asm!(".cfi_startproc", "bti c", "ldr x0, [x0, #8]", "ret", ".cfi_endproc")
}

/// Repeats `lines` with `\n` as the number of each of the 32 vector registers.
macro_rules! each_vector {
    ($lines:literal) => {
        concat!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,",
            "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n",
            $lines,
            "\n.endr"
        )
    };
}

/// The same for the 16 predicates.
macro_rules! each_predicate {
    ($lines:literal) => {
        concat!(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n", $lines, "\n.endr")
    };
}

/// The same for the integer registers that a call may change and the fast path does not use.
macro_rules! each_integer {
    ($lines:literal) => {
        concat!(".irp n, 4,5,6,7,8,9,10,11,12,13,14,15,16,17,18\n", $lines, "\n.endr")
    };
}

/// The resolver of a descriptor whose argument has a block in its low half and an offset in its
/// high half.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn resolve_dynamic() {
    naked_asm!(
        ".cfi_startproc",
        ".arch_extension sve",
        "bti c",
        "stp x1, x2, [sp, #-32]!; .cfi_def_cfa_offset 32",
        "str x3, [sp, #16]",
        "ldp w0, w1, [x0, #8]",
        look_in_table!(),
        "2:",
        "mrs x1, tpidr_el0",
        "sub x0, x0, x1",
        "ldr x3, [sp, #16]",
        "ldp x1, x2, [sp], #32; .cfi_def_cfa_offset 0",
        "ret",
        "3:",
        ".cfi_def_cfa_offset 32",
        "stp x29, x30, [sp, #-144]!",
        ".cfi_def_cfa_offset 176; .cfi_offset x29, -176; .cfi_offset x30, -168",
        "mov x29, sp; .cfi_def_cfa_register x29",
        each_integer!("str x\\n, [x29, #16 + 8 * (\\n - 4)]"),
        "adrp x2, {has_sve}",
        "ldrb w2, [x2, :lo12:{has_sve}]",
        "cbnz w2, 4f",
        "sub sp, sp, #32 * 16",
        each_vector!("str q\\n, [sp, #16 * \\n]"),
        "bl {first_access}",
        each_vector!("ldr q\\n, [sp, #16 * \\n]"),
        "b 5f",
        "4:",
        // A predicate has an eighth of the size of a vector.
        "addvl sp, sp, #-32",
        each_vector!("str z\\n, [sp, #\\n, mul vl]"),
        "addvl sp, sp, #-2",
        each_predicate!("str p\\n, [sp, #\\n, mul vl]"),
        "bl {first_access}",
        each_predicate!("ldr p\\n, [sp, #\\n, mul vl]"),
        "addvl sp, sp, #2",
        each_vector!("ldr z\\n, [sp, #\\n, mul vl]"),
        "5:",
        "mov sp, x29",
        each_integer!("ldr x\\n, [x29, #16 + 8 * (\\n - 4)]"),
        "ldp x29, x30, [sp], #144; .cfi_def_cfa sp, 32; .cfi_restore x29; .cfi_restore x30",
        "b 2b",
        ".cfi_endproc",
        slot = sym SLOT_OFFSET,
        length = const offset_of!(Slot, length),
        copies = const offset_of!(Slot, copies),
        has_sve = sym HAS_SVE,
        first_access = sym first_access,
    )
}
