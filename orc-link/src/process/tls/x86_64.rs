//! The entry points that x86-64 code calls, and what else depends on the architecture.

use std::arch::{asm, naked_asm};
use std::mem::offset_of;

use super::first_access;
use super::threads::{SLOT_OFFSET, Slot};
pub(super) use crate::process::xsave::prepare;
use crate::process::xsave::{LEGACY_AREA, SAVED_BYTES, SAVED_SETS};

/// `R_X86_64_TPOFF64`: the relocation that asks the loader for a distance from the thread pointer.
pub(super) const THREAD_POINTER_RELOCATION: u64 = 18;

/// The address that fixed offsets count from.
pub(super) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: by the ABI, the first word of the thread control block points to itself.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// Converts the loader's record of where a module's static block lies to a distance from the
/// thread pointer. Blocks lie below it.
pub(super) fn static_block_offset(recorded: i64) -> i64 {
    -recorded
}

/// `__tls_get_addr`. Old compilers call it with a misaligned stack.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn get_address(index: *const [u64; 2]) -> *mut u8 {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "mov rax, [rip + {slot}]",
        "mov rcx, [rdi]",
        "test rax, rax",
        "jz 2f",
        "cmp rcx, fs:[rax + {length}]",
        "jae 2f",
        "mov rax, fs:[rax + {copies}]",
        "mov rax, [rax + 8 * rcx]",
        "test rax, rax",
        "jz 2f",
        "add rax, [rdi + 8]",
        "ret",
        "2:",
        "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "and rsp, -16",
        "mov rsi, [rdi + 8]",
        "mov edi, ecx",
        "call {first_access}",
        "leave; .cfi_def_cfa rsp, 8; .cfi_restore rbp",
        "ret",
        ".cfi_endproc",
        slot = sym SLOT_OFFSET,
        length = const offset_of!(Slot, length),
        copies = const offset_of!(Slot, copies),
        first_access = sym first_access,
    )
}

/// The resolver of a descriptor whose argument is the answer.
///
/// A resolver takes its descriptor in `rax` and returns there the variable's distance from the
/// thread pointer. It may change nothing else but the flags.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn resolve_static() {
    naked_asm!(".cfi_startproc", "endbr64", "mov rax, [rax + 8]", "ret", ".cfi_endproc")
}

/// The resolver of a descriptor whose argument has a block in its low half and an offset in its
/// high half.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn resolve_dynamic() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "push rdi; .cfi_def_cfa_offset 16",
        "push rsi; .cfi_def_cfa_offset 24",
        "mov edi, [rax + 8]",
        "mov esi, [rax + 12]",
        "mov rax, [rip + {slot}]",
        "test rax, rax",
        "jz 3f",
        "cmp rdi, fs:[rax + {length}]",
        "jae 3f",
        "mov rax, fs:[rax + {copies}]",
        "mov rax, [rax + 8 * rdi]",
        "test rax, rax",
        "jz 3f",
        "add rax, rsi",
        "2:",
        "sub rax, fs:0",
        "pop rsi; .cfi_def_cfa_offset 16",
        "pop rdi; .cfi_def_cfa_offset 8",
        "ret",
        "3:",
        ".cfi_def_cfa_offset 24",
        "push rbp; .cfi_def_cfa_offset 32; .cfi_offset rbp, -32",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "push rcx; push rdx; push r8; push r9; push r10; push r11",
        "mov eax, [rip + {bytes}]",
        "sub rsp, rax",
        "and rsp, -64",
        "mov eax, [rip + {sets}]",
        "test eax, eax",
        "jz 4f",
        // `xsave` writes only part of its header, and `xrstor` faults unless the rest is zero.
        "xor edx, edx",
        ".irp word, 0, 1, 2, 3, 4, 5, 6, 7",
        "mov [rsp + {header} + 8 * \\word], rdx",
        ".endr",
        "xsave64 [rsp]",
        "call {first_access}",
        "mov rsi, rax",
        "mov eax, [rip + {sets}]",
        "xor edx, edx",
        "xrstor64 [rsp]",
        "mov rax, rsi",
        "jmp 5f",
        "4:",
        "fxsave64 [rsp]",
        "call {first_access}",
        "fxrstor64 [rsp]",
        "5:",
        "lea rsp, [rbp - 6 * 8]",
        "pop r11; pop r10; pop r9; pop r8; pop rdx; pop rcx",
        "pop rbp; .cfi_def_cfa rsp, 24; .cfi_restore rbp",
        "jmp 2b",
        ".cfi_endproc",
        slot = sym SLOT_OFFSET,
        length = const offset_of!(Slot, length),
        copies = const offset_of!(Slot, copies),
        bytes = sym SAVED_BYTES,
        sets = sym SAVED_SETS,
        header = const LEGACY_AREA,
        first_access = sym first_access,
    )
}
