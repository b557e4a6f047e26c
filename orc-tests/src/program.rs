//! Programs that are built once: to objects, to bitcode and by the system linker.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::target::command;
use crate::{TARGET, cached};

/// A family of C and C++ compilers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compiler {
    /// Clang 22.
    Clang,
    /// The system's GCC.
    Gcc,
}

impl Compiler {
    /// The name of the program that compiles and links C, or C++.
    pub fn driver(self, is_cpp: bool) -> &'static str {
        match (self, is_cpp) {
            (Self::Clang, false) => "clang-22",
            (Self::Clang, true) => "clang++-22",
            (Self::Gcc, false) => "gcc",
            (Self::Gcc, true) => "g++",
        }
    }
}

/// What sources are compiled to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Object files.
    Objects,
    /// LLVM bitcode.
    Bitcode,
}

/// Sources and how to build them. Every result is [`cached`].
#[derive(Clone, Debug)]
pub struct Program {
    sources: Vec<PathBuf>,
    compiler: Compiler,
    flags: Vec<String>,
    link_flags: Vec<String>,
}

impl Program {
    /// The program of `sources`, in link order, built by `clang-22 -O2 -fPIC`.
    pub fn new(sources: impl IntoIterator<Item = PathBuf>) -> Self {
        let sources = sources.into_iter().collect();
        Self { sources, compiler: Compiler::Clang, flags: vec![], link_flags: vec![] }
            .flags(["-O2", "-fPIC"])
    }

    /// Adds sources, last in link order.
    #[must_use]
    pub fn sources(mut self, sources: impl IntoIterator<Item = PathBuf>) -> Self {
        self.sources.extend(sources);
        self
    }

    /// Changes the compiler.
    #[must_use]
    pub fn compiler(self, compiler: Compiler) -> Self {
        Self { compiler, ..self }
    }

    /// Adds flags for compiling, which override earlier ones.
    #[must_use]
    pub fn flags(mut self, flags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Adds flags for the native link. `orc` is given the libraries among them.
    #[must_use]
    pub fn link_flags(mut self, flags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.link_flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// One file for each source.
    pub fn compile(&self, form: Form) -> Vec<PathBuf> {
        let (extension, flags): (_, &[&str]) = match form {
            Form::Objects => ("o", &["-c"]),
            Form::Bitcode => ("bc", &["-c", "-emit-llvm"]),
        };
        let compile = |source: &PathBuf| {
            let name = Path::new(source.file_name().expect("a file")).with_extension(extension);
            cached(name, self.driver().args(&self.flags).args(flags).arg(source))
        };
        self.sources.iter().map(compile).collect()
    }

    /// The command that runs the program as the system linker links it.
    pub fn native(&self) -> Command {
        let objects = self.compile(Form::Objects);
        TARGET.run(cached("native", self.driver().args(objects).args(&self.link_flags)))
    }

    /// The command that runs the program through `orc run`, ready for the program's arguments.
    pub fn jit(&self, form: Form, options: &[&str]) -> Command {
        let mut command = crate::orc_run();
        command.args(options).args(self.compile(form));
        command.args(self.link_flags.iter().filter(|flag| flag.starts_with("-l")));
        command.args(self.is_cpp().then_some("-lstdc++")).arg("--");
        command
    }

    fn driver(&self) -> Command {
        command(TARGET.driver(self.compiler, self.is_cpp()).split(' '))
    }

    fn is_cpp(&self) -> bool {
        self.sources.iter().any(|source| source.extension().is_some_and(|it| it == "cpp"))
    }
}
