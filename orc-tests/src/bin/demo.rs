//! Answers a query with SQLite, compiled by this JIT.

use std::process::ExitCode;

use orc_tests::{Form, real};

fn main() -> anyhow::Result<ExitCode> {
    let query = std::env::args().nth(1).unwrap_or_else(|| real::SQLITE_QUERY.into());
    eprintln!("Building orc, and SQLite as bitcode (slow the first time)");
    // Clang has run the IR passes already.
    let mut command = real::sqlite().jit(Form::Bitcode, &["--passes", "none"]);
    eprintln!("Compiling, linking and running it with `orc run`:\n\n{query}\n");
    Ok(if command.arg(query).status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
