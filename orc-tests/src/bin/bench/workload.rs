//! What one run does. Both sides take the same arguments and the same files.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use orc_tests::{Compiler, Form, Program, Run, cached, own_file, real};

/// The program that drives LLVM's ORC.
pub(crate) static PEER: LazyLock<PathBuf> = LazyLock::new(|| {
    let flags = |options: &[&str]| Command::new("llvm-config-22").args(options).succeed();
    let mut clang = Command::new(Compiler::Clang.driver(true));
    clang.arg("-O2").args(flags(&["--cxxflags"]).split_whitespace());
    clang.arg(own_file("peer/orc_peer.cpp"));
    cached("orc_peer", clang.args(flags(&["--ldflags", "--libs"]).split_whitespace()))
});

/// How many tiny objects must be able to live at once.
pub(crate) const LIVE_OBJECTS: u32 = 1_000_000;

/// One process's work, which may give the figures of several rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Workload {
    Session,
    Lookup { threads: u32 },
    TinyObjects,
    LiveObjects,
    Throws { objects: u32 },
    LinkSqlite,
    LinkLua,
    TinyModules { level: u32 },
    Units { shape: &'static str, count: u32 },
}

/// A workload, ready to run.
pub(crate) struct Job {
    pub(crate) arguments: Vec<OsString>,
    /// What a right run prints. Workloads that print nothing check their own results.
    pub(crate) expected: String,
}

impl Workload {
    /// Builds the inputs.
    pub(crate) fn prepare(self) -> Job {
        let tiny_object = || cached("tiny.o", &mut Command::new(&*PEER));
        match self {
            Self::Session => Job::new("session", 1000),
            Self::Lookup { threads } => Job::new("lookup", 10_000).arg(threads.to_string()),
            Self::TinyObjects => Job::new("tiny-objects", 10_000).arg(tiny_object()),
            Self::LiveObjects => Job::new("live-objects", LIVE_OBJECTS).arg(tiny_object()),
            Self::Throws { objects } => Job::new("throws", objects).arg(tiny_object()),
            Self::LinkSqlite => Job::link(&real::sqlite(), real::SQLITE_QUERY.as_ref()),
            Self::LinkLua => Job::link(&real::lua(), real::lua_script().as_ref()),
            Self::TinyModules { level } => Job::new("tiny-modules", 1000).arg(level.to_string()),
            Self::Units { shape, count } => Job::new("units", count).arg(shape),
        }
    }

    /// Whether the figures are counts, the same in every run.
    pub(crate) fn is_exact(self) -> bool {
        self == Self::LiveObjects
    }

    /// The peer's configurations. It has none for long chains of units, on which it crashes, nor
    /// for more objects than it can hold.
    pub(crate) fn peer_modes(self) -> &'static [&'static str] {
        match self {
            Self::Units { .. } | Self::Throws { .. } => &[],
            _ => &["default", "slab", "rtdyld"],
        }
    }
}

impl Job {
    fn new(name: &str, count: u32) -> Self {
        Self { arguments: vec![name.into(), count.to_string().into()], expected: String::new() }
    }

    fn arg(mut self, argument: impl Into<OsString>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    fn link(program: &Program, argument: &OsStr) -> Self {
        let job = program.compile(Form::Objects).into_iter().fold(Self::new("link", 51), Self::arg);
        Self { expected: program.native().arg(argument).succeed(), ..job.arg("--").arg(argument) }
    }
}
