//! The code that comes out.

use orc_layers::{Compiler, Error, Level, LlvmCompiler, Optimizer, Passes, Target};

use crate::support::*;

#[test]
fn programs_run_at_every_level() {
    for (flags, source, expected) in
        [("", C_PROGRAM, "1275 4.5 2\n"), ("-xc++ -g", CXX_PROGRAM, "caught 7\n")]
    {
        let bitcode = clang(&format!("{flags} -fno-pic -O1 -Xclang -disable-llvm-passes"), source);
        for level in LEVELS {
            assert_eq!(run(&build(module(&bitcode), level)).stdout, expected.as_bytes());
        }
    }
}

#[test]
fn reused_and_fresh_pipelines_give_the_same_bytes() {
    const MACRO: &str = r#"void f(void) { __asm__(".macro twice\nnop\nnop\n.endm\ntwice"); }"#;
    const STACK_MAP: &str = "define void @f(i64 %x) {
        call void (i64, i32, ...) @llvm.experimental.stackmap(i64 1, i32 0, i64 %x)
        ret void }";
    // Alone in a process, every module follows the one before it on the same machine.
    silently(|| {
        let mut inputs = vec![ANSWER.into(), STACK_MAP.into(), clang("", MACRO)];
        // Each has one of the constructs by which passes are chosen, and none of the others.
        for source in [
            "long f(long *p, long n) { return p[n & 3] * n / 7; }",
            "int g(void); int f(int n) { return n > 3 ? g() + 1 : n; }",
            "long f(long *p, long n) { long s = 0; while (n--) s ^= p[n * 3] + 9; return s; }",
            "int f(int *p) { return __atomic_fetch_nand(p, 3, __ATOMIC_SEQ_CST); }",
            "int f(char *a, char *b) { return !__builtin_memcmp(a, b, 12); }",
            "void g(char *); void f(void) { { char a[99]; g(a); } { char b[99]; g(b); } }",
            "long double f(long double x) { return x * x; }",
            "double f(double x) { return __builtin_sqrt(x); }",
            "void f(_BitInt(200) *p) { p[0] /= p[1]; }",
            "__thread int a; static __thread int b, c; int f(void) { return a + b++ + c++; }",
        ] {
            inputs.push(clang("-O1", source));
        }
        if cfg!(target_arch = "x86_64") {
            for flags in [
                "-mretpoline",
                "-mlvi-hardening",
                "-mseses",
                "-mspeculative-load-hardening",
                "-mfunction-return=thunk-extern",
                "-fsanitize=kcfi",
                "-fsanitize=safe-stack",
                "-pg -mfentry",
                "-finstrument-functions-after-inlining",
            ] {
                inputs.push(clang(
                    &format!("-O1 {flags}"),
                    "int f(int (**g)(char *)) { char a[9]; return (*g)(a) + 1; }",
                ));
            }
        }
        for flags in [
            "-O0",
            "-O2",
            "-O2 -g",
            "-Os -fstack-protector-all -fcf-protection",
            "-O2 -ffast-math -fpatchable-function-entry=4 -fno-asynchronous-unwind-tables",
            "-O1 -fsplit-stack -gdwarf-4",
            "-O1 -fpseudo-probe-for-profiling",
            "-O1 -fxray-instrument -fxray-instruction-threshold=1",
        ] {
            let portable =
                !["cf-protection", "split-stack"].iter().any(|flag| flags.contains(flag));
            if portable || cfg!(target_arch = "x86_64") {
                inputs.extend([
                    clang(flags, C_PROGRAM),
                    clang(&format!("-xc++ {flags}"), CXX_PROGRAM),
                ]);
            }
        }
        for level in [Level::O0, Level::O2] {
            let reusing = LlvmCompiler::new(Target::host(), level);
            let fresh = reusing.clone().with_fresh_pipelines();
            let expected: Vec<_> =
                inputs.iter().map(|input| fresh.compile(module(input)).unwrap()).collect();
            let count = inputs.len();
            for index in (0..count).chain((0..count).rev()).chain((0..count).map(|n| n * 7 % count))
            {
                let object = reusing.compile(module(&inputs[index])).unwrap();
                assert!(object.bytes() == expected[index].bytes(), "input {index} at {level:?}");
            }
        }
    });
}

