//! The machine that programs are built for and run on: this one, or an emulated AArch64.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::{Compiler, build_binary};

/// Where the tests run their programs.
///
/// `cargo xtask cross` chooses the emulated one, by setting `ORC_TEST_EMULATOR` to the words that
/// go before an AArch64 program and `ORC_TEST_BINARIES` to the directory of such an `orc`.
pub struct Target {
    emulator: Option<String>,
}

/// The target of this run of the tests.
pub static TARGET: LazyLock<Target> =
    LazyLock::new(|| Target { emulator: env::var("ORC_TEST_EMULATOR").ok() });

impl Target {
    /// Whether programs run in an emulator.
    pub fn is_emulated(&self) -> bool {
        self.emulator.is_some()
    }

    /// Whether programs are for AArch64 and not for x86-64.
    pub fn is_aarch64(&self) -> bool {
        self.is_emulated() || cfg!(target_arch = "aarch64")
    }

    /// The words that go before a program to run it.
    pub(crate) fn launcher(&self) -> &str {
        self.emulator.as_deref().unwrap_or_default()
    }

    /// The command that runs `program`.
    pub(crate) fn run(&self, program: impl AsRef<OsStr>) -> Command {
        command(self.launcher().split_whitespace().map(OsStr::new).chain([program.as_ref()]))
    }

    /// The words that compile and link C, or C++.
    pub(crate) fn driver(&self, compiler: Compiler, is_cpp: bool) -> String {
        let driver = compiler.driver(is_cpp);
        match compiler {
            _ if !self.is_emulated() => driver.into(),
            Compiler::Clang => format!("{driver} --target=aarch64-linux-gnu"),
            Compiler::Gcc => format!("aarch64-linux-gnu-{driver}"),
        }
    }

    /// A binary of the workspace that runs on the target.
    pub(crate) fn binary(&self, package: &str, name: &str) -> PathBuf {
        if !self.is_emulated() {
            return build_binary(package, name);
        }
        PathBuf::from(env::var_os("ORC_TEST_BINARIES").expect("the emulator's binaries")).join(name)
    }
}

/// The command that has these words, the first of which is the program.
pub(crate) fn command(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut words = words.into_iter();
    let mut command = Command::new(words.next().expect("a program"));
    command.args(words);
    command
}
