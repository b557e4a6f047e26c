//! The product, built for AArch64 Linux and tested under emulation.

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::toolchain::{AARCH64_LINUX, SYSTEM_ROOT, Toolchain, USUAL_PAGE};

/// Why some of the libraries' tests are not run, and parts of their names.
const SKIPS: &[(&str, &[&str])] = &[
    (
        "the emulator aborts if the child of a threaded process starts a thread",
        &["fork::a_handle_from_before", "fork::both_sides_go_on", "fork::the_child_does_not_wait"],
    ),
    (
        "the emulator has no seccomp, PR_SET_MDWE or limit on address space",
        &[
            "confined::a_cap_on_address_space",
            "confined::a_packed_object",
            "confined::both_can_be_refused",
            "confined::objects_",
            "confined::unwinding_works",
        ],
    ),
    ("gdb cannot trace an emulated process", &["a_debugger"]),
];

/// The page size of Apple silicon, and of Linux on it.
const APPLE_PAGE: u32 = 16 << 10;
const LARGEST_PAGE: u32 = 64 << 10;

/// The cases that an emulated LLVM compiles on demand, for which it takes seconds each.
const FEW_CASES: [&str; 3] = ["lazy-vector-args", "tls-basic", "exceptions"];

/// The tests of the crates that need no LLVM.
pub(super) fn libraries(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    for (reason, names) in SKIPS {
        eprintln!("Skipped, because {reason}: {}", names.join(", "));
    }
    for page_size in [USUAL_PAGE, APPLE_PAGE] {
        let emulator = Emulator::new(sh, toolchain, page_size)?;
        let skipped = SKIPS.iter().flat_map(|(_, names)| *names);
        toolchain
            .cargo(sh)
            .args(["test", "--no-fail-fast", "--tests"])
            .args(["--package", "orc-core", "--package", "orc-link", "--"])
            .args(skipped.flat_map(|name| ["--skip", name]))
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", &emulator.command)
            .env("ORC_TEST_EMULATOR", &emulator.command)
            // These reach the tests that run Cargo or a compiler themselves.
            .env("CARGO_BUILD_TARGET", AARCH64_LINUX)
            .env("ORC_TEST_CC", "aarch64-linux-gnu-gcc")
            .env("ORC_TEST_CXX", "aarch64-linux-gnu-g++")
            .env("PROPTEST_CASES", "16")
            .run()?;
    }
    Ok(())
}

/// Programs that come as objects.
pub(super) fn objects(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    build_without_llvm(sh, toolchain)?;
    let usual = Emulator::new(sh, toolchain, USUAL_PAGE)?;
    usual.test("aarch64").run()?;
    let from_ir = ["::bitcode", "::eager::", "::lazy::", "::tiered::"];
    usual.test("cases").args(from_ir.map(|name| format!("--skip={name}"))).run()?;
    usual.test("real_programs").arg("from_objects").run()?;
    for page_size in [APPLE_PAGE, LARGEST_PAGE] {
        let emulator = Emulator::new(sh, toolchain, page_size)?;
        emulator.test("cases").arg("clang::plain").run()?;
        emulator.test("real_programs").arg("from_objects").run()?;
    }
    Ok(())
}

/// Compiling on demand. The machine's own `orc` compiles, and only its executor is emulated.
pub(super) fn modes(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    build_without_llvm(sh, toolchain)?;
    for (page_size, tests) in [(USUAL_PAGE, "::lazy::executor"), (APPLE_PAGE, "::tiered::executor")]
    {
        let emulator = Emulator::new(sh, toolchain, page_size)?;
        emulator.test("cases").arg(tests).env("ORC_TEST_NATIVE_ORC", "1").run()?;
    }
    Ok(())
}

/// The whole product, with an AArch64 LLVM.
pub(super) fn llvm(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    let emulator = Emulator::new(sh, toolchain, USUAL_PAGE)?;
    let directories = toolchain.library_path();
    toolchain
        .cargo(sh)
        .args(["rustc", "--target", AARCH64_LINUX, "--package", "orc-jit", "--bin", "orc", "--"])
        .args(directories.split(':').flat_map(|directory| ["-L", directory]))
        .arg(format!("-Clink-arg=-Wl,-rpath-link,{directories}"))
        .run()?;
    emulator.test("cases").arg("bitcode::plain").run()?;
    for case in FEW_CASES {
        for mode in ["lazy", "tiered"] {
            emulator.test("cases").arg(format!("{case}::{mode}::plain")).run()?;
        }
    }
    Ok(())
}

/// Loading LLVM takes the emulator longer than most tests do.
fn build_without_llvm(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    let build = toolchain.cargo(sh).args(["build", "--target", AARCH64_LINUX]);
    Ok(build
        .args(["--package", "orc-jit", "--package", "orc-link", "--no-default-features"])
        .run()?)
}

/// An emulated system that has been seen to have the page size that was asked for.
struct Emulator<'a> {
    sh: &'a Shell,
    command: String,
}

impl<'a> Emulator<'a> {
    fn new(sh: &'a Shell, toolchain: &Toolchain, page_size: u32) -> Result<Self> {
        toolchain.install_libraries(sh)?;
        let words = toolchain.emulator(page_size);
        let loader = format!("{SYSTEM_ROOT}/lib/ld-linux-aarch64.so.1");
        let report =
            sh.cmd(&words[0]).args(&words[1..]).args([&loader, "--list-diagnostics"]).read()?;
        ensure!(
            report.lines().any(|line| line == format!("dl_pagesize={page_size:#x}")),
            "the emulator does not give programs pages of {page_size} bytes"
        );
        Ok(Self { sh, command: words.join(" ") })
    }

    /// A test of `orc-tests`, which itself runs natively, and runs its programs here.
    fn test(&self, name: &str) -> Cmd<'a> {
        let binaries = crate::side_target(self.sh, "cross").join(AARCH64_LINUX).join("debug");
        cmd!(self.sh, "cargo test --package orc-tests --test {name} --")
            .env("ORC_TEST_EMULATOR", &self.command)
            .env("ORC_TEST_BINARIES", binaries)
    }
}
