//! The `orc` command.

// Rust's own start-up code would ignore SIGPIPE and handle SIGSEGV on the program's behalf.
#![no_main]

mod advice;
mod arguments;
#[cfg(feature = "llvm")]
mod cache;
#[cfg(feature = "llvm")]
mod crashes;
mod executor;
#[cfg(all(feature = "llvm", target_os = "linux"))]
mod exit_handlers;
#[cfg(feature = "llvm")]
mod extract;
mod help;
mod inputs;
mod link;
#[cfg(feature = "llvm")]
mod progress;
mod run;
mod spans;
mod stats;
mod trace;

use std::ffi::c_int;
use std::io::Write;

use clap::{CommandFactory, FromArgMatches, Parser};

/// The status of our own failures, as with `env` and `timeout`. All others are the program's.
const FAILURE: c_int = 125;

/// Compiles, links and runs code in memory
#[derive(Parser)]
#[command(name = "orc", version = help::version(), after_help = help::EXAMPLES)]
#[command(args_override_self = true)]
enum Command {
    Run(run::Run),
    #[cfg(feature = "llvm")]
    Extract(extract::Extract),
    Link(link::Link),
    #[cfg(feature = "llvm")]
    Cache(cache::Upkeep),
    Completions(help::Completions),
}

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    #[cfg(feature = "llvm")]
    crashes::report_those_of_llvm();
    execute().unwrap_or_else(complain)
}

/// Reports one of our own failures, and returns the status to exit with.
fn complain(error: anyhow::Error) -> c_int {
    let advice: String =
        advice::for_error(&error).iter().map(|it| format!("help: {it}\n")).collect();
    // If standard error cannot be written to, the status still tells.
    let _ = write!(std::io::stderr(), "orc: {error:#}\n{advice}");
    FAILURE
}

fn execute() -> anyhow::Result<c_int> {
    let matches = match Command::command().try_get_matches_from(arguments::expanded()?) {
        Ok(matches) => matches,
        Err(usage) => {
            usage.print()?;
            return Ok(if usage.use_stderr() { FAILURE } else { 0 });
        }
    };
    let options = matches.subcommand().map_or(&matches, |(_, options)| options);
    match Command::from_arg_matches(&matches)? {
        Command::Run(run) => run.execute(options),
        #[cfg(feature = "llvm")]
        Command::Extract(extract) => extract.execute(),
        Command::Link(link) => link.execute(options),
        #[cfg(feature = "llvm")]
        Command::Cache(upkeep) => upkeep.execute(),
        Command::Completions(completions) => completions.execute(),
    }
}
