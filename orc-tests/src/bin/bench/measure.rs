//! Running the sides in turn, and taking medians.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use orc_tests::Run;

use crate::job::{Job, Side, empty_cache};
use crate::workload::Workload;

/// The figure that every run has: its seconds from start to exit.
pub(crate) const TIME: &str = "time";

/// A workload that has taken this long starts no further round.
const ENOUGH: Duration = Duration::from_secs(15);

/// A workload, and which of our sides in it.
pub(crate) type Subject = (Workload, &'static str);

/// Runs workloads, and remembers their figures for the rows that share one.
pub(crate) struct Bench {
    runs: u16,
    /// Our other sides are not run.
    wanted: HashSet<Subject>,
    measured: HashMap<Workload, Measurement>,
}

/// The figures of one workload, by side. A peer that has failed is left out.
pub(crate) struct Measurement {
    ours: HashMap<&'static str, Samples>,
    pub(crate) peers: Vec<(&'static str, Samples)>,
}

/// Every run's value of each figure.
#[derive(Default)]
pub(crate) struct Samples(HashMap<String, Vec<f64>>);

impl Bench {
    pub(crate) fn new(runs: u16, wanted: impl IntoIterator<Item = Subject>) -> Self {
        Self { runs, wanted: wanted.into_iter().collect(), measured: HashMap::new() }
    }

    pub(crate) fn measure(&mut self, workload: Workload) -> Result<&Measurement> {
        if !self.measured.contains_key(&workload) {
            self.measured.insert(workload, self.alternate(workload)?);
        }
        Ok(&self.measured[&workload])
    }

    /// The median of one of our figures.
    pub(crate) fn ours(&mut self, (workload, side): Subject, figure: &str) -> Result<f64> {
        let samples = self.measure(workload)?.ours.get(side);
        samples.with_context(|| format!("{workload:?} has no side `{side}`"))?.median(figure)
    }

    pub(crate) fn print_commands(&self, workload: Workload) {
        let job = self.prepare(workload);
        job.ours.iter().chain(&job.peers).for_each(|side| println!("{:?}", side.command));
    }

    fn prepare(&self, workload: Workload) -> Job {
        let mut job = workload.prepare();
        job.ours.retain(|side| self.wanted.contains(&(workload, side.name)));
        job
    }

    /// Takes turns, so that a change in the machine's speed falls on both sides alike.
    fn alternate(&self, workload: Workload) -> Result<Measurement> {
        let Job { ours, peers, expected } = self.prepare(workload);
        let [mut ours, mut peers] = [ours, peers].map(|sides| {
            sides.into_iter().map(|side| (side, Samples::default())).collect::<Vec<_>>()
        });
        let began = Instant::now();
        for _ in 0..if workload.is_exact() { 1 } else { self.runs } {
            let mut failed = Vec::new();
            for (side, samples) in peers.iter_mut().chain(&mut ours) {
                match samples.record(side, &expected) {
                    Err(_) if side.may_fail => failed.push(side.name),
                    outcome => outcome?,
                }
            }
            peers.retain(|(side, _)| !failed.contains(&side.name));
            if began.elapsed() > ENOUGH {
                break;
            }
        }
        let named = |(side, samples): (Side, _)| (side.name, samples);
        let peers = peers.into_iter().map(named).collect();
        Ok(Measurement { ours: ours.into_iter().map(named).collect(), peers })
    }
}

impl Samples {
    /// Runs a process, checks its result, and keeps the figures on its standard error.
    fn record(&mut self, side: &mut Side, expected: &str) -> Result<()> {
        side.emptied.as_deref().inspect(|cache| empty_cache(cache));
        if std::mem::take(&mut side.is_primed) {
            side.command.succeed();
        }
        let start = Instant::now();
        let outcome = side.command.outcome();
        let mut figures = HashMap::from([(TIME, start.elapsed().as_secs_f64())]);
        let is_right = outcome.status.success() && outcome.stdout == expected.as_bytes();
        ensure!(is_right, "a run failed or gave a wrong result\n{outcome}");
        for mut words in outcome.stderr.lines().map(str::split_whitespace) {
            if let (Some(figure), Some(Ok(value))) =
                (words.next(), words.next().map(str::parse::<f64>))
            {
                // With a separate executor, two processes report.
                *figures.entry(figure).or_default() += value;
            }
        }
        for (figure, value) in figures {
            self.0.entry(figure.into()).or_default().push(value);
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
