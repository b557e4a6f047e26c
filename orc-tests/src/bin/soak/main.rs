//! `cargo xtask soak`: threads use JITs in every mode for a long time, and nothing may grow.

mod crowd;
mod programs;
mod requests;
mod resources;

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::crowd::Crowd;
use crate::resources::Resources;

/// Into how many stretches a run is cut. After each, all code is gone and the process is measured.
const STRETCHES: u32 = 12;

/// A figure's name, how to read it, and by how much it may rise.
type Figure = (&'static str, fn(&Resources) -> usize, usize);

/// The allowances are for pools of stacks, contexts and code generators, which grow with the most
/// threads that have ever worked at once. They are the same however long the run is.
const FIGURES: [Figure; 6] = [
    ("heap KiB", |it| it.heap >> 10, 4 << 10),
    ("resident KiB", |it| it.resident >> 10, 16 << 10),
    ("mappings", |it| it.mappings, 32),
    ("descriptors", |it| it.descriptors, 0),
    ("threads", |it| it.threads, 0),
    ("names", |it| it.names, 64),
];

/// Has several threads add, call, throw through, redirect and remove code in every mode. Fails if
/// a result is wrong, or if memory, mappings, descriptors or threads grow.
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Options {
    /// How long to run
    #[arg(long, value_name = "N", default_value_t = 20)]
    minutes: u32,
    /// Run this many rounds instead, however long they take
    #[arg(long, value_name = "N", conflicts_with = "minutes")]
    rounds: Option<u32>,
    /// What each thread's choices follow from [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..));
    println!("seed {seed}");
    soak(&options, seed).with_context(|| format!("the soak with seed {seed} failed"))
}

fn soak(options: &Options, seed: u64) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let threads = Resources::now()?.threads;
    let crowd = Crowd::new(&directory.path().join("cache"))?;
    let (mut rng, start, mut samples) = (fastrand::Rng::with_seed(seed), Instant::now(), vec![]);
    print_row(["seconds", "rounds"].into_iter().chain(FIGURES.map(|(name, ..)| name)));
    for stretch in 1..=STRETCHES {
        let share = |whole: u32| u64::from(whole) * u64::from(stretch) / u64::from(STRETCHES);
        crowd.play(&mut rng, |played| match options.rounds {
            Some(rounds) => played < share(rounds),
            None => start.elapsed().as_secs() < share(options.minutes.saturating_mul(60)),
        })?;
        let sample = Resources::at_rest(threads)?;
        let progress = [start.elapsed().as_secs(), crowd.rounds.load(SeqCst)];
        print_row(progress.into_iter().chain(FIGURES.map(|(_, read, _)| read(&sample) as u64)));
        samples.push(sample);
    }
    check_flat(&samples)?;
    let stats = crowd.caches.each_ref().map(|cache| cache.stats());
    // Failures are no fault: on a loaded machine, a writer may give up waiting for its turn.
    ensure!(stats.iter().all(|it| it.rejected == 0), "a cache damaged an entry: {stats:?}");
    let (rounds, hits) = (crowd.rounds.load(SeqCst), stats.iter().map(|it| it.hits).sum::<u64>());
    println!("flat: {rounds} rounds with every result right, and {hits} cache hits");
    Ok(())
}

fn print_row(cells: impl Iterator<Item: std::fmt::Display>) {
    println!("{}", cells.map(|cell| format!("{cell:>13}")).collect::<String>());
}

/// The first third of a run fills the pools. What is retired now and then goes up and down after
/// that, so a figure has grown if all of the last quarter lies above all of the two stretches that
/// follow the first third.
fn check_flat(samples: &[Resources]) -> Result<()> {
    let (early, late) = (&samples[samples.len() / 3..][..2], &samples[samples.len() * 3 / 4..]);
    for (name, read, allowance) in FIGURES {
        let before = early.iter().map(read).fold(0, usize::max);
        let after = late.iter().map(read).fold(usize::MAX, usize::min);
        ensure!(after <= before + allowance, "{name} grew from {before} to {after}");
    }
    Ok(())
}
