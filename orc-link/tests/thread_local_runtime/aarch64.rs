//! The instructions with which AArch64 code reaches a thread-local variable.

use std::arch::asm;

use super::Variable;

pub(crate) fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: reads the thread pointer.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer) };
    pointer
}

pub(crate) fn call_get_address(variable: &Variable) -> u64 {
    call_either(variable.get_address, variable)
}

pub(crate) fn call_resolver(variable: &Variable) -> i64 {
    call_either(variable.descriptor[0], variable).cast_signed()
}

/// Calls `__tls_get_addr` or the resolver.
pub(crate) fn call_either(entry: u64, variable: &Variable) -> u64 {
    let is_resolver = entry != variable.get_address;
    let argument = if is_resolver { &raw const variable.descriptor } else { &variable.index };
    let result;
    // SAFETY: the entry point gets the argument that it expects.
    unsafe { asm!("blr {}", in(reg) entry, inout("x0") argument => result, clobber_abi("C")) };
    result
}

fn has_sve() -> bool {
    std::arch::is_aarch64_feature_detected!("sve")
}

/// The size of the registers that a resolver must preserve: x1 to x18, and then the vectors.
pub(crate) fn state_words() -> usize {
    let mut vector_words = 2;
    if has_sve() {
        // SAFETY: the processor has the instruction.
        unsafe { asm!(".arch_extension sve", "cntd {}", out(reg) vector_words) };
    }
    18 + vector_words * if has_sve() { 34 } else { 32 }
}

/// Repeats each line for the registers that a call may change.
macro_rules! each_register {
    ($integer:literal, $vector:literal $(, $predicate:literal)?) => {
        concat!(
            ".arch_extension sve\n",
            ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18\n", $integer, "\n.endr\n",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,",
            "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n", $vector, "\n.endr\n",
            $(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n", $predicate, "\n.endr",)?
        )
    };
}

/// Changes all that a function may change.
pub(crate) fn clobber() {
    // SAFETY: only the registers that are declared are changed.
    unsafe {
        *libc::__errno_location() = libc::ENOMEM;
        asm!(each_register!("mov x\\n, -1", "movi v\\n\\().2d, 0"), clobber_abi("C"));
        if has_sve() {
            asm!(each_register!("", "", "pfalse p\\n\\().b"), clobber_abi("C"));
        }
    }
}

/// Loads registers from `state`, calls the resolver and stores them again.
pub(crate) fn resolve_with(variable: &Variable, state: &mut [u64]) -> i64 {
    assert_eq!(state.len(), state_words());
    let (start, offset) = (state.as_mut_ptr(), &mut 0);
    macro_rules! around_call {
        ($load:expr, $store:expr) => {
            asm!(
                $load, "ldr x30, [x0]", "blr x30", $store,
                inout("x0") &raw const variable.descriptor => *offset,
                in("x20") start,
                in("x21") start.add(18),
                in("x22") start.add(18 + (state.len() - 18) / 34 * 32),
                clobber_abi("C"),
            )
        };
    }
    // SAFETY: `state` has room for every register.
    unsafe {
        if has_sve() {
            around_call!(
                each_register!(
                    "ldr x\\n, [x20, 8 * \\n - 8]",
                    "ldr z\\n, [x21, \\n, mul vl]",
                    "ldr p\\n, [x22, \\n, mul vl]"
                ),
                each_register!(
                    "str x\\n, [x20, 8 * \\n - 8]",
                    "str z\\n, [x21, \\n, mul vl]",
                    "str p\\n, [x22, \\n, mul vl]"
                )
            );
        } else {
            around_call!(
                each_register!("ldr x\\n, [x20, 8 * \\n - 8]", "ldr q\\n, [x21, 16 * \\n]"),
                each_register!("str x\\n, [x20, 8 * \\n - 8]", "str q\\n, [x21, 16 * \\n]")
            );
        }
    }
    *offset
}
