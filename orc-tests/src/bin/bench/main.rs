//! Measures this JIT beside LLVM's ORC, and holds each ratio against its target.

mod measure;
mod programs;
mod rows;
mod workload;

use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::measure::Bench;
use crate::rows::ROWS;

/// Measures this JIT beside LLVM's ORC, each run in a fresh process.
#[derive(Parser)]
#[command(name = "cargo xtask bench", bin_name = "cargo xtask bench")]
struct Options {
    /// The rows to measure [default: all]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// Exit with status 1 if a row falls short of its target
    #[arg(long)]
    check: bool,
    /// How many runs each median is taken over
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Print the commands that the rows run, for a profiler, and measure nothing
    #[arg(long)]
    commands: bool,
}

fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    let is_chosen = |name| options.rows.is_empty() || options.rows.iter().any(|row| row == name);
    let rows: Vec<_> = ROWS.iter().filter(|row| is_chosen(row.name)).collect();
    let mut bench = Bench::new(options.runs);
    if options.commands {
        rows.iter().for_each(|row| measure::print_commands(row.workload));
        return Ok(ExitCode::SUCCESS);
    }

    print_line(["row", "workload", "against", "ours", "ratio", "target", ""]);
    let mut short = Vec::new();
    for row in &rows {
        let verdict = row.judge(&mut bench)?;
        let mark = if verdict.is_met { "met" } else { "SHORT" };
        let rows::Verdict { against, ours, ratio, target, .. } = &verdict;
        print_line([row.name, row.title, against, ours, ratio, target, mark]);
        short.extend((!verdict.is_met).then_some(row.name));
    }
    let shortfall = if short.is_empty() { "".into() } else { format!(": {}", short.join(", ")) };
    println!("{} of {} rows fall short{shortfall}", short.len(), rows.len());
    Ok(if options.check && !short.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn print_line([name, title, against, ours, ratio, target, mark]: [&str; 7]) {
    println!("{name:<20} {title:<41} {against:>19} {ours:>10} {ratio:>13} {target:>13}  {mark}");
}
