//! Running the two sides in turn, and taking medians.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use orc_tests::{Run, build_binary};

use crate::workload::{Job, PEER, Workload};

/// Runs workloads, and remembers their figures for the rows that share one.
pub(crate) struct Bench {
    ours: PathBuf,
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
        Self { ours: build_binary("orc-tests", "bench-ours"), runs, measured: HashMap::new() }
    }

    pub(crate) fn measure(&mut self, workload: Workload) -> Result<&Measurement> {
        if !self.measured.contains_key(&workload) {
            self.measured.insert(workload, self.alternate(workload)?);
        }
        Ok(&self.measured[&workload])
    }

    pub(crate) fn print_commands(&self, workload: Workload) {
        let job = workload.prepare();
        println!("{:?}", self.our_command(&job));
        workload.peer_modes().iter().for_each(|mode| println!("{:?}", peer_command(mode, &job)));
    }

    /// Takes turns, so that a change in the machine's speed falls on both sides alike.
    fn alternate(&self, workload: Workload) -> Result<Measurement> {
        let job = workload.prepare();
        let mut ours = Samples::default();
        let mut peers: Vec<_> =
            workload.peer_modes().iter().map(|&mode| (mode, Samples::default())).collect();
        for _ in 0..if workload.is_exact() { 1 } else { self.runs } {
            for (mode, samples) in &mut peers {
                samples.record(&mut peer_command(mode, &job), &job)?;
            }
            ours.record(&mut self.our_command(&job), &job)?;
        }
        Ok(Measurement { ours, peers })
    }

    fn our_command(&self, job: &Job) -> Command {
        let mut command = Command::new(&self.ours);
        command.args(&job.arguments);
        command
    }
}

fn peer_command(mode: &str, job: &Job) -> Command {
    let mut command = Command::new(&*PEER);
    command.arg(mode).args(&job.arguments);
    command
}

impl Samples {
    /// Runs `command`, checks its result, and keeps the figures on its standard error.
    fn record(&mut self, command: &mut Command, job: &Job) -> Result<()> {
        let outcome = command.outcome();
        let is_right = outcome.status.success() && outcome.stdout == job.expected.as_bytes();
        ensure!(is_right, "a run failed or gave a wrong result\n{outcome}");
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
