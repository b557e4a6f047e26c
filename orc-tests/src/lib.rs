//! What the integration tests, the benchmarks and the demo share.
//!
//! - [`Fixture`] is a directory of small sources, in which a test runs compilers and `orc`.
//! - [`Program`] is a set of sources built once and cached: SQLite, Lua, bzip2 or a test case.
//! - [`Target`] is the machine that they are built for and run on.
//! - [`Outcome`] is what a process printed and how it ended, with the assertions on that.
//!
//! Only [`figures`] returns errors. A missing tool or a failed build panics, and so fails the test.

mod alone;
mod cache;
mod cargo;
pub mod figures;
mod fixture;
mod outcome;
mod program;
pub mod real;
mod scattered;
mod target;

use std::path::{Path, PathBuf};

pub use alone::is_alone;
pub use cache::{cached, written};
pub use cargo::{build, build_binary, executor_command, orc_run, own_file};
pub use fixture::Fixture;
pub use outcome::{Outcome, Run};
pub use program::{Compiler, Form, Program};
pub use scattered::Scattered;
pub use target::{TARGET, Target};

/// What `directory` holds, sorted by name.
pub fn entries(directory: &Path) -> Vec<PathBuf> {
    let listing = directory.read_dir().and_then(|entries| {
        entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()
    });
    let mut paths = listing.unwrap_or_else(|error| panic!("cannot list {directory:?}: {error}"));
    paths.sort();
    paths
}
