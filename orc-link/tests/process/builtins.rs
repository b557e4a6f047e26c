//! The runtime support that compilers take for granted.

use std::ffi::c_int;

use orc_core::{Executor, Flags};
use orc_link::InProcess;

use crate::support::*;

/// # Safety
///
/// `F` must be the function's type.
unsafe fn builtin<F>(name: &str) -> F {
    // SAFETY: as the caller promises.
    unsafe { function(address_of(&*InProcess::new().process(), name)) }
}

#[test]
fn every_kind_of_support_function_is_there() {
    let names = "__divti3 __udivmodti4 __floattidf __popcountdi2 __powidf2 __mulsc3 __divdc3 \
        __multc3 __addtf3 __addvsi3 __mulvti3 __mulosi4 __mulodi4 __muloti4 __extendhfsf2 \
        __truncsfhf2 __truncdfhf2 __extendhftf2 __trunctfhf2 __gnu_h2f_ieee __gnu_f2h_ieee \
        __floattihf __floatuntihf __fixhfti __fixunshfti __mulhc3 __divhc3 __truncsfbf2 \
        __atomic_load __atomic_compare_exchange __atomic_fetch_add_16 __atomic_is_lock_free \
        __atomic_feraiseexcept atomic_flag_test_and_set __stack_chk_fail_local \
        __gcc_personality_v0 rust_eh_personality __emutls_get_address __clear_cache \
        __cxa_at_quick_exit __register_atfork stat fmod sincos";
    let particular = if cfg!(target_arch = "aarch64") {
        "__aarch64_cas16_acq __aarch64_swp1_relax __aarch64_ldadd4_acq_rel __aarch64_ldset8_sync"
    } else {
        "__fixunsxfti __mulxc3 __truncxfhf2 __cpu_indicator_init"
    };
    let process = InProcess::new().process();
    for name in names.split_whitespace().chain(particular.split(' ')) {
        let flags = find(&*process, name).map(|symbol| symbol.flags);
        assert_eq!(flags, Some(Flags::EXPORTED | Flags::CALLABLE), "{name}");
    }
}

#[test]
fn arithmetic_and_atomics_give_the_right_answers() {
    // SAFETY: these are the functions' types.
    unsafe {
        let multiply = builtin::<extern "C" fn(i128, i128, &mut c_int) -> i128>("__muloti4");
        let mut overflow = 1;
        assert_eq!((multiply(1 << 100, -4, &mut overflow), overflow), (-1 << 102, 0));
        multiply(1 << 100, 1 << 27, &mut overflow);
        assert_eq!(overflow, 1);

        let widen = builtin::<extern "C" fn(f32) -> f32>("__extendhfsf2");
        assert_eq!(widen(builtin::<extern "C" fn(f64) -> f32>("__truncdfhf2")(2049.5)), 2050.0);

        let load =
            builtin::<extern "C" fn(usize, &[u8; 24], &mut [u8; 24], c_int)>("__atomic_load");
        let mut copy = [0; 24];
        load(24, &[9; 24], &mut copy, 5);
        assert_eq!(copy, [9; 24]);
    }
}

#[test]
fn every_type_rounds_to_bfloat_once_and_to_even() {
    let (executor, (_directory, path)) = (InProcess::new(), build_library("bfloat.c", &[]));
    let long_double = if cfg!(target_arch = "aarch64") { "tf" } else { "xf" };
    let names = ["sf", "df", long_double, "tf", "hf"].map(|from| format!("__trunc{from}bf2"));
    let names =
        names.iter().map(String::as_str).chain(["__floattibf", "__floatuntibf", "__extendbfsf2"]);
    let functions = names.map(|it| address_of(&*executor.process(), it).get()).collect::<Vec<_>>();
    // SAFETY: the fixture is harmless, and takes these functions in this order.
    let failing_line = unsafe {
        let library = executor.open_library(&path).unwrap();
        function::<extern "C" fn(*const u64) -> c_int>(address_of(&*library, "check"))(
            functions.as_ptr(),
        )
    };
    assert_eq!(failing_line, 0);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_description_of_the_processor_is_right_and_within_reach() {
    alone(|| {
        let executor = InProcess::new();
        let object = Constant::new(&executor, 0).0.address(orc_core::Segment::Code);
        let word = |name, index| {
            let address = address_of(&*executor.process(), name);
            assert!(address.get().abs_diff(object.get()) < 1 << 30);
            // SAFETY: the variables have this many words.
            unsafe { address.as_ptr::<u32>().add(index).read() }
        };
        let (first, second) = (word("__cpu_model", 3), word("__cpu_features2", 0));
        assert_eq!(first >> 4 & 1, 1, "SSE2");
        assert_eq!(first >> 10 & 1 == 1, is_x86_feature_detected!("avx2"));
        assert_eq!(second & 1 == 1, is_x86_feature_detected!("gfni"));
        assert_eq!(second >> 1 & 1 == 1, is_x86_feature_detected!("vpclmulqdq"));
    });
}
