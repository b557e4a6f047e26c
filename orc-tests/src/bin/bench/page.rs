//! Writing the figures into `docs/benchmarks.md`.
//!
//! The page's prose is written by hand. Each table stands between `<!-- NAME -->` and `<!-- end -->`.

use std::fs;

use anyhow::{Context, Result};
use orc_tests::own_file;

use crate::measure::{Bench, Subject, TIME};
use crate::programs::MODES;
use crate::row::Verdict;
use crate::untuned::INTERFACES;
use crate::workload::Workload;

const PAGE: &str = "../docs/benchmarks.md";

/// What `orc run --stats` calls each stage, and what the page does.
const STAGES: [(&str, &str); 6] = [
    ("parse", "Parsing"),
    ("extract", "Extraction"),
    ("verify", "Verifying"),
    ("optimize", "Passes"),
    ("codegen", "Code generation"),
    ("link", "Linking"),
];

/// Replaces the table called `name`.
pub(crate) fn publish(name: &str, table: &str) -> Result<()> {
    let (path, start) = (own_file(PAGE), format!("<!-- {name} -->\n"));
    let page = fs::read_to_string(&path)?;
    let missing = || format!("{} has no place for the table `{name}`", path.display());
    let (before, rest) = page.split_once(&start).with_context(missing)?;
    let after = &rest[rest.find("<!-- end -->").with_context(missing)?..];
    Ok(fs::write(&path, format!("{before}{start}{table}{after}"))?)
}

fn table(heading: &[&str], lines: impl IntoIterator<Item = Vec<String>>) -> String {
    let lines = lines.into_iter().map(|cells| format!("| {} |\n", cells.join(" | ")));
    let (rule, lines) = ("---|".repeat(heading.len()), lines.collect::<String>());
    format!("| {} |\n|{rule}\n{lines}", heading.join(" | "))
}

fn ratio(Verdict { is_met, cells: [_, _, ratio, _], .. }: &Verdict<'_>) -> String {
    if *is_met { ratio.clone() } else { format!("**{ratio}, short**") }
}

/// A line for each row or, where the rows are inputs through every interface, for each input.
pub(crate) fn rows(verdicts: &[Verdict<'_>]) -> String {
    if verdicts.iter().all(|it| matches!(it.row.subject.0, Workload::Untuned(_))) {
        let lines = verdicts.chunks(INTERFACES.len()).map(|input| {
            let [title, peer] = [&input[0].row.title, &input[0].cells[0]].map(String::clone);
            [title, peer].into_iter().chain(input.iter().map(ratio)).collect()
        });
        return table(&[&["Input", "Against"][..], &INTERFACES].concat(), lines);
    }
    let lines = verdicts.iter().map(|verdict| {
        let (row, [against, ours, _, target]) = (verdict.row, verdict.cells.clone());
        vec![format!("`{}`", row.name), row.title.clone(), against, ours, ratio(verdict), target]
    });
    table(&["Row", "Workload", "Against", "Ours", "Ratio", "Target"], lines)
}

/// The runs that [`stages`] reports.
pub(crate) fn staged() -> impl Iterator<Item = (&'static str, Subject)> {
    let inputs =
        [("Tiny module", Workload::StagesOfTinyModule), ("SQLite", Workload::StagesOfSqlite)];
    inputs.into_iter().flat_map(|(title, workload)| MODES.map(|mode| (title, (workload, mode))))
}

/// Where the time to a first result goes, in milliseconds.
pub(crate) fn stages(bench: &mut Bench) -> Result<String> {
    let mut lines = Vec::new();
    for (title, subject) in staged() {
        let whole = bench.ours(subject, TIME)? * 1e3;
        let mut times = vec![whole, whole - bench.ours(subject, "elapsed")?];
        for (stage, _) in STAGES {
            times.push(bench.ours(subject, stage)?);
        }
        let times =
            times.iter().map(|time| format!("{time:.0$}", if *time < 100.0 { 2 } else { 0 }));
        lines.push([format!("{title}, {}", subject.1)].into_iter().chain(times).collect());
    }
    let heading = ["Milliseconds", "Start to exit", "Loading and exit"];
    Ok(table(&[&heading[..], &STAGES.map(|stage| stage.1)].concat(), lines))
}
