//! The checks of targets other than the machine's own.

use anyhow::Result;
use xshell::Shell;

use crate::toolchain::{AARCH64_LINUX, Toolchain};

pub(crate) fn check(sh: &Shell) -> Result<()> {
    let toolchain = Toolchain::install(sh)?;
    aarch64_linux(sh, &toolchain)?;
    crate::mach_o::check(sh, &toolchain)?;
    crate::apple::check(sh, &toolchain)
}

fn aarch64_linux(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    toolchain.install_libraries(sh)?;
    toolchain.cargo(sh).args(["test", "--target", AARCH64_LINUX, "--package", "orc-core"]).run()?;
    Ok(())
}