#[test]
fn outside_symbols_are_reached_from_any_distance() {
    const SOURCE: &str = r#"
        extern int far_plain;
        __attribute__((visibility("hidden"))) extern int far_hidden;
        __attribute__((weak)) int far_weak = 1;
        __attribute__((weak, visibility("hidden"))) int far_weak_hidden = 1;
        int far_common;
        int near = 1;
        __attribute__((tls_model("initial-exec"))) extern __thread int tls_outside;
        __attribute__((tls_model("local-exec"))) __thread int tls_inside;
        void far_function(void);
        __attribute__((constructor)) void *f(void) {
          char buffer[64];
          __builtin_snprintf(buffer, 64, "%d", near);
          tls_inside = far_plain + far_hidden + far_weak + far_weak_hidden + far_common;
          tls_inside += tls_outside;
          return far_function;
        }"#;
    let triple = "x86_64-unknown-linux-gnu";
    for flags in [
        "-fno-pic",
        "-fPIE",
        "-fPIE -fdirect-access-external-data",
        "-fno-pic -mcmodel=large",
        "-fPIC -mcmodel=medium",
    ] {
        let bitcode =
            clang(&format!("--target={triple} -O1 -fcommon -fstack-protector-all {flags}"), SOURCE);
        for level in [Level::O0, Level::O2] {
            let object = LlvmCompiler::new(Target::new(triple).unwrap(), level)
                .compile(module(&bitcode))
                .unwrap();
            let listing = inspect("llvm-objdump-22 -r -j .rela.text -j .text", &object);
            let kinds = |prefix| {
                let rows = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
                let rows = rows.filter(|row| row.len() == 3 && row[2].starts_with(prefix));
                rows.map(|row| row[1]).collect::<Vec<_>>()
            };
            let all = |prefix, count, kind: &str| {
                assert_eq!(
                    kinds(prefix).iter().filter(|found| found.contains(kind)).count(),
                    count,
                    "{flags}: {listing}"
                );
            };
            all("far_", 6, "GOTPCREL");
            all("tls_outside", 1, "TLSGD");
            all(".Ltls_inside", 1, "TLSLD");
            all("near", 0, "GOT");
            let sections = inspect("llvm-readelf-22 --sections", &object);
            assert!(sections.contains(".init_array") && !sections.contains(".ctors"));
        }
    }
}

#[test]
fn another_vendor_or_layout_is_accepted() {
    let architecture = std::env::consts::ARCH;
    for header in [
        format!(r#"target triple = "{architecture}-redhat-linux""#),
        format!(r#"target triple = "{architecture}-alpine-linux-musl""#),
        format!(r#"target triple = "{architecture}""#),
        r#"target datalayout = "e-m:e-i64:64""#.into(),
    ] {
        assert_eq!(
            run(&build(module(format!("{header}\n{ANSWER}")), Level::O2)).status.code(),
            Some(42)
        );
    }
}

#[test]
fn backtraces_pass_through_plain_ir() {
    const SOURCE: &str = "
        declare i32 @backtrace(ptr, i32) nounwind
        define i32 @main() nounwind {
          %frames = alloca [16 x ptr]
          %count = call i32 @backtrace(ptr %frames, i32 16)
          ret i32 %count
        }";
    assert!(run(&build(module(SOURCE), Level::O2)).status.code().unwrap() > 1);
}

#[test]
fn debug_information_is_kept() {
    let object = build(module(clang("-g", C_PROGRAM)), Level::O0);
    assert!(inspect("llvm-dwarfdump-22 --name=pick", &object).contains("DW_TAG_subprogram"));
}

#[test]
fn passes_are_chosen_by_level_or_by_name() {
    const SOURCE: &str = "
        define i32 @f() {
          %slot = alloca i32
          store i32 20, ptr %slot
          %half = load i32, ptr %slot
          %sum = add i32 %half, %half
          ret i32 %sum
        }";
    let remains = |passes| {
        let mut module = module(SOURCE);
        Optimizer::new(Target::host(), passes).optimize(&mut module).unwrap();
        let text = module.to_text().unwrap();
        ["alloca", "add i32"].map(|word| text.contains(word))
    };
    assert_eq!(remains(Passes::none()), [true, true]);
    assert_eq!(remains(Passes::parse("none").unwrap()), [true, true]);
    assert_eq!(remains(Passes::level(Level::O0)), [true, true]);
    assert_eq!(remains(Passes::parse("mem2reg").unwrap()), [false, true]);
    assert_eq!(remains(Passes::level(Level::O1)), [false, false]);
}

#[test]
fn a_bad_pipeline_is_refused_at_once() {
    for pipeline in ["no-such-pass", "function(", "", "default<O9>", "a\0b"] {
        let error = Passes::parse(pipeline).unwrap_err();
        assert!(matches!(error.cause(), Some(Error::Passes { .. })), "{error}");
    }
}

#[test]
fn the_cpu_and_its_features_choose_the_instructions() {
    let uses_popcnt = |target| {
        let source = "define i32 @f(i32 %x) {\n%n = call i32 @llvm.ctpop.i32(i32 %x)\nret i32 %n }";
        let object = LlvmCompiler::new(target, Level::O2).compile(module(source)).unwrap();
        inspect("llvm-objdump-22 -d", &object).contains("popcnt")
    };
    let baseline = Target::new("x86_64-unknown-linux-gnu").unwrap();
    let haswell = baseline.with_cpu("haswell").unwrap();
    assert!(baseline.data_layout().unwrap().starts_with("e-m:e-"));
    assert!(uses_popcnt(baseline.with_features("+popcnt").unwrap()));
    assert!(!uses_popcnt(haswell.with_features("-popcnt").unwrap()));
    assert!(uses_popcnt(haswell));
    assert!(!uses_popcnt(baseline));
}
