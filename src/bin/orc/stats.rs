//! `--stats`: the time spent in each stage and the functions compiled, from the library's tracing.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use orc_jit::orc_core::fork::Lock;

use crate::spans::{Record, Sink};

/// The spans to report. None is ever inside another.
const STAGES: [&str; 7] =
    ["parse", "extract", "verify", "optimize", "codegen", "link", "initialize"];

/// Nanoseconds, over all threads.
static SPENT: [AtomicU64; STAGES.len()] = [const { AtomicU64::new(0) }; STAGES.len()];
/// When we began, and in which process: the program's children have nothing to report.
static BEGINNING: OnceLock<(Instant, u32)> = OnceLock::new();

/// How many functions have been compiled, by what the events say of them.
static FUNCTIONS: Lock<BTreeMap<String, u64>> = Lock::new(BTreeMap::new());

fn gather(Record { name, duration, fields, .. }: &Record) {
    let stage = STAGES.iter().position(|stage| stage == name);
    if let Some((stage, duration)) = stage.zip(*duration) {
        SPENT[stage].fetch_add(duration.as_nanos() as u64, Relaxed);
    }
    let (count, details): (Vec<_>, Vec<_>) = fields.iter().partition(|it| it.0 == "functions");
    if let Some(count) = count.first().and_then(|(_, count)| count.parse::<u64>().ok()) {
        let details: Vec<_> =
            details.iter().map(|(key, value)| format!("{key}: {value}")).collect();
        *FUNCTIONS.lock().entry(details.join(", ")).or_default() += count;
    }
}

/// Returns what gathers the figures.
pub(crate) fn report_at_exit() -> anyhow::Result<Sink> {
    BEGINNING.get_or_init(|| (Instant::now(), std::process::id()));
    // SAFETY: the handler is ours and does not unwind.
    anyhow::ensure!(unsafe { libc::atexit(report) } == 0, "cannot register an exit handler");
    Ok(Box::new(gather))
}

extern "C" fn report() {
    let Some((began, _)) = BEGINNING.get().filter(|(_, id)| *id == std::process::id()) else {
        return;
    };
    let stages = STAGES
        .into_iter()
        .zip(&SPENT)
        .map(|(name, spent)| (name, Duration::from_nanos(spent.load(Relaxed))));
    for (name, time) in stages.chain([("elapsed", began.elapsed())]) {
        let _ = writeln!(std::io::stderr(), "{name:<10} {:>10.3} ms", time.as_secs_f64() * 1e3);
    }
    for (details, count) in FUNCTIONS.lock().clone() {
        let _ = writeln!(std::io::stderr(), "functions  {count:>10} ({details})");
    }
    #[cfg(feature = "llvm")]
    let _ = crate::cache::report(&mut std::io::stderr());
}
