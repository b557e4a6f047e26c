//! Small programs, written in the test that runs them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::cargo::ORC;
use crate::{Compiler, Outcome, Run, TARGET};

/// A temporary directory of sources, in which shell commands run.
///
/// In those commands `$CC` and `$CXX` are Clang with `-O1 -fPIC`, and `$AR` is LLVM's archiver.
/// `$GCC` is GCC with no flags, and `$RUN` goes before a program of the [`Target`](crate::Target).
///
/// ```no_run
/// # use orc_tests::Fixture;
/// Fixture::new(
///     "//- main.c
///      int main(void) { return 7; }",
/// )
/// .build("$CC -c main.c")
/// .orc("run main.o")
/// .exits(7, "");
/// ```
pub struct Fixture {
    directory: TempDir,
}

impl Fixture {
    /// Writes the files of `text`, each of which starts at a line `//- NAME`.
    pub fn new(text: &str) -> Self {
        Self { directory: TempDir::new().expect("a temporary directory") }.with(text)
    }

    /// Writes more files, given as to [`new`](Self::new).
    pub fn with(self, text: &str) -> Self {
        for file in text.split("//- ").skip(1) {
            let (name, contents) = file.split_once('\n').unwrap_or((file, ""));
            self.write(name, format!("{}\n", contents.trim_end()));
        }
        self
    }

    /// Runs `script`, every command of which must succeed.
    #[track_caller]
    pub fn build(self, script: &str) -> Self {
        self.shell(script).succeed();
        self
    }

    /// Runs `orc` with `arguments`, which the shell splits and expands.
    #[track_caller]
    pub fn orc(&self, arguments: &str) -> Outcome {
        self.sh(&format!("$RUN \"$ORC\" {arguments}"))
    }

    /// Runs one command, in which `$ORC` is the path of `orc`.
    #[track_caller]
    pub fn sh(&self, command: &str) -> Outcome {
        self.shell(&format!("exec {command}")).env("ORC", &*ORC).outcome()
    }

    /// Links `inputs` with the system linker, and runs the result.
    #[track_caller]
    pub fn native(&self, inputs: &str) -> Outcome {
        self.shell(&format!("$CXX -o native {inputs} -Wl,-rpath,.")).succeed();
        self.sh("$RUN ./native")
    }

    /// Asserts that `inputs` print `expected`, both when the system linker links them and in `orc`.
    #[track_caller]
    pub fn check(&self, inputs: &str, expected: &str) {
        self.native(inputs).prints(expected);
        self.orc(&format!("run {inputs}")).prints(expected);
    }

    /// The contents of a file.
    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(name)).expect("a file of the fixture")
    }

    /// Creates or replaces a file.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.with_file_name("")).expect("a writable directory");
        fs::write(path, contents).expect("a writable directory");
    }

    /// Where a file is.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    fn shell(&self, script: &str) -> Command {
        let clang = |is_cpp| format!("{} -O1 -fPIC", TARGET.driver(Compiler::Clang, is_cpp));
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.directory);
        command.env("CC", clang(false)).env("CXX", clang(true)).env("AR", "llvm-ar-22");
        command.env("GCC", TARGET.driver(Compiler::Gcc, false)).env("RUN", TARGET.launcher());
        command
    }
}
