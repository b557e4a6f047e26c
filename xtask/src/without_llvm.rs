//! Tests the crates that promise to need no LLVM, with LLVM hidden from them.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

/// Builds in `target`, and runs the tests.
pub(crate) fn test(sh: &Shell, target: &Path) -> Result<()> {
    let programs = target.join("bin");
    sh.remove_path(&programs)?;
    sh.create_dir(&programs)?;
    link_other_programs(&programs)?;
    let _environment = [
        sh.push_env("PATH", &programs),
        // Where this is set, `llvm-sys` looks nowhere else.
        sh.push_env("LLVM_SYS_221_PREFIX", target),
        sh.push_env("CARGO_TARGET_DIR", target),
    ];

    // What follows shows nothing unless a crate that needs LLVM fails here, and for that reason.
    let control = cmd!(sh, "cargo check --package llvm-sys").ignore_status().read_stderr()?;
    ensure!(control.contains("No suitable version of LLVM"), "LLVM is not hidden:\n{control}");

    cmd!(sh, "cargo test --package orc-core --package orc-link").run()?;
    cmd!(sh, "cargo test --package orc-jit --no-default-features").run()?;
    crate::examples::run_without_llvm(sh)
}

/// Fills `directory` with links to every program on the `PATH` that is not LLVM's.
fn link_other_programs(directory: &Path) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    let entries = env::split_paths(&path).flat_map(fs::read_dir).flatten();
    for entry in entries {
        let entry = entry?;
        let link = directory.join(entry.file_name());
        if !link.is_symlink() && !is_llvm(&entry.path()) {
            symlink(entry.path(), link)?;
        }
    }
    Ok(())
}

/// Programs such as `opt-22` are known by the directory that they link to.
fn is_llvm(program: &Path) -> bool {
    let real = program.canonicalize().unwrap_or_else(|_| program.into());
    let mut tail = real.iter().rev().take(4).map(|part| part.to_string_lossy());
    tail.any(|part| part.starts_with("llvm") || part.starts_with("clang"))
}
