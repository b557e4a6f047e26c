//! The processes that take turns on one workload.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use orc_jit::cache::DirectoryStore;
use orc_tests::{Compiler, Run, build_binary, cached, own_file};

/// The program that drives our library.
pub(crate) static OURS: LazyLock<PathBuf> =
    LazyLock::new(|| build_binary("orc-tests", "bench-ours"));

/// The program that drives LLVM's ORC.
pub(crate) static PEER: LazyLock<PathBuf> = LazyLock::new(|| {
    let flags = |options: &[&str]| Command::new("llvm-config-22").args(options).succeed();
    let mut clang = Command::new(Compiler::Clang.driver(true));
    clang.arg("-O2").args(flags(&["--cxxflags"]).split_whitespace());
    clang.arg(own_file("peer/orc_peer.cpp"));
    cached("orc_peer", clang.args(flags(&["--ldflags", "--libs"]).split_whitespace()))
});

/// Runs a command, and reports its peak of resident memory in KiB. The kernel's figure for a child
/// of our own would start from our size.
pub(crate) const PEAK_MEMORY: [&str; 2] = ["time", "--format=peak %M"];

/// The peer's lazy mode takes hours on some programs.
const LAZY_PEER_LIMIT: [&str; 2] = ["timeout", "20"];

/// A workload, ready to run.
pub(crate) struct Job {
    pub(crate) ours: Vec<Side>,
    pub(crate) peers: Vec<Side>,
    /// What a right run prints. Workloads that print nothing check their own results.
    pub(crate) expected: String,
}

impl Job {
    /// Gives every side one more argument.
    pub(crate) fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.ours.iter_mut().chain(&mut self.peers).for_each(|it| _ = it.command.arg(&argument));
        self
    }

    pub(crate) fn without_peer(self) -> Self {
        Self { peers: Vec::new(), ..self }
    }
}

/// One process of a job.
pub(crate) struct Side {
    /// Our mode or interface, or the peer's configuration.
    pub(crate) name: &'static str,
    pub(crate) command: Command,
    /// Whether it runs once before it is measured.
    pub(crate) is_primed: bool,
    /// The cache that is emptied before each run.
    pub(crate) emptied: Option<PathBuf>,
    /// Whether a failure only takes it out of the comparison.
    pub(crate) may_fail: bool,
}

impl Side {
    pub(crate) fn new(name: &'static str, command: Command) -> Self {
        Self { name, command, is_primed: false, emptied: None, may_fail: false }
    }

    pub(crate) fn primed(self) -> Self {
        Self { is_primed: true, ..self }
    }

    pub(crate) fn emptying(self, cache: &Path) -> Self {
        Self { emptied: Some(cache.into()), ..self }
    }

    /// Has it report its [peak of memory](PEAK_MEMORY) too.
    pub(crate) fn weighed(self) -> Self {
        self.under(PEAK_MEMORY)
    }

    fn under(self, [program, option]: [&str; 2]) -> Self {
        let mut command = Command::new(program);
        command.arg(option).arg(self.command.get_program()).args(self.command.get_args());
        Self { command, ..self }
    }
}

/// Each configuration of the peer, running the bitcode program that `arguments` name.
pub(crate) fn peer_running(level: u32, arguments: &[OsString]) -> Vec<Side> {
    let side = |name: &'static str, work: &str| {
        let mut command = Command::new(&*PEER);
        command.args([name, work, &level.to_string()]).args(arguments);
        // Its lazy mode crashes on interpreters, and RuntimeDyld cannot link exceptions.
        Side { may_fail: true, ..Side::new(name, command) }
    };
    let lazy = side("lazy", "lazy").under(LAZY_PEER_LIMIT);
    ["default", "slab", "rtdyld"]
        .map(|name| side(name, "eager"))
        .into_iter()
        .chain([lazy])
        .collect()
}

pub(crate) fn empty_cache(directory: &Path) {
    DirectoryStore::open(directory).and_then(|it| it.clear()).expect("a directory of our own");
}
