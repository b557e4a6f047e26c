//! Stubs for x86-64.
//!
//! Every register carries an argument in some calling convention, so none is touched: the index and
//! the table travel on the stack.

use std::arch::naked_asm;

use orc_core::Address;

use super::{HEADER_CODE_SIZE, first_call};
use crate::process::xsave::{self, LEGACY_AREA, SAVED_BYTES, SAVED_SETS};

pub(super) const RECORD_SIZE: usize = 16;
pub(super) const ENTRY_OFFSET: u64 = 6;

/// Rounds to nearest, and traps nothing.
const DEFAULT_MXCSR: u32 = 0x1f80;

/// The header's code, and the routine that it goes on to.
pub(super) fn header() -> ([u8; HEADER_CODE_SIZE], Address) {
    xsave::prepare();
    let mut code = [0xcc; HEADER_CODE_SIZE];
    code[0..6].copy_from_slice(&[0xff, 0x35, 10, 0, 0, 0]); // push [table]
    code[6..12].copy_from_slice(&[0xff, 0x25, 12, 0, 0, 0]); // jmp [routine]
    (code, Address::from_ptr(reenter as *const ()))
}

/// The record that will lie at `address`. One allocation spans less than 2 GiB, so all is in reach.
pub(super) fn record(
    index: u32,
    address: Address,
    slot: Address,
    header: Address,
) -> [u8; RECORD_SIZE] {
    let distance =
        |to: Address, end| (to.get().wrapping_sub(address.get() + end) as u32).to_le_bytes();
    let mut code = [
        0xff, 0x25, 0, 0, 0, 0, // jmp [slot]
        0x68, 0, 0, 0, 0, // push index
        0xe9, 0, 0, 0, 0, // jmp header
    ];
    code[2..6].copy_from_slice(&distance(slot, 6));
    code[7..11].copy_from_slice(&index.to_le_bytes());
    code[12..16].copy_from_slice(&distance(header, 16));
    code
}

/// Entered with the table, the index and the caller's return address on the stack. Jumps to where
/// [`first_call`] says, with every register as the caller left it.
#[unsafe(naked)]
unsafe extern "C-unwind" fn reenter() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 24",
        "endbr64",
        // Walkers of frame pointers expect the return address next to the saved pointer.
        "push qword ptr [rsp + 16]; .cfi_def_cfa_offset 32",
        "push rbp; .cfi_def_cfa_offset 40; .cfi_offset rbp, -40",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "push rax; push rcx; push rdx; push rsi; push rdi; push r8; push r9; push r10; push r11",
        "mov eax, [rip + {bytes}]",
        "sub rsp, rax",
        "and rsp, -64",
        "mov eax, [rip + {sets}]",
        "test eax, eax",
        "jz 2f",
        // `xsave` writes only part of its header, and `xrstor` faults unless the rest is zero.
        "xor edx, edx",
        ".irp word, 0, 1, 2, 3, 4, 5, 6, 7",
        "mov [rsp + {header} + 8 * \\word], rdx",
        ".endr",
        "xsave64 [rsp]",
        "jmp 3f",
        "2:",
        "fxsave64 [rsp]",
        "3:",
        // Rust assumes an empty x87 stack and the default floating-point environment.
        "fninit",
        "mov dword ptr [rsp - 4], {mxcsr}",
        "ldmxcsr [rsp - 4]",
        "mov rdi, [rbp + 16]",
        "mov rsi, [rbp + 24]",
        "call {first_call}",
        "mov [rbp + 24], rax",
        "mov eax, [rip + {sets}]",
        "test eax, eax",
        "jz 4f",
        "xor edx, edx",
        "xrstor64 [rsp]",
        "jmp 5f",
        "4:",
        "fxrstor64 [rsp]",
        "5:",
        "lea rsp, [rbp - 9 * 8]",
        "pop r11; pop r10; pop r9; pop r8; pop rdi; pop rsi; pop rdx; pop rcx; pop rax",
        "pop rbp; .cfi_def_cfa rsp, 32; .cfi_restore rbp",
        "lea rsp, [rsp + 24]; .cfi_def_cfa_offset 8",
        // The target is now in the red zone, which signals leave alone. A `ret` would upset the
        // shadow stack.
        "jmp [rsp - 8]",
        ".cfi_endproc",
        bytes = sym SAVED_BYTES,
        sets = sym SAVED_SETS,
        header = const LEGACY_AREA,
        mxcsr = const DEFAULT_MXCSR,
        first_call = sym first_call,
    )
}
