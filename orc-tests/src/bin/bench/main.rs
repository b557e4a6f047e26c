//! Measures this JIT beside LLVM's ORC, and holds each ratio against its target.

mod chart;
mod generate;
mod job;
mod measure;
mod page;
mod programs;
mod row;
mod targets;
mod untuned;
mod workload;

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::measure::Bench;
use crate::row::{Row, Verdict};
use crate::targets::Section;

/// How many sections the chart shows, from the first.
const CHARTED: usize = 2;

/// The name that chooses the table of stages, which has no targets.
const STAGES: &str = "stages";

/// Measures this JIT beside LLVM's ORC, each run in a fresh process.
#[derive(Parser)]
#[command(name = "cargo xtask bench", bin_name = "cargo xtask bench")]
struct Options {
    /// A row, the first words of rows' names such as `cache-sqlite`, a section, or `stages`
    /// [default: all]
    rows: Vec<String>,
    /// Exit with status 1 if a row falls short of its target
    #[arg(long)]
    check: bool,
    /// The most runs that a median is taken over. Long workloads get fewer.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Write each section that is measured whole into docs/benchmarks.md
    #[arg(long)]
    publish: bool,
    /// Print the sections and their rows, and measure nothing
    #[arg(long)]
    list: bool,
    /// Print the commands that the rows run, for a profiler, and measure nothing
    #[arg(long)]
    commands: bool,
}

fn is_named(word: &str, section: &Section, row: &Row) -> bool {
    let rest = row.name.strip_prefix(word);
    word == section.name || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

impl Options {
    fn choose<'a>(&self, section: &'a Section) -> Vec<&'a Row> {
        let is_chosen = |row: &&Row| self.rows.iter().any(|word| is_named(word, section, row));
        section.rows.iter().filter(|row| self.rows.is_empty() || is_chosen(row)).collect()
    }
}

fn main() -> Result<ExitCode> {
    let (options, sections) = (Options::parse(), targets::sections());
    for word in options.rows.iter().filter(|&word| word != STAGES) {
        let is_known = sections.iter().any(|it| it.rows.iter().any(|row| is_named(word, it, row)));
        ensure!(is_known, "there is no row or section `{word}`; --list prints them");
    }
    let chosen: Vec<_> = sections.iter().map(|it| (it, options.choose(it))).collect();
    let rows =
        || chosen.iter().flat_map(|(section, rows)| rows.iter().map(move |row| (section, row)));
    let subjects = || rows().flat_map(|(_, row)| row.subjects());
    let mut bench = Bench::new(options.runs, subjects().chain(page::staged().map(|it| it.1)));
    if options.list {
        rows().for_each(|(it, row)| println!("{:<9} {:<30} {}", it.name, row.name, row.title));
    } else if options.commands {
        let mut seen = HashSet::new();
        subjects().filter(|it| seen.insert(it.0)).for_each(|it| bench.print_commands(it.0));
    } else if !measure(&options, &chosen, &mut bench)? && options.check {
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints each row as it is measured, and says whether all meet their targets.
fn measure(options: &Options, chosen: &[(&Section, Vec<&Row>)], bench: &mut Bench) -> Result<bool> {
    print_line(["row", "workload", "against", "ours", "ratio", "target", ""]);
    let mut all = Vec::new();
    for (section, rows) in chosen {
        let first = all.len();
        for row in rows {
            let verdict = row.judge(bench)?;
            let Verdict { cells: [against, ours, ratio, target], is_met, .. } = &verdict;
            let mark = if *is_met { "met" } else { "SHORT" };
            print_line([&row.name, &row.title, against, ours, ratio, target, mark]);
            all.push(verdict);
        }
        if options.publish && rows.len() == section.rows.len() {
            page::publish(section.name, &page::rows(&all[first..]))?;
        }
    }
    let charted = chosen.iter().take(CHARTED);
    if options.publish && charted.clone().all(|(section, rows)| rows.len() == section.rows.len()) {
        chart::draw(&all[..charted.map(|(_, rows)| rows.len()).sum()])?;
    }
    if options.rows.is_empty() || options.rows.iter().any(|word| word == STAGES) {
        let table = page::stages(bench)?;
        println!("\n{table}");
        if options.publish {
            page::publish(STAGES, &table)?;
        }
    }
    let short: Vec<_> = all.iter().filter(|it| !it.is_met).map(|it| it.row.name.as_str()).collect();
    let shortfall = if short.is_empty() { "".into() } else { format!(": {}", short.join(", ")) };
    println!("{} of {} rows fall short{shortfall}", short.len(), all.len());
    Ok(short.is_empty())
}

fn print_line([name, title, against, ours, ratio, target, mark]: [&str; 7]) {
    println!("{name:<30} {title:<43} {against:>21} {ours:>10} {ratio:>11} {target:>13}  {mark}");
}
