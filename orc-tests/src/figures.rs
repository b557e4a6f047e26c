//! How a process of the benchmark reports: a name and a number on each line of standard error.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};

/// Reports one figure.
pub fn report(figure: &str, value: f64) {
    eprintln!("{figure} {value}");
}

/// Reports the seconds that `work` takes for each of its `count` items.
pub fn time_each<T>(figure: &str, count: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let result = work()?;
    report(figure, start.elapsed().as_secs_f64() / f64::from(count));
    Ok(result)
}

/// The same, and as `resident`, how many bytes the process has grown by for each.
pub fn time_and_weigh_each<T>(
    figure: &str,
    count: u32,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let before = resident_bytes()?;
    let result = time_each(figure, count, work)?;
    report("resident", (resident_bytes()? - before) / f64::from(count));
    Ok(result)
}

fn resident_bytes() -> Result<f64> {
    let statm = fs::read_to_string("/proc/self/statm")?;
    let pages: f64 = statm.split(' ').nth(1).context("statm has a second field")?.parse()?;
    Ok(pages * rustix::param::page_size() as f64)
}
