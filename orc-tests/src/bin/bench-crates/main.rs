//! Both sides of the rows that hold this JIT against other Rust crates, one side a run.
//!
//! Function number `N` is `long fN(long x) { return labs(x) * 6 + N; }`. Each is added, called and
//! checked before the next, and all stay alive.

mod cranelift;
mod inkwell;

use anyhow::{Result, ensure};
use clap::Parser;

/// Runs one side of one workload.
#[derive(Parser)]
enum Workload {
    /// Build modules with inkwell, and compile and call them
    Inkwell { side: inkwell::Side, count: u32, level: u8 },
    /// Link and call functions that Cranelift has compiled
    Cranelift { side: cranelift::Side, count: u32 },
}

type Tiny = unsafe extern "C" fn(i64) -> i64;

const FACTOR: u32 = 6;
const ARGUMENT: i64 = -7;

fn main() -> Result<()> {
    match Workload::parse() {
        Workload::Inkwell { side, count, level } => inkwell::compile(side, count, level),
        Workload::Cranelift { side, count } => cranelift::link(side, count),
    }
}

fn functions(count: u32) -> Vec<(u32, String)> {
    (0..count).map(|number| (number, format!("f{number}"))).collect()
}

fn check(number: u32, result: i64) -> Result<()> {
    ensure!(result == 42 + i64::from(number), "f{number} gave a wrong result");
    Ok(())
}
