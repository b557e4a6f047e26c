//! x86-64, under the System V ABI.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};
use std::ops::Range;

use orc_core::fork::Lock;
use orc_core::{
    Address, Allocation, Architecture, ExecutorError, MemoryRequest, Segment, Segments, Write,
};
use rustc_apfloat::ieee::X87DoubleExtended;

use super::bfloat::{self, to_bfloat};
use crate::process::call::personality;
use crate::process::memory::Allocator;

pub(in crate::process) const ARCHITECTURE: Architecture = Architecture::X86_64;
pub(in crate::process) const ELF_MACHINE: u16 = libc::EM_X86_64;

/// `endbr64; ret`, and padding.
pub(in crate::process) const EMPTY_FUNCTION: [u8; 8] = [0xf3, 0x0f, 0x1e, 0xfa, 0xc3, 0, 0, 0];

/// The type that travels as a 128-bit float does.
pub(super) type Vector = std::arch::x86_64::__m128i;

/// What the C library passes to the resolver of an indirect function: nothing.
pub(in crate::process) fn resolver_arguments() -> [usize; 3] {
    [0; 3]
}

/// Instruction fetches see stores without any cache maintenance.
pub(in crate::process) fn publish_instructions(_code: Range<usize>) {}

/// A function that returns `value`.
pub(in crate::process) fn function_returning(value: u8) -> [u8; 10] {
    // endbr64; mov eax, value; ret
    [0xf3, 0x0f, 0x1e, 0xfa, 0xb8, value, 0, 0, 0, 0xc3]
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
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call rcx",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".Lorc_guard_personality:",
        "jmp {personality}",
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
        ".cfi_undefined rip",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call {resume}@PLT",
        "ud2",
        ".cfi_endproc",
        resume = sym _Unwind_Resume,
    )
}

/// Finds runtime support that no shared library of every system has.
pub(in crate::process) fn builtin(name: &[u8]) -> Result<Option<Address>, ExecutorError> {
    let function = match name {
        b"__cpu_model" => return cpu_description().map(Some),
        b"__cpu_features2" => return Ok(Some(cpu_description()? + size_of::<CpuModel>() as u64)),
        b"__cpu_indicator_init" => __cpu_indicator_init as *const (),
        b"__truncxfbf2" => extended_to_bfloat as _,
        _ => return Ok(bfloat::find(name).map(Address::from_ptr)),
    };
    Ok(Some(Address::from_ptr(function)))
}

type CpuModel = [u8; 16];

// What `__builtin_cpu_supports` and `target_clones` read. Only the static libgcc has all of it.
#[link(name = "gcc")]
unsafe extern "C" {
    static mut __cpu_model: CpuModel;
    static mut __cpu_features2: [u8; 12];
    fn __cpu_indicator_init() -> c_int;
}

/// Copies of `__cpu_model` and `__cpu_features2`, one after the other. Even position-independent
/// code reaches them with 32-bit displacements, so they must lie among the objects.
fn cpu_description() -> Result<Address, ExecutorError> {
    static COPY: Lock<Option<Box<dyn Allocation>>> = Lock::new(None);
    if let Some(copy) = &*COPY.lock() {
        return Ok(copy.address(Segment::Data));
    }
    // SAFETY: libgcc's constructor has filled these in, or this call does, and they never change.
    let bytes = unsafe {
        __cpu_indicator_init();
        [&(&raw const __cpu_model).read()[..], &(&raw const __cpu_features2).read()].concat()
    };
    let mut request = MemoryRequest::new(Segments::default());
    request.segments[Segment::Data].size = bytes.len() as u64;
    let mut copy = Allocator::new().allocate(&request)?;
    copy.write(&[Write { segment: Segment::Data, offset: 0, bytes: &bytes }])?;
    Ok(COPY.lock().get_or_insert(copy).address(Segment::Data))
}

/// A `long double` is passed on the stack, as integers are once six registers are taken.
extern "C" fn extended_to_bfloat(_: u128, _: u128, _: u128, bits: u128) -> f32 {
    to_bfloat::<X87DoubleExtended>(bits & ((1 << 80) - 1))
}
