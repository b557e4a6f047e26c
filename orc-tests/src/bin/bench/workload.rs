//! What one run does. Both sides take the same arguments and the same files.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use orc_tests::{Form, Program, Run, build, cached, real};

use crate::job::{Job, OURS, PEER, Side};
use crate::programs::{self, Real};
use crate::untuned::Input;

/// The name of our side, where there is only one.
pub(crate) const ONLY: &str = "ours";

/// Both sides of the rows beside other Rust crates.
static CRATES: LazyLock<PathBuf> =
    LazyLock::new(|| build("orc-tests", &["--bin=bench-crates", "--features=peers"]));

/// How many tiny objects must be able to live at once.
pub(crate) const LIVE_OBJECTS: u32 = 1_000_000;

/// One process's work, which may give the figures of several rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Workload {
    Session,
    Lookup {
        threads: u32,
    },
    TinyObjects,
    LiveObjects,
    Throws {
        objects: u32,
    },
    LinkSqlite,
    LinkLua,
    TinyModules {
        level: u32,
    },
    Inkwell {
        ours: &'static str,
        level: u32,
    },
    Cranelift,
    Units {
        shape: &'static str,
        count: u32,
    },
    FirstCall {
        functions: u32,
    },
    SqliteClosure,
    ClosureAmong {
        functions: u32,
    },
    FirstResult {
        program: Real,
        level: u32,
    },
    FromCache(Real),
    WarmSpeed(Real),
    Untuned(Input),
    /// A smaller input of the same shape, which only we run.
    Tenth(Input),
    StagesOfTinyModule,
    StagesOfSqlite,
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
            Self::FirstResult { program, level } => programs::first_result(program, level, &[]),
            Self::FromCache(program) => programs::from_cache(program),
            Self::WarmSpeed(program) => programs::warm_speed(program),
            Self::Untuned(input) => input.job(),
            Self::Tenth(input) => input.job().without_peer(),
            Self::StagesOfTinyModule => programs::stages_of_tiny_module(),
            Self::StagesOfSqlite => {
                programs::first_result(Real::Sqlite, 2, &["--stats"]).without_peer()
            }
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
            Side::new(mode, command)
        });
        let ours = vec![Side::new(ONLY, Command::new(&*OURS))];
        Self { ours, peers: peers.into(), expected: String::new() }.arg(name).arg(count.to_string())
    }

    /// A workload of `bench-crates`, and the names of its sides.
    fn beside_crate(name: &str, ours: &str, peers: [&'static str; 2]) -> Self {
        let command = |side| {
            let mut command = Command::new(&*CRATES);
            command.args([name, side]);
            command
        };
        let peers = peers.map(|peer| Side::new(peer, command(peer))).into();
        Self { ours: vec![Side::new(ONLY, command(ours))], peers, expected: String::new() }
    }

    /// A closure out of a program of one file. LLVM's own way to it says how large it must be.
    fn closure(program: &Program, entry: &str) -> Self {
        let command = |name, count| {
            let mut command = Command::new(&*OURS);
            command.args([name, count]).args(program.compile(Form::Bitcode)).arg(entry);
            command
        };
        let mut peer = Side::new("globaldce", command("prune", "2"));
        let expected = peer.command.succeed();
        Self { ours: vec![Side::new(ONLY, command("closure", "200"))], peers: vec![peer], expected }
    }

    fn link(program: &Program, argument: &OsStr) -> Self {
        let job = program.compile(Form::Objects).into_iter().fold(Self::new("link", 51), Self::arg);
        Self { expected: program.native().arg(argument).succeed(), ..job.arg("--").arg(argument) }
    }
}
