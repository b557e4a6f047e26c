//! The project's chores, each of which first installs what it needs. Builds without LLVM.

#![forbid(unsafe_code)]

mod apple;
mod cross;
mod examples;
mod executor;
mod fuzz;
mod mach_o;
mod memcheck;
mod packages;
mod setup;
mod toolchain;
mod without_llvm;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use xshell::{Shell, cmd};

const USAGE: &str = "\
usage: cargo xtask COMMAND

  demo [SQL]        answer a query with SQLite, compiled by this JIT
  test              run every test
  examples          run every example, as `test` does too
  cross [PART...]   check the other targets, under emulation where it can run them
  packages          use the crates as packages and from git, with the oldest supported Rust
  executor ARCH     build the executor for aarch64 or x86_64, and print the command that starts it
  fuzz [TARGET...]  fuzz the parsers, each for ten minutes of CPU or for `--seconds N`
  memcheck [TEST]   run the tests under Valgrind, or those whose names contain TEST
  soak [OPTION...]  use JITs from several threads for 20 minutes; `soak --help` lists the options
  bench [ROW...]    measure against LLVM's ORC; `bench --help` lists the options";

fn main() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(""));
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments.as_slice() {
        ["demo", rest @ ..] => run_optimised(&sh, "demo", rest),
        ["bench", rest @ ..] => {
            setup::install(&sh, &[setup::BENCH])?;
            run_optimised(&sh, "bench", rest)
        }
        ["soak", rest @ ..] => run_optimised(&sh, "soak", rest),
        ["fuzz", rest @ ..] => fuzz::run(&sh, rest),
        ["memcheck", filters @ ..] => memcheck::check(&sh, filters),
        ["test"] => test(&sh),
        ["examples"] => {
            setup::install(&sh, &[setup::BUILD])?;
            examples::run_all(&sh)
        }
        ["cross", parts @ ..] => cross::check(&sh, parts),
        ["packages"] => packages::check(&sh),
        ["executor", architecture] => {
            println!("{}", executor::command(&sh, architecture)?);
            Ok(())
        }
        [] | ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("cannot understand `{}`\n\n{USAGE}", arguments.join(" ")),
    }
}

/// Runs one of the programs of `orc-tests`.
fn run_optimised(sh: &Shell, program: &str, arguments: &[&str]) -> Result<()> {
    setup::install(sh, &[setup::BUILD])?;
    Ok(cmd!(sh, "cargo run --release --package orc-tests --bin {program} -- {arguments...}")
        .run()?)
}

fn test(sh: &Shell) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the tests compare with Linux's linker and tools");
    setup::install(sh, &[setup::BUILD, setup::TEST, setup::CACHE])?;
    cmd!(sh, "cargo test --workspace --features orc-jit/inkwell,orc-tests/redis --no-fail-fast")
        .run()?;
    cmd!(sh, "cargo test --profile scale -p orc-core -p orc-tests --test core --test many_objects")
        .run()?;
    cmd!(sh, "cargo test --profile scale -p orc-core -p orc-tests --test engine -- --ignored")
        .run()?;
    examples::run_all(sh)?;
    without_llvm::test(sh, &side_target(sh, "without-llvm"))?;
    cmd!(sh, "cargo test --package orc-core --test shuttle")
        .env("RUSTFLAGS", "--cfg shuttle")
        .env("CARGO_TARGET_DIR", side_target(sh, "shuttle"))
        .run()?;
    Ok(())
}

/// A target directory for a build whose settings would otherwise evict the ordinary one.
fn side_target(sh: &Shell, name: &str) -> PathBuf {
    let target = sh.var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    sh.current_dir().join(target).join(name)
}
