//! A new project outside the checkout.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell};

use super::Checks;

pub(super) struct Project<'a> {
    checks: &'a Checks<'a>,
    directory: PathBuf,
}

impl<'a> Project<'a> {
    /// `manifest` goes on from within the table of dependencies.
    pub(super) fn new(checks: &'a Checks<'a>, name: &str, manifest: &str) -> Result<Self> {
        let directory = checks.scratch.join(name);
        let package = format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n");
        let manifest = format!("{package}[dependencies]\nanyhow = \"1\"\n{manifest}");
        checks.sh.write_file(directory.join("Cargo.toml"), manifest)?;
        // The same versions of other crates, so that each is built once.
        checks.sh.copy_file("Cargo.lock", &directory)?;
        Ok(Self { checks, directory })
    }

    pub(super) fn cargo(&self, command: &str) -> Cmd<'a> {
        self.checks
            .cargo()
            .args([command, "--manifest-path"])
            .arg(self.directory.join("Cargo.toml"))
    }

    /// Adds a program, which checks its own results, and runs it. Returns its path.
    pub(super) fn run(&self, name: &str, source: &str) -> Result<PathBuf> {
        self.checks.sh.write_file(self.directory.join(format!("src/bin/{name}.rs")), source)?;
        self.cargo("run").args(["--bin", name]).run()?;
        Ok(self.checks.scratch.join("target/debug").join(name))
    }
}

/// The first Rust in the README, as a new user would copy it.
pub(super) fn first_program(sh: &Shell) -> Result<String> {
    let readme = sh.read_file("README.md")?;
    let block = readme.split_once("```rust\n").and_then(|(_, rest)| rest.split_once("```"));
    Ok(block.context("the README has no program")?.0.into())
}
