//! What `orc` says about itself: examples, its version and `orc completions`.

use std::ffi::c_int;
use std::io::Write;

use anyhow::{Context, Result};
use clap::{Args, CommandFactory};
use clap_complete::Shell;

pub(crate) const EXAMPLES: &str = if cfg!(feature = "llvm") {
    "\
Examples:
  orc run main.ll                          Compile and run LLVM IR
  orc run main.o libutil.a -l m -- a b     Link, and run with the arguments a and b
  orc run --mode tiered large.bc           Compile what runs, and optimise what is hot
  orc link --map main.o                    Show the layout, and run nothing"
} else {
    "\
Examples:
  orc run main.o libutil.a -l m -- a b     Link, and run with the arguments a and b
  orc link --map main.o                    Show the layout, and run nothing"
};

/// Ours, and that of the LLVM that was loaded.
pub(crate) fn version() -> String {
    #[cfg(feature = "llvm")]
    let llvm = format!("LLVM {}", orc_jit::orc_layers::LlvmVersion::loaded());
    #[cfg(not(feature = "llvm"))]
    let llvm = "without LLVM";
    format!("{} ({llvm})", env!("CARGO_PKG_VERSION"))
}

/// Print the script that completes orc's options in a shell
#[derive(Args)]
#[command(after_help = "\
Example:
  orc completions bash > ~/.local/share/bash-completion/completions/orc")]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(crate) fn execute(self) -> Result<c_int> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Command::command(), "orc", &mut script);
        std::io::stdout().write_all(&script).context("cannot write the script")?;
        Ok(0)
    }
}
