//! What one run does. Both sides take the same arguments and the same files.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use orc_tests::{Compiler, Form, Program, Run, build, build_binary, cached, own_file, real};

use crate::programs::{self, Subject};

static OURS: LazyLock<PathBuf> = LazyLock::new(|| build_binary("orc-tests", "bench-ours"));

/// Both sides of the rows beside other Rust crates.
static CRATES: LazyLock<PathBuf> =
    LazyLock::new(|| build("orc-tests", &["--bin=bench-crates", "--features=peers"]));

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
    Inkwell { ours: &'static str, level: u32 },
    Cranelift,
    Units { shape: &'static str, count: u32 },
    FirstCall { functions: u32 },
    SqliteClosure,
    ClosureAmong { functions: u32 },
    FirstResult { subject: Subject, level: u32 },
    FromCache { subject: Subject },
    WarmSpeed { subject: Subject, mode: &'static str },
}

/// A workload, ready to run.
pub(crate) struct Job {
    pub(crate) ours: Vec<Side>,
    /// By the name of the configuration.
    pub(crate) peers: Vec<(&'static str, Side)>,
    /// What a right run prints. Workloads that print nothing check their own results.
    pub(crate) expected: String,
}

/// One process of a job.
pub(crate) struct Side {
    pub(crate) command: Command,
    /// The figures that its whole time counts as, beside those that it reports.
    pub(crate) timed_as: &'static [&'static str],
}

impl Side {
    pub(crate) fn new(command: Command) -> Self {
        Self::timed(command, &[])
    }

    pub(crate) fn timed(command: Command, timed_as: &'static [&'static str]) -> Self {
        Self { command, timed_as }
    }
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
            // The peer cannot hold so many objects.
            Self::Throws { objects } => {
                Job::new("throws", objects).arg(tiny_object()).without_peer()
            }
            Self::LinkSqlite => Job::link(&real::sqlite(), real::SQLITE_QUERY.as_ref()),
            Self::LinkLua => Job::link(&real::lua(), real::lua_script().as_ref()),
            Self::TinyModules { level } => Job::new("tiny-modules", 1000).arg(level.to_string()),
            Self::Inkwell { ours, level } => {
                Job::beside_crate("inkwell", ours, ["one-engine", "many-engines"])
                    .arg("1000")
                    .arg(level.to_string())
            }
            Self::Cranelift => {
                Job::beside_crate("cranelift", "ours", ["system", "arena"]).arg("10000")
            }
            // The peer crashes on long chains of units.
            Self::Units { shape, count } => Job::new("units", count).arg(shape).without_peer(),
            Self::FirstCall { functions } => Job::new("first-call", functions).without_peer(),
            Self::SqliteClosure => Job::closure(&real::sqlite(), "sqlite3_strglob"),
            Self::ClosureAmong { functions } => Job::new("closure-among", functions).without_peer(),
            Self::FirstResult { subject, level: 0 } => {
                programs::first_result(subject, 0, &["lazy"])
            }
            Self::FirstResult { subject, level } => {
                programs::first_result(subject, level, &["eager", "lazy", "tiered"])
            }
            Self::FromCache { subject } => {
                programs::from_cache(subject, &["eager", "lazy", "tiered"])
            }
            Self::WarmSpeed { subject, mode } => programs::warm_speed(subject, mode),
        }
    }

    /// Whether the figures are counts, the same in every run.
    pub(crate) fn is_exact(self) -> bool {
        self == Self::LiveObjects
    }
}

impl Job {
    /// A workload of `bench-ours` and its twin.
    fn new(name: &str, count: u32) -> Self {
        let peers = ["default", "slab", "rtdyld"].map(|mode| {
            let mut command = Command::new(&*PEER);
            command.arg(mode);
            (mode, Side::new(command))
        });
        let ours = vec![Side::new(Command::new(&*OURS))];
        Self { ours, peers: peers.into(), expected: String::new() }.arg(name).arg(count.to_string())
    }

    /// A workload of `bench-crates`, and the names of its sides.
    fn beside_crate(name: &str, ours: &str, peers: [&'static str; 2]) -> Self {
        let side = |side| {
            let mut command = Command::new(&*CRATES);
            command.args([name, side]);
            Side::new(command)
        };
        let peers = peers.map(|peer| (peer, side(peer))).into();
        Self { ours: vec![side(ours)], peers, expected: String::new() }
    }

    /// A closure out of a program of one file. LLVM's own way to it says how large it must be.
    fn closure(program: &Program, entry: &str) -> Self {
        let side = |name, count| {
            let mut command = Command::new(&*OURS);
            command.args([name, count]).args(program.compile(Form::Bitcode)).arg(entry);
            Side::new(command)
        };
        let mut peer = side("prune", "2");
        let expected = peer.command.succeed();
        Self { ours: vec![side("closure", "200")], peers: vec![("globaldce", peer)], expected }
    }

    fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        let peers = self.peers.iter_mut().map(|(_, side)| side);
        self.ours.iter_mut().chain(peers).for_each(|side| _ = side.command.arg(&argument));
        self
    }

    fn without_peer(self) -> Self {
        Self { peers: Vec::new(), ..self }
    }

    fn link(program: &Program, argument: &OsStr) -> Self {
        let job = program.compile(Form::Objects).into_iter().fold(Self::new("link", 51), Self::arg);
        Self { expected: program.native().arg(argument).succeed(), ..job.arg("--").arg(argument) }
    }
}
