//! A CPU and features that the user sets, for functions that name their own.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

use orc_jit::{Builder, Jit, Module, Target};
use orc_tests::Fixture;

use crate::support::*;

const SOURCES: &str = r#"//- count.c
    #include <nmmintrin.h>
    #ifdef DELIBERATE
    __attribute__((target("popcnt")))
    #endif
    long count(long x) {
    #ifdef INTRINSIC
        x = _mm_crc32_u64(x, x) | x;
    #endif
        return __builtin_popcountl(x);
    }
    //- callee.c
    typedef long Wide __attribute__((vector_size(32)));
    Wide load(Wide *from) { return *from; }
    //- caller.c
    typedef long Wide __attribute__((vector_size(32)));
    Wide load(Wide *);
    static inline __attribute__((always_inline)) long last(Wide *of) { return load(of)[3]; }
    int main(void) { static Wide wide = {1, 2, 3, 20}; return last(&wide); }"#;

/// Whether `count`, as Clang compiles it with `flags`, ends up with the instruction.
fn uses_popcnt(builder: Builder, flags: &str) -> bool {
    const POPCNT: [u8; 4] = [0xf3, 0x48, 0x0f, 0xb8];
    let fixture = Fixture::new(SOURCES).build(&format!("$CC -O1 -c -emit-llvm {flags} count.c"));
    let seen = Seen::new();
    let noted = seen.clone();
    let jit = builder.on_compiled(move |it| noted.push(it.object.clone())).build().unwrap();
    add_module(&jit, Module::from_bytes("count", fixture.read("count.bc")).unwrap());
    assert_eq!(call_hot(&jit, "count", 0), 0);
    seen.take().iter().any(|it| it.bytes().windows(POPCNT.len()).any(|it| it == POPCNT))
}

#[test]
fn they_override_clangs_but_for_what_a_function_asks_for_or_needs() {
    in_every_mode(|builder, _| {
        for (cpu, features, flags, expected) in [
            (None, None, "", false),
            (Some("x86-64-v2"), None, "", true),
            (None, Some("+popcnt"), "", true),
            (Some("x86-64-v2"), Some("-popcnt"), "", false),
            (None, None, "-march=x86-64-v2", true),
            (Some("x86-64"), None, "-march=x86-64-v2", false),
            (Some("x86-64"), None, "-march=skylake-avx512", false),
            (None, Some("-popcnt"), "-march=x86-64-v2", false),
            (Some("x86-64"), Some("-popcnt"), "-DDELIBERATE", true),
            (Some("x86-64"), None, "-march=x86-64-v2 -DINTRINSIC", true),
        ] {
            let builder = cpu.into_iter().fold(builder.clone(), Builder::cpu);
            let builder = features.into_iter().fold(builder, Builder::features);
            assert_eq!(uses_popcnt(builder, flags), expected, "{cpu:?} {features:?} {flags}");
        }
    });
}

#[test]
fn a_function_that_lists_no_features_keeps_those_of_its_cpu_for_an_intrinsic() {
    let jit = Jit::builder().cpu("x86-64").build().unwrap();
    add(
        &jit,
        r#"define i64 @sum(i64 %x) "target-cpu"="x86-64-v2" {
            %y = call i64 @llvm.x86.sse42.crc32.64.64(i64 %x, i64 0)  ret i64 %y
        }"#,
    );
    assert_eq!(unary(&jit, "sum").call(0), 0);
}

/// With AVX the result is in one register, and without it in two.
#[test]
fn wide_vectors_are_passed_as_native_code_passes_them() {
    let fixture = Fixture::new(SOURCES).build(
        "$CC -w -O1 -c caller.c callee.c
        $CC -w -O1 -Xclang -disable-llvm-passes -c -emit-llvm caller.c callee.c",
    );
    let cpu = Target::host().cpu().to_owned();
    for mode in ["eager", "lazy", "tiered"] {
        for inputs in ["caller.bc callee.o", "caller.o callee.bc"] {
            fixture.orc(&format!("run --mode {mode} --cpu {cpu} {inputs}")).exits(20, "");
        }
    }
}
