//! Stubs for AArch64.
//!
//! The ABI lets code between a call and its target use `x16` and `x17`, and nothing else.
//!
//! Each statement of assembly has its own line, because to Apple's assembler `;` starts a comment.

use std::arch::{is_aarch64_feature_detected, naked_asm};

use orc_core::Address;

use super::{HEADER_CODE_SIZE, first_call};

pub(super) const RECORD_SIZE: usize = 24;
pub(super) const ENTRY_OFFSET: u64 = 12;

fn assemble<const SIZE: usize>(instructions: &[u32]) -> [u8; SIZE] {
    let mut code = [0; SIZE];
    for (place, instruction) in code.as_chunks_mut().0.iter_mut().zip(instructions) {
        *place = instruction.to_le_bytes();
    }
    code
}

/// The header's code, and the routine that it goes on to.
pub(super) fn header() -> ([u8; HEADER_CODE_SIZE], Address) {
    let routine = if is_aarch64_feature_detected!("sve") { reenter_sve } else { reenter_neon };
    let code = assemble(&[
        0x5800_0091, // ldr x17, table
        0xa9bf_43f1, // stp x17, x16, [sp, -16]!
        0x5800_0091, // ldr x17, routine
        0xd61f_0220, // br x17
    ]);
    (code, Address::from_ptr(routine as *const ()))
}

/// The record that will lie at `address`. One allocation spans less than 2 GiB and a block's code
/// less than 128 MiB, so all is in reach.
pub(super) fn record(
    index: u32,
    address: Address,
    slot: Address,
    header: Address,
) -> [u8; RECORD_SIZE] {
    let pages = (slot.get() >> 12).wrapping_sub(address.get() >> 12) as u32;
    let word_in_page = (slot.get() as u32 & 0xfff) >> 3;
    let back = (header.get().wrapping_sub(address.get() + 20) >> 2) as u32;
    assemble(&[
        0x9000_0010 | (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5, // adrp x16, slot
        0xf940_0211 | word_in_page << 10,                               // ldr x17, [x16, slot]
        0xd61f_0220,                                                    // br x17
        0x5280_0010 | (index & 0xffff) << 5,                            // movz w16, index
        0x72a0_0010 | (index >> 16) << 5,                               // movk w16, index, lsl 16
        0x1400_0000 | back & 0x3ff_ffff,                                // b header
    ])
}

/// Defines a routine that is entered with the table and the index on the stack. It jumps to where
/// [`first_call`] says, with every register but `x16` and `x17` as the caller left it.
macro_rules! reenter {
    ($name:ident, save: [$($save:literal),*], restore: [$($restore:literal),*]) => {
        #[unsafe(naked)]
        unsafe extern "C-unwind" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                ".cfi_def_cfa_offset 16",
                "hint 34", // bti c
                "stp x29, x30, [sp, -176]!",
                ".cfi_def_cfa_offset 192",
                ".cfi_offset x29, -192",
                ".cfi_offset x30, -184",
                "mov x29, sp",
                ".cfi_def_cfa_register x29",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
                "str x\\n, [x29, 16 + 8 * \\n]",
                ".endr",
                "mrs x0, fpsr",
                "mrs x1, fpcr",
                "stp x0, x1, [x29, 144]",
                "str x18, [x29, 160]",
                $($save,)*
                // Rust assumes the default floating-point environment.
                "msr fpcr, xzr",
                "ldp x0, x1, [x29, 176]",
                "bl {first_call}",
                "mov x17, x0",
                $($restore,)*
                "ldr x18, [x29, 160]",
                "ldp x0, x1, [x29, 144]",
                "msr fpsr, x0",
                "msr fpcr, x1",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
                "ldr x\\n, [x29, 16 + 8 * \\n]",
                ".endr",
                "mov sp, x29",
                ".cfi_def_cfa_register sp",
                "ldp x29, x30, [sp], 192",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x29",
                ".cfi_restore x30",
                "br x17",
                ".cfi_endproc",
                first_call = sym first_call,
            )
        }
    };
}

reenter!(
    reenter_neon,
    save: [
        "sub sp, sp, 32 * 16",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "str q\\n, [sp, 16 * \\n]",
        ".endr"
    ],
    restore: [
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "ldr q\\n, [sp, 16 * \\n]",
        ".endr"
    ]
);

// Each `z` register holds a `q` register, and sixteen predicates take the room of two of them.
reenter!(
    reenter_sve,
    save: [
        ".arch_extension sve",
        "addvl sp, sp, -32",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "str z\\n, [sp, \\n, mul vl]",
        ".endr",
        "addvl sp, sp, -2",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "str p\\n, [sp, \\n, mul vl]",
        ".endr"
    ],
    restore: [
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "ldr p\\n, [sp, \\n, mul vl]",
        ".endr",
        "addvl sp, sp, 2",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "ldr z\\n, [sp, \\n, mul vl]",
        ".endr",
        ".arch_extension nosve"
    ]
);
