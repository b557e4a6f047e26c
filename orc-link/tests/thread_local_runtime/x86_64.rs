//! The instructions with which x86-64 code reaches a thread-local variable.

use std::arch::asm;

use super::Variable;

pub(crate) fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: reads the thread pointer.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer) };
    pointer
}

/// With the misaligned stack of an old compiler.
pub(crate) fn call_get_address(variable: &Variable) -> u64 {
    let address;
    // SAFETY: calls `__tls_get_addr` with an index.
    unsafe {
        asm!(
            "push rax", "call rax", "pop rcx",
            inout("rax") variable.get_address => address,
            in("rdi") &variable.index,
            clobber_abi("C"),
        );
    }
    address
}

pub(crate) fn call_resolver(variable: &Variable) -> i64 {
    let offset;
    // SAFETY: a resolver changes only `rax` and the flags.
    unsafe { asm!("call [rax]", inout("rax") &raw const variable.descriptor => offset) };
    offset
}

/// Calls `__tls_get_addr` or the resolver, with a stack that an unwinder can follow.
pub(crate) fn call_either(entry: u64, variable: &Variable) {
    // SAFETY: each entry point finds its argument where it looks.
    unsafe {
        asm!(
            "call {}", in(reg) entry,
            in("rax") &variable.descriptor, in("rdi") &variable.index,
            clobber_abi("C"),
        );
    }
}

/// The size of the registers that a resolver must preserve.
pub(crate) fn state_words() -> usize {
    72
}

/// Changes all that a function may change, and needs an aligned stack.
pub(crate) fn clobber() {
    // SAFETY: only the registers that are declared are changed.
    unsafe {
        *libc::__errno_location() = libc::ENOMEM;
        asm!(
            ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
            "mov \\r, -1",
            ".endr",
            "movaps xmm0, [rsp]",
            "vzeroall",
            clobber_abi("C"),
        );
    }
}

/// Loads registers from `state`, calls the resolver and stores them again.
pub(crate) fn resolve_with(variable: &Variable, state: &mut [u64]) -> i64 {
    assert!(is_x86_feature_detected!("avx") && state.len() == state_words());
    macro_rules! each_register {
        ($vector:literal, $integer:literal) => {
            concat!(
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n",
                $vector,
                "\n.endr\n",
                "lea r13, [r12 + 512]\n",
                ".irp r, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n",
                $integer,
                "\nadd r13, 8\n.endr",
            )
        };
    }
    let offset;
    // SAFETY: `state` has room for sixteen vectors and eight integers.
    unsafe {
        asm!(
            each_register!("vmovdqu ymm\\n, [r12 + 32 * \\n]", "mov \\r, [r13]"),
            "call [rax]",
            each_register!("vmovdqu [r12 + 32 * \\n], ymm\\n", "mov [r13], \\r"),
            inout("rax") &raw const variable.descriptor => offset,
            in("r12") state.as_mut_ptr(),
            out("r13") _,
            clobber_abi("C"),
        );
    }
    offset
}
