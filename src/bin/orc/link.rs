//! `orc link`.

use std::ffi::c_int;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::{ArgMatches, Args};
use orc_jit::Input;
use orc_jit::orc_link::DryRun;
use orc_jit::orc_link::tools::LinkMap;

use crate::inputs::Inputs;

/// Link the inputs as `run` would, and run none of them
///
/// They may be for any supported target. If that is not this system, what they need and do not
/// define is assumed to be in its libraries.
#[derive(Args)]
pub(crate) struct Link {
    #[command(flatten)]
    inputs: Inputs,

    /// Print where every section, symbol, stub and GOT entry goes
    #[arg(long)]
    map: bool,
}

impl Link {
    pub(crate) fn execute(self, matches: &ArgMatches) -> Result<c_int> {
        let files = self.inputs.open_files();
        let run = files.iter().flatten().flatten().find_map(Input::dry_run);
        let run = run.unwrap_or_else(DryRun::of_this_process);
        let inputs = self.inputs.with_libraries(files, matches, run.is_of_this_process())?;
        let map = self.map.then(|| Arc::new(LinkMap::new()));
        let builder = self.inputs.builder().dry_run(run);
        let jit = map.iter().fold(builder, |builder, map| builder.hook(map.clone())).build()?;
        // Advice on a failure is given after this function has returned.
        let jit = ManuallyDrop::new(jit);
        crate::advice::consult(&jit);
        // SAFETY: a dry run loads and calls nothing.
        unsafe {
            jit.add_program(inputs, &self.inputs.entry)?;
            jit.run_main(&self.inputs.entry, Vec::new())?;
        }
        if let Some(map) = map {
            let text = map.to_string();
            std::io::stdout().write_all(text.as_bytes()).context("cannot write the map")?;
        }
        Ok(0)
    }
}
