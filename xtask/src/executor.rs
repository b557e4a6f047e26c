//! Builds the separate executor, and says how to start it.

use std::env::consts::{ARCH, OS};

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use crate::toolchain::{AARCH64_LINUX, Toolchain, USUAL_PAGE};

const BUILD: [&str; 6] = ["build", "--release", "--package", "orc-link", "--bin", "orc-executor"];

/// The command that starts an executor of `architecture`, quoted for a shell.
pub(crate) fn command(sh: &Shell, architecture: &str) -> Result<String> {
    let (mut words, directory) = match (architecture, OS) {
        _ if architecture == ARCH => {
            cmd!(sh, "cargo {BUILD...}").run()?;
            (Vec::new(), crate::side_target(sh, ""))
        }
        ("aarch64", "linux") => {
            let toolchain = Toolchain::install(sh)?;
            toolchain.cargo(sh).args(BUILD).args(["--target", AARCH64_LINUX]).run()?;
            (toolchain.emulator(USUAL_PAGE), crate::side_target(sh, "cross").join(AARCH64_LINUX))
        }
        ("aarch64" | "x86_64", _) => {
            bail!("there is no emulator for {architecture} on {ARCH} {OS}")
        }
        _ => bail!("the architectures are aarch64 and x86_64, not `{architecture}`"),
    };
    let program = directory.join("release/orc-executor");
    words.push(program.to_str().context("the target directory's name is not UTF-8")?.to_owned());
    Ok(words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "))
}

fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-=+:".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
