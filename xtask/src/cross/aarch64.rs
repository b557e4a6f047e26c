//! The product, built for AArch64 Linux and tested under emulation.

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::toolchain::{AARCH64_LINUX, Toolchain};

/// Why some of the libraries' tests are not run, and parts of their names.
const SKIPS: &[(&str, &[&str])] = &[
    (
        "the emulator aborts if the child of a threaded process starts a thread",
        &["fork::both_sides_go_on", "fork::the_child_does_not_wait"],
    ),
    (
        "the emulator has no seccomp, PR_SET_MDWE, limit on address space or process_vm_readv",
        &[
            "confined::a_cap_on_address_space",
            "confined::a_packed_object",
            "confined::both_can_be_refused",
            "confined::objects_",
            "confined::unwinding_works",
            "one_that_nothing_keeps_alive",
        ],
    ),
    ("it would measure the emulator's memory", &["pages_between_live_objects"]),
    (
        "the emulator itself needs a descriptor to end a thread",
        &["no_descriptor_is_needed", "two_plugins"],
    ),
    ("gdb cannot trace an emulated process", &["a_debugger"]),
    (
        "their size costs the emulator minutes",
        &[
            "scale::",
            "a_million",
            "memory_stays_flat",
            "memory_is_flat",
            "churn",
            "the_unwinder_is_not_called",
        ],
    ),
];

pub(super) fn check(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    toolchain.install_libraries(sh)?;
    libraries(sh, toolchain)?;

    let _binaries = sh.push_env("ORC_TEST_BINARIES", binaries(sh));
    // Loading LLVM takes the emulator longer than most tests do, so objects get an `orc` without.
    let build = || toolchain.cargo(sh).args(["build", "--target", AARCH64_LINUX]);
    build()
        .args(["--package", "orc-jit", "--package", "orc-link", "--no-default-features"])
        .run()?;
    let usual = toolchain.emulator();
    programs(sh, &usual, "aarch64").run()?;
    let from_ir = ["::bitcode", "::lazy::", "::tiered::"];
    programs(sh, &usual, "cases").args(from_ir.iter().flat_map(|name| ["--skip", name])).run()?;
    programs(sh, &usual, "real_programs").arg("from_objects").run()?;
    for size in [16 << 10, 64 << 10] {
        let emulator = toolchain.emulator_with_pages(size);
        eprintln!("Skipped, because this emulator cannot run it natively linked: lazy-vector-args");
        programs(sh, &emulator, "cases").args(["clang::plain", "--skip", "lazy-vector"]).run()?;
        programs(sh, &emulator, "real_programs").arg("from_objects").run()?;
    }

    build_with_llvm(sh, toolchain)?;
    programs(sh, &usual, "cases").arg("bitcode::plain").run()?;
    Ok(())
}

fn binaries(sh: &Shell) -> impl AsRef<std::ffi::OsStr> {
    crate::side_target(sh, "cross").join(AARCH64_LINUX).join("debug")
}

/// The tests of the crates that need no LLVM.
fn libraries(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    let test = toolchain
        .cargo(sh)
        .args([
            "test",
            "--no-fail-fast",
            "--tests",
            "--package",
            "orc-core",
            "--package",
            "orc-link",
        ])
        // These reach the tests that run Cargo or a compiler themselves.
        .env("CARGO_BUILD_TARGET", AARCH64_LINUX)
        .env("ORC_TEST_CC", "aarch64-linux-gnu-gcc")
        .env("ORC_TEST_CXX", "aarch64-linux-gnu-g++")
        .env("PROPTEST_CASES", "16");
    for (reason, names) in SKIPS {
        eprintln!("Skipped, because {reason}: {}", names.join(", "));
    }
    let names = SKIPS.iter().flat_map(|(_, names)| *names);
    Ok(test.arg("--").args(names.flat_map(|name| ["--skip", name])).run()?)
}

fn build_with_llvm(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    let directories = toolchain.library_path();
    toolchain
        .cargo(sh)
        .args(["rustc", "--target", AARCH64_LINUX, "--package", "orc-jit", "--bin", "orc", "--"])
        .args(directories.split(':').flat_map(|directory| ["-L", directory]))
        .arg(format!("-Clink-arg=-Wl,-rpath-link,{directories}"))
        .run()?;
    Ok(())
}

/// A test of `orc-tests`, which itself runs natively, and runs its programs in `emulator`.
fn programs<'a>(sh: &'a Shell, emulator: &[String], test: &str) -> Cmd<'a> {
    cmd!(sh, "cargo test --package orc-tests --test {test} --")
        .env("ORC_TEST_EMULATOR", emulator.join(" "))
}
