//! What Darwin's compilers call without being asked to, for Mach-O code that runs on Linux.

use std::arch::naked_asm;
use std::ffi::CStr;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::Address;
use rustc_apfloat::ieee::{Double, Half, Single};
use rustc_apfloat::{Float, FloatConvert};

/// The name that the C library has for the same function.
pub(super) fn usual_name(name: &CStr) -> &CStr {
    match name.to_bytes() {
        b"__bzero" => c"bzero",
        b"__exp10" => c"exp10",
        b"__exp10f" => c"exp10f",
        _ => name,
    }
}

pub(super) fn find(name: &[u8]) -> Option<Address> {
    let address = match name {
        b"_tlv_bootstrap" => thread_local_thunk as *const (),
        b"__stack_chk_guard" => stack_guard().as_ptr() as _,
        // The first is arm64's name for it, and the second x86-64's.
        b"__chkstk_darwin" | b"___chkstk_darwin" => probe_stack as _,
        b"__sincos_stret" => sine_and_cosine as _,
        b"__sincosf_stret" => single_sine_and_cosine as _,
        b"__extendhfsf2$darwin" => half_to_single as _,
        b"__truncsfhf2$darwin" => single_to_half as _,
        b"__truncdfhf2$darwin" => double_to_half as _,
        b"memset_pattern4" => fill::<4> as _,
        b"memset_pattern8" => fill::<8> as _,
        b"memset_pattern16" => fill::<16> as _,
        _ => return None,
    };
    Some(Address::from_ptr(address))
}

/// Takes a Mach-O descriptor, whose second word points to a TLS descriptor, and returns the address
/// of the variable. Darwin lets it change `rax`, `rdi` and the flags.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn thread_local_thunk() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "mov rax, [rdi + 8]",
        "call [rax]",
        "add rax, fs:0",
        "ret",
        ".cfi_endproc",
    )
}

/// The same. Darwin lets it change `x0`, `x16`, `x17`, the link register and the flags.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn thread_local_thunk() {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "str x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x30, -16",
        "ldr x0, [x0, #8]",
        "ldr x16, [x0]",
        "blr x16",
        "mrs x16, tpidr_el0",
        "add x0, x0, x16",
        "ldr x30, [sp], #16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

/// Reads each page of the `rax` bytes below the caller's stack, so that a frame of that size cannot
/// reach over a guard page. It runs in a prologue, and may change only the flags.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn probe_stack() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "push rcx",
        ".cfi_adjust_cfa_offset 8",
        "xor ecx, ecx",
        // `rcx` is how far below the caller's stack we have got.
        "2:",
        "add rcx, 4096",
        "cmp rcx, rax",
        "cmova rcx, rax",
        "neg rcx",
        "test [rsp + rcx + 16], al",
        "neg rcx",
        "cmp rcx, rax",
        "jb 2b",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
    )
}

/// The same, with the size in `x9`. Like any call, it may change `x16` and `x17` too.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn probe_stack() {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "mov x16, xzr",
        "2:",
        "add x16, x16, #4096",
        "cmp x16, x9",
        "csel x16, x16, x9, lo",
        "sub x17, sp, x16",
        "ldrb wzr, [x17]",
        "b.lo 2b",
        "ret",
        ".cfi_endproc",
    )
}

/// The value that stack protectors check. Its first byte is zero, which stops a runaway string.
fn stack_guard() -> &'static AtomicU64 {
    static GUARD: AtomicU64 = AtomicU64::new(0);
    let random = RandomState::new().hash_one(()) << 8 | 1 << 63;
    // Whoever comes first chooses, for functions may be running by the time of the next lookup.
    let _ = GUARD.compare_exchange(0, random, Relaxed, Relaxed);
    &GUARD
}

#[repr(C)]
struct Pair<T>(T, T);

extern "C" fn sine_and_cosine(angle: f64) -> Pair<f64> {
    Pair(angle.sin(), angle.cos())
}

extern "C" fn single_sine_and_cosine(angle: f32) -> Pair<f32> {
    Pair(angle.sin(), angle.cos())
}

fn convert<From: FloatConvert<To>, To: Float>(bits: impl Into<u128>) -> u128 {
    From::from_bits(bits.into()).convert(&mut false).value.to_bits()
}

extern "C" fn half_to_single(bits: u16) -> f32 {
    f32::from_bits(convert::<Half, Single>(bits) as u32)
}

extern "C" fn single_to_half(value: f32) -> u16 {
    convert::<Single, Half>(value.to_bits()) as u16
}

extern "C" fn double_to_half(value: f64) -> u16 {
    convert::<Double, Half>(value.to_bits()) as u16
}

/// Fills `length` bytes with copies of the pattern, of which the last may be cut short.
unsafe extern "C" fn fill<const N: usize>(start: *mut u8, pattern: *const [u8; N], length: usize) {
    for offset in (0..length).step_by(N) {
        // SAFETY: the caller passes a pattern, and that much room.
        unsafe { start.add(offset).copy_from(pattern.cast(), N.min(length - offset)) };
    }
}
