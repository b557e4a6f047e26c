//! Small programs that trip JIT linkers, each built in many ways.
//!
//! A folder of `cases/` holds sources, linked in the order of their names, and the `expected`
//! output. `cflags` has further flags for compiling, and `ldflags` for the native link.
//! For AArch64, the files of its folder `aarch64` replace those of the same name.
//! A test is called `CASE::INPUT::FLAGS`, so `cargo test --test cases tls-basic::gcc` picks some.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use orc_tests::{Compiler, Form, Program, Run, TARGET, entries, executor_command, own_file};

const INPUTS: [(&str, Compiler, Form); 3] = [
    ("clang", Compiler::Clang, Form::Objects),
    ("gcc", Compiler::Gcc, Form::Objects),
    ("bitcode", Compiler::Clang, Form::Bitcode),
];

/// Added to `-O1 -fPIC`.
const X86_64_FLAGS: &[(&str, &str)] = &[
    ("plain", ""),
    ("O0", "-O0"),
    ("O2-g", "-O2 -g"),
    ("sections", "-ffunction-sections -fdata-sections"),
    ("no-plt", "-fno-plt"),
    ("pie", "-fPIE"),
    // Without a low threshold, the data of these programs would all count as small.
    ("medium", "-mcmodel=medium -mlarge-data-threshold=16"),
    ("large", "-mcmodel=large"),
    ("tlsdesc", "-mtls-dialect=gnu2"),
    ("cet", "-fcf-protection"),
];

/// Fewer and denser, because they are usually emulated.
const AARCH64_FLAGS: &[(&str, &str)] = &[
    ("plain", ""),
    ("O0", "-O0"),
    ("O2-bti", "-O2 -g -ffunction-sections -fdata-sections -mbranch-protection=standard"),
    ("pie", "-fPIE -fno-plt"),
    ("no-pic", "-fno-pic"),
    ("small-got", "-fpic"),
    ("tiny", "-mcmodel=tiny"),
    ("large", "-mcmodel=large -fno-pic"),
];

/// For the modes that compile on demand: flags as above, and options for `orc`.
const ON_DEMAND: [(&str, &str, &[&str]); 3] =
    [("plain", "", &["--jobs=2"]), ("O0", "-O0", &["--jobs=1"]), ("O2-g", "-O2 -g", &["-g"])];

/// Cases that GCC 12 cannot compile: two are LLVM IR, and one uses `__bf16`.
const NOT_FOR_GCC: [&str; 3] = ["aliases", "prefix-data", "compiler-builtins"];

/// LLVM cannot compile a use of another module's thread-local in AArch64's large code model.
const NOT_FOR_LARGE_AARCH64: [&str; 3] = ["tls-alias", "tls-basic", "tls-host-variable"];

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for case in entries(&own_file("cases")) {
        for (input, compiler, form) in INPUTS {
            if compiler == Compiler::Gcc && NOT_FOR_GCC.iter().any(|name| case.ends_with(name)) {
                continue;
            }
            for &(label, flags) in if TARGET.is_aarch64() { AARCH64_FLAGS } else { X86_64_FLAGS } {
                let name = format!("{}::{input}::{label}", case.file_name().unwrap().display());
                let is_skipped = TARGET.is_aarch64()
                    && (compiler, label) == (Compiler::Clang, "large")
                    && NOT_FOR_LARGE_AARCH64.iter().any(|name| case.ends_with(name));
                let case = case.clone();
                let trial = Trial::test(name, move || {
                    check(&case, compiler, form, flags, &[]);
                    Ok(())
                });
                trials.push(trial.with_ignored_flag(is_skipped));
            }
            let name = format!("{}::{input}::executor", case.file_name().unwrap().display());
            let case = case.clone();
            trials.push(Trial::test(name, move || {
                check(&case, compiler, form, "", &["--executor", executor_command()]);
                Ok(())
            }));
        }
        for mode in ["lazy", "tiered"] {
            let remote = ("executor", "", &["--executor", executor_command()][..]);
            for (label, flags, options) in ON_DEMAND.into_iter().chain([remote]) {
                let name = format!("{}::{mode}::{label}", case.file_name().unwrap().display());
                let (case, options) = (case.clone(), [&["--mode", mode], options].concat());
                trials.push(Trial::test(name, move || {
                    check(&case, Compiler::Clang, Form::Bitcode, flags, &options);
                    Ok(())
                }));
            }
        }
        for mode in ["eager", "lazy", "tiered"] {
            let name = format!("{}::{mode}::cache", case.file_name().unwrap().display());
            let case = case.clone();
            trials.push(Trial::test(name, move || {
                let directory = tempfile::tempdir()?;
                let cache = format!("--cache={}/cache", directory.path().display());
                for _cold_and_warm in 0..2 {
                    check(&case, Compiler::Clang, Form::Bitcode, "", &["--mode", mode, &cache]);
                }
                Ok(())
            }));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn check(case: &Path, compiler: Compiler, form: Form, flags: &str, options: &[&str]) {
    let file = |name: &OsStr| {
        let twin = case.join("aarch64").join(name);
        if TARGET.is_aarch64() && twin.exists() { twin } else { case.join(name) }
    };
    let optional = |name: &str| fs::read_to_string(file(name.as_ref())).unwrap_or_default();
    let cflags = optional("cflags");
    let is_source = |path: &PathBuf| path.extension().is_some();
    let sources = entries(case).into_iter().filter(is_source);
    let program = Program::new(sources.map(|path| file(path.file_name().unwrap())))
        .compiler(compiler)
        .flags(format!("-O1 {flags} {cflags}").split_whitespace())
        .link_flags(optional("ldflags").split_whitespace());

    let expected = fs::read(file("expected".as_ref())).unwrap();
    // GNU ld has no large-model relocations against indirect functions.
    let defeats_ld = case.ends_with("ifunc") && flags == "-mcmodel=large";
    // One native build of each case is enough to show that the emulator can run it.
    let wants_native = !TARGET.is_aarch64() || flags.is_empty();
    if form == Form::Objects && !defeats_ld && wants_native {
        program.native().outcome().exits(0, &expected);
    }
    let outcome = program.jit(form, options).outcome();
    // Position-dependent objects may have no place from which they reach all that they use.
    // On AArch64 they need none.
    let may_refuse = form == Form::Objects && cflags.contains("-fno-pic") && !TARGET.is_aarch64();
    if may_refuse && outcome.is_refusal() {
        outcome.refuses(&["-fPIC", "main.o|other.o", "stdout|optind|optarg|environ|.rodata"]);
    } else {
        outcome.exits(0, expected);
    }
}
