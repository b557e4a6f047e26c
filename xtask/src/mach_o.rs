//! The tests of Mach-O that need an emulator, or Rust's libraries for Darwin.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::toolchain::Toolchain;
use crate::{executor, setup};

pub(crate) fn check(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    setup::install(sh, &[setup::BUILD])?;
    cmd!(sh, "cargo test --package orc-tests --test mach_o -- --ignored")
        .env("ORC_CROSS_EXECUTOR", executor::command(sh, "aarch64")?)
        .env("ORC_CROSS_RUSTC", toolchain.rustc())
        .run()?;
    Ok(())
}
