//! Inputs of other kinds and shapes than those of the targets, through every interface.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use orc_tests::{
    Compiler, Form, Program, Run, cached, executor_command, orc_run, own_file, real, written,
};

use crate::generate;
use crate::job::{Job, OURS, PEAK_MEMORY, Side, empty_cache, peer_running};

const SCRIPT: &str = r"
const words = Array.from({ length: 2000 }, (_, n) => `w${(n * n % 97).toString(36)}`).join(' ');
const counts = new Map();
for (const [word] of words.matchAll(/w\w+/g)) counts.set(word, (counts.get(word) ?? 0) + 1);
JSON.stringify([[...counts].sort((a, b) => b[1] - a[1]).slice(0, 5), `${3n ** 50n}`, Math.PI ** 2])";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    QuickJs,
    Templates,
    Rust,
    Unoptimised,
    DebugInfo,
    HugeFunction { instructions: u32 },
    TinyFunctions { count: u32 },
    LargeData { megabytes: u32 },
}

/// The names of our sides. `cold-cache` fills the cache that `warm-cache` reads.
pub(crate) const INTERFACES: [&str; 9] = [
    "eager",
    "executor",
    "cold-cache",
    "warm-cache",
    "lazy",
    "tiered",
    "facade",
    "packed",
    "crates",
];

impl Input {
    /// The same shape at a tenth of the size, if it has a size.
    pub(crate) fn tenth(self) -> Option<Self> {
        Some(match self {
            Self::HugeFunction { instructions } => {
                Self::HugeFunction { instructions: instructions / 10 }
            }
            Self::TinyFunctions { count } => Self::TinyFunctions { count: count / 10 },
            Self::LargeData { megabytes } => Self::LargeData { megabytes: megabytes / 10 },
            _ => return None,
        })
    }

    fn bitcode(self) -> PathBuf {
        match self {
            Self::QuickJs => joined(&real::quickjs()),
            Self::Templates => joined(&Program::new([own_file("drivers/templates.cpp")])),
            Self::Rust => {
                // Link-time optimisation puts `std` into the module too, but only on the way to a link.
                let unused = written("collections", "");
                let mut rustc = Command::new("rustc");
                rustc.args(["--edition=2024", "-O", "-Clto"]);
                rustc.arg(format!("--emit=llvm-bc,link={}", unused.display()));
                cached("collections.bc", rustc.arg(own_file("drivers/collections.rs")))
            }
            Self::Unoptimised => joined(&real::lua().flags(["-Xclang", "-disable-llvm-passes"])),
            Self::DebugInfo => joined(&real::lua().flags(["-g"])),
            Self::HugeFunction { instructions } => {
                assembled(&format!("huge-{instructions}"), &generate::huge_function(instructions))
            }
            Self::TinyFunctions { count } => {
                assembled(&format!("tiny-{count}"), &generate::tiny_functions(count))
            }
            Self::LargeData { megabytes } => {
                assembled(&format!("data-{megabytes}"), &generate::large_data(megabytes))
            }
        }
    }

    fn task(self) -> Option<OsString> {
        match self {
            Self::QuickJs => Some(SCRIPT.into()),
            Self::Unoptimised | Self::DebugInfo => Some(real::lua_script().into()),
            _ => None,
        }
    }

    /// Whole processes at level 2, each with its peak of memory.
    pub(crate) fn job(self) -> Job {
        let (file, task) = (self.bitcode(), self.task());
        let optimize = (self == Self::Unoptimised).then_some("--optimize");
        let cache = file.with_file_name("cache");
        let cache_option = format!("--cache={}", cache.display());
        let [time, format] = PEAK_MEMORY;
        let executor = format!("--executor={time} '{format}' {}", executor_command());
        let orc = |option: &str| {
            let mut orc = orc_run();
            orc.args(optimize.is_none().then_some("--passes=none"));
            orc.args((self == Self::Templates).then_some("-lstdc++")).args(["-lm", option]);
            orc
        };
        let ours = INTERFACES.map(|name| {
            let mut command = match name {
                "eager" | "lazy" | "tiered" => orc(&format!("--mode={name}")),
                "executor" => orc(&executor),
                "cold-cache" | "warm-cache" => orc(&cache_option),
                _ => {
                    let mut host = Command::new(&*OURS);
                    host.args(["program", name]).args(optimize);
                    host
                }
            };
            command.arg(&file).arg("--").args(&task);
            let side = Side::new(name, command).weighed();
            match name {
                "cold-cache" => side.emptying(&cache),
                "warm-cache" => side.primed(),
                _ => side,
            }
        });
        empty_cache(&cache);
        let arguments = optimize.map(OsString::from).into_iter().chain([file.clone().into()]);
        let peers = peer_running(2, &arguments.chain(task.clone()).collect::<Vec<_>>());
        let peers = peers.into_iter().map(Side::weighed).collect();
        Job { ours: ours.into(), peers, expected: native(&file).args(&task).succeed() }
    }
}

fn joined(program: &Program) -> PathBuf {
    cached("program.bc", Command::new("llvm-link-22").args(program.compile(Form::Bitcode)))
}

/// The bitcode of `text`.
pub(crate) fn assembled(name: &str, text: &str) -> PathBuf {
    let source = written(&format!("{name}.ll"), text);
    cached(format!("{name}.bc"), Command::new("llvm-as-22").arg(source))
}

/// The program as the system's linker links it, which says what the right result is.
pub(crate) fn native(bitcode: &Path) -> Command {
    let mut clang = Command::new(Compiler::Clang.driver(true));
    Command::new(cached("native", clang.args(["-O0", "-fPIC", "-w"]).arg(bitcode)))
}
