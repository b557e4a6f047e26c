//! Our side of the benchmark, one workload a run: the twin of `peer/orc_peer.cpp`.
//!
//! Figures go to standard error, a name and a number on each line. To profile a row, give `perf`
//! the command that `cargo xtask bench --commands ROW` prints.

mod closures;
mod first_call;
mod modules;
mod objects;
mod program;
mod symbols;
mod units;

use std::ffi::CString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use orc_jit::{Jit, Level};
use orc_tests::figures::{report, time_each};

/// Runs one workload of the benchmark.
#[derive(Parser)]
enum Workload {
    /// Create and drop JITs
    Session { count: u32 },
    /// Define symbols, then look them up from several threads
    Lookup { count: u32, threads: u32 },
    /// Add, call and remove copies of the tiny object that the peer writes
    TinyObjects { count: u32, pattern: PathBuf },
    /// Keep as many copies of the tiny object alive as will fit
    LiveObjects { count: u32, pattern: PathBuf },
    /// Panic through one of many copies of the tiny object
    Throws { count: u32, pattern: PathBuf },
    /// Link a program again and again, then run it
    Link {
        count: u32,
        objects: Vec<PathBuf>,
        #[arg(last = true)]
        arguments: Vec<CString>,
    },
    /// Build, compile and call tiny modules
    TinyModules { count: u32, level: u8 },
    /// Compile a program and run it
    Program(program::Options),
    /// Make first calls into a lazy module of this many functions
    FirstCall { count: u32 },
    /// Take one closure out of a library, again and again
    Closure { count: u32, file: PathBuf, entry: String },
    /// Get the same by parsing, internalising and dropping dead code
    Prune { count: u32, file: PathBuf, entry: String },
    /// Take small closures out of a library of this many functions
    ClosureAmong { count: u32 },
    /// Define, resolve and remove a graph of units
    Units { count: u32, shape: units::Shape },
}

fn main() -> Result<()> {
    match Workload::parse() {
        Workload::Session { count } => {
            time_each("session", count, || (0..count).try_for_each(|_| Ok(Jit::new().map(drop)?)))
        }
        Workload::Lookup { count, threads } => symbols::look_up(count, threads),
        Workload::TinyObjects { count, pattern } => objects::add_and_remove(count, &pattern),
        Workload::LiveObjects { count, pattern } => objects::keep_alive(count, &pattern),
        Workload::Throws { count, pattern } => objects::throw_through(count, &pattern),
        Workload::Link { count, objects, arguments } => objects::link(count, &objects, &arguments),
        Workload::TinyModules { count, level } => {
            modules::compile(count, Level::from_number(level).context("no such level")?)
        }
        Workload::Program(options) => program::run(&options),
        Workload::FirstCall { count } => first_call::call(count),
        Workload::Closure { count, file, entry } => closures::extract(count, &file, &entry),
        Workload::Prune { count, file, entry } => closures::prune(count, &file, &entry),
        Workload::ClosureAmong { count } => closures::extract_among(count),
        Workload::Units { count, shape } => units::resolve_and_remove(count, shape),
    }
}

fn function_name(number: u32) -> String {
    format!("f{number}")
}

/// Looks up a tiny function, passes it 1, and checks the result.
fn call_tiny(jit: &Jit, name: &str, expected: u32) -> Result<()> {
    // SAFETY: every tiny function has this type.
    let function = unsafe { jit.function::<extern "C" fn(i64) -> i64>(name) }?;
    ensure!(function.call(1) == i64::from(expected), "{name} gave a wrong result");
    Ok(())
}
