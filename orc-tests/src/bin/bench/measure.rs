//! Running the two sides in turn, and taking medians.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use orc_tests::Run;

use crate::workload::{Side, Workload};

/// Runs workloads, and remembers their figures for the rows that share one.
pub(crate) struct Bench {
    runs: u16,
    measured: HashMap<Workload, Measurement>,
}

/// The figures of one workload.
pub(crate) struct Measurement {
    pub(crate) ours: Samples,
    /// By the peer's configuration.
    pub(crate) peers: Vec<(&'static str, Samples)>,
}

/// Every run's value of each figure.
#[derive(Default)]
pub(crate) struct Samples(HashMap<String, Vec<f64>>);

impl Bench {
    pub(crate) fn new(runs: u16) -> Self {
        Self { runs, measured: HashMap::new() }
    }

    pub(crate) fn measure(&mut self, workload: Workload) -> Result<&Measurement> {
        if !self.measured.contains_key(&workload) {
            self.measured.insert(workload, self.alternate(workload)?);
        }
        Ok(&self.measured[&workload])
    }

    /// Takes turns, so that a change in the machine's speed falls on both sides alike.
    fn alternate(&self, workload: Workload) -> Result<Measurement> {
        let mut job = workload.prepare();
        let mut ours = Samples::default();
        let mut peers: Vec<_> = job.peers.iter().map(|peer| (peer.0, Samples::default())).collect();
        for _ in 0..if workload.is_exact() { 1 } else { self.runs } {
            for ((_, samples), (_, side)) in peers.iter_mut().zip(&mut job.peers) {
                samples.record(side, &job.expected)?;
            }
            job.ours.iter_mut().try_for_each(|side| ours.record(side, &job.expected))?;
        }
        Ok(Measurement { ours, peers })
    }
}

pub(crate) fn print_commands(workload: Workload) {
    let job = workload.prepare();
    let peers = job.peers.iter().map(|(_, side)| side);
    job.ours.iter().chain(peers).for_each(|side| println!("{:?}", side.command));
}

impl Samples {
    /// Runs a process, checks its result, and keeps the figures on its standard error.
    fn record(&mut self, side: &mut Side, expected: &str) -> Result<()> {
        let start = Instant::now();
        let outcome = side.command.outcome();
        let elapsed = start.elapsed().as_secs_f64();
        let is_right = outcome.status.success() && outcome.stdout == expected.as_bytes();
        ensure!(is_right, "a run failed or gave a wrong result\n{outcome}");
        for &figure in side.timed_as {
            self.0.entry(figure.into()).or_default().push(elapsed);
        }
        for (figure, value) in outcome.stderr.lines().filter_map(|line| line.split_once(' ')) {
            if let Ok(value) = value.parse() {
                self.0.entry(figure.into()).or_default().push(value);
            }
        }
        Ok(())
    }

    pub(crate) fn median(&self, figure: &str) -> Result<f64> {
        let values = self.0.get(figure).with_context(|| format!("no run reported `{figure}`"));
        let mut values = values?.clone();
        values.sort_by(f64::total_cmp);
        Ok(values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]))
    }
}
