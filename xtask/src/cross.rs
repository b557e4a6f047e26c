//! The checks of targets other than the machine's own.

mod aarch64;

use anyhow::Result;
use xshell::Shell;

use crate::toolchain::Toolchain;

pub(crate) fn check(sh: &Shell) -> Result<()> {
    let toolchain = Toolchain::install(sh)?;
    aarch64::check(sh, &toolchain)?;
    crate::mach_o::check(sh, &toolchain)?;
    crate::apple::check(sh, &toolchain)
}
