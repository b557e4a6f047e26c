//! Small programs that trip JIT linkers, each built in many ways.
//!
//! A folder of `cases/` holds sources, linked in the order of their names, and the `expected`
//! output. `cflags` has further flags for compiling, and `ldflags` for the native link.
//! A test is called `CASE::INPUT::FLAGS`, so `cargo test --test cases tls-basic::gcc` picks some.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use orc_tests::{Compiler, Form, Program, Run, entries, executor_command, own_file};

const INPUTS: [(&str, Compiler, Form); 3] = [
    ("clang", Compiler::Clang, Form::Objects),
    ("gcc", Compiler::Gcc, Form::Objects),
    ("bitcode", Compiler::Clang, Form::Bitcode),
];

/// Added to `-O1 -fPIC`.
const FLAGS: [(&str, &str); 10] = [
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

/// Cases that GCC 12 cannot compile: two are LLVM IR, and one uses `__bf16`.
const NOT_FOR_GCC: [&str; 3] = ["aliases", "prefix-data", "compiler-builtins"];

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for case in entries(&own_file("cases")) {
        for (input, compiler, form) in INPUTS {
            if compiler == Compiler::Gcc && NOT_FOR_GCC.iter().any(|name| case.ends_with(name)) {
                continue;
            }
            for (label, flags) in FLAGS {
                let name = format!("{}::{input}::{label}", case.file_name().unwrap().display());
                let case = case.clone();
                trials.push(Trial::test(name, move || {
                    check(&case, compiler, form, flags, &[]);
                    Ok(())
                }));
            }
            let name = format!("{}::{input}::executor", case.file_name().unwrap().display());
            let case = case.clone();
            trials.push(Trial::test(name, move || {
                check(&case, compiler, form, "", &["--executor", executor_command()]);
                Ok(())
            }));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn check(case: &Path, compiler: Compiler, form: Form, flags: &str, options: &[&str]) {
    let optional = |name| fs::read_to_string(case.join(name)).unwrap_or_default();
    let cflags = optional("cflags");
    let is_source = |path: &PathBuf| path.extension().is_some();
    let program = Program::new(entries(case).into_iter().filter(is_source))
        .compiler(compiler)
        .flags(format!("-O1 {flags} {cflags}").split_whitespace())
        .link_flags(optional("ldflags").split_whitespace());

    let expected = fs::read(case.join("expected")).unwrap();
    // GNU ld has no large-model relocations against indirect functions.
    let defeats_ld = case.ends_with("ifunc") && flags == "-mcmodel=large";
    if form == Form::Objects && !defeats_ld {
        program.native().outcome().exits(0, &expected);
    }
    let outcome = program.jit(form, options).outcome();
    // Position-dependent objects may have no place from which they reach all that they use.
    if form == Form::Objects && cflags.contains("-fno-pic") && outcome.is_refusal() {
        outcome.refuses(&["-fPIC", "main.o|other.o", "stdout|optind|optarg|environ|.rodata"]);
    } else {
        outcome.exits(0, expected);
    }
}
