//! The checks of targets other than the machine's own.

mod aarch64;

use anyhow::{Result, bail};
use xshell::Shell;

use crate::toolchain::Toolchain;

type Check = fn(&Shell, &Toolchain) -> Result<()>;

const PARTS: [(&str, Check); 6] = [
    ("libraries", aarch64::libraries),
    ("objects", aarch64::objects),
    ("modes", aarch64::modes),
    ("llvm", aarch64::llvm),
    ("mach-o", crate::mach_o::check),
    ("apple", crate::apple::check),
];

/// Runs the parts that are `chosen`, or all if none is.
pub(crate) fn check(sh: &Shell, chosen: &[&str]) -> Result<()> {
    let names = PARTS.map(|(name, _)| name);
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(name)) {
        bail!("the parts are {}, not `{unknown}`", names.join(", "));
    }
    let toolchain = Toolchain::install(sh)?;
    let mut parts = PARTS.iter().filter(|(name, _)| chosen.is_empty() || chosen.contains(name));
    parts.try_for_each(|(_, check)| check(sh, &toolchain))
}
