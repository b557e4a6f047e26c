//! Checks that everything compiles for macOS, which nothing here can run.

use anyhow::Result;
use xshell::Shell;

use crate::setup;
use crate::toolchain::Toolchain;

const TARGETS: [&str; 2] = ["--target=aarch64-apple-darwin", "--target=x86_64-apple-darwin"];

pub(crate) fn check(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    setup::install(sh, &[setup::BUILD])?;
    // There is no SDK. Nothing is linked, so C and C++ may as well be compiled for Linux.
    let linux_compilers = [
        ("CC_x86_64_apple_darwin", "cc"),
        ("CC_aarch64_apple_darwin", "aarch64-linux-gnu-gcc"),
        ("TARGET_CXX", "c++"),
        ("CRATE_CC_NO_DEFAULTS", "1"),
    ];
    let clippy =
        toolchain.cargo(sh).envs(linux_compilers).args(["clippy", "--workspace", "--all-targets"]);
    clippy.args(TARGETS).args(["--keep-going", "--", "-D", "warnings"]).run()?;
    // Clippy does not look at assembly.
    toolchain.cargo(sh).args(["build", "--package", "orc-link", "--lib"]).args(TARGETS).run()?;
    Ok(())
}
