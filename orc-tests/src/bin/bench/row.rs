//! One line of the table, and holding it against its target.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::measure::{Bench, Subject};
use crate::workload::{LIVE_OBJECTS, Workload};

pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) title: String,
    pub(crate) subject: Subject,
    pub(crate) figure: Figure,
    pub(crate) target: Target,
}

/// The name under which runs report a figure, and its unit.
pub(crate) type Figure = (&'static str, Unit);

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Seconds,
    Bytes,
    Kibibytes,
    PerSecond,
    Count,
}

#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// At least this many times better than the peer's best configuration.
    Beats(f64),
    /// All of [`LIVE_OBJECTS`], in fewer new mappings than this.
    FitsIn(f64),
    /// At most [`FLAT`] times our own figure for a far smaller workload, of the size given.
    FlatFrom(&'static str, Workload),
    /// At most ten times that for a workload of a tenth of the size, and [`FLAT`] times for each item.
    InStepWith(Workload),
    /// At most [`NEAR`] times as long as the native build takes.
    NearNative,
}

/// Leaves room for a working set that outgrows the caches. Quadratic work would give 10.
const FLAT: f64 = 2.0;

const NEAR: f64 = 1.1;

/// A measured row.
pub(crate) struct Verdict<'a> {
    pub(crate) row: &'a Row,
    pub(crate) ratio: f64,
    pub(crate) is_met: bool,
    /// The other side's figure, ours, the ratio and the target, as the table shows them.
    pub(crate) cells: [String; 4],
}

impl Row {
    /// What must run for it, besides the peer.
    pub(crate) fn subjects(&self) -> impl Iterator<Item = Subject> {
        let smaller = match self.target {
            Target::FlatFrom(_, smaller) | Target::InStepWith(smaller) => Some(smaller),
            _ => None,
        };
        smaller.map(|smaller| (smaller, self.subject.1)).into_iter().chain([self.subject])
    }

    pub(crate) fn judge(&self, bench: &mut Bench) -> Result<Verdict<'_>> {
        let (figure, unit) = self.figure;
        let ours = bench.ours(self.subject, figure)?;
        let at_most = |other: (_, f64), limit: f64| {
            (other, ours / other.1, format!("≤ {limit}×"), ours / other.1 <= limit)
        };
        let mut own = |smaller| bench.ours((smaller, self.subject.1), figure);
        let ((source, other), ratio, target, is_met) = match self.target {
            Target::FlatFrom(size, smaller) => at_most((size, own(smaller)?), FLAT),
            Target::InStepWith(smaller) => at_most(("a tenth", own(smaller)?), 10.0 * FLAT),
            Target::NearNative => at_most(self.best_peer(bench)?, NEAR),
            Target::Beats(times) => {
                let peer = self.best_peer(bench)?;
                let ratio = unit.advantage(ours, peer.1);
                (peer, ratio, format!("≥ {times}×"), ratio >= times)
            }
            Target::FitsIn(limit) => {
                let mappings = bench.ours(self.subject, "mappings")?;
                let is_met = ours >= LIVE_OBJECTS.into() && mappings < limit;
                (self.best_peer(bench)?, mappings, format!("all, in < {limit}"), is_met)
            }
        };
        let shown = match self.target {
            Target::FitsIn(_) => format!("{ratio} mappings"),
            _ => format!("{ratio:.2}×"),
        };
        let cells = [format!("{} ({source})", unit.show(other)), unit.show(ours), shown, target];
        Ok(Verdict { row: self, ratio, is_met, cells })
    }

    /// The peer's best configuration for this row, and its figure.
    fn best_peer(&self, bench: &mut Bench) -> Result<(&'static str, f64)> {
        let (figure, unit) = self.figure;
        let mut medians = Vec::new();
        for (name, samples) in &bench.measure(self.subject.0)?.peers {
            medians.push((*name, samples.median(figure)?));
        }
        let best = medians.into_iter().max_by(|a, b| unit.advantage(a.1, b.1).total_cmp(&1.0));
        best.context("the peer has failed in every configuration")
    }
}

impl Unit {
    /// How many times better `figure` is than `other`.
    fn advantage(self, figure: f64, other: f64) -> f64 {
        match self {
            Self::Seconds | Self::Bytes | Self::Kibibytes => other / figure,
            Self::PerSecond | Self::Count => figure / other,
        }
    }

    pub(crate) fn show(self, figure: f64) -> String {
        match self {
            Self::Seconds => format!("{:.2?}", Duration::from_secs_f64(figure)),
            Self::Bytes => format!("{figure:.0} B"),
            Self::Kibibytes => format!("{:.0} MiB", figure / 1024.0),
            Self::PerSecond => format!("{:.1} M/s", figure / 1e6),
            Self::Count => format!("{figure:.0}"),
        }
    }
}
