//! `--stats`: the time spent in each stage and the functions compiled, from the library's tracing.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use orc_jit::orc_core::fork::Lock;
use tracing::field::{Field, Visit};
use tracing::{Event, Metadata, Subscriber, span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

/// The spans to report. None is ever inside another.
const STAGES: [&str; 7] =
    ["parse", "extract", "verify", "optimize", "codegen", "link", "initialize"];

/// Nanoseconds, over all threads.
static SPENT: [AtomicU64; STAGES.len()] = [const { AtomicU64::new(0) }; STAGES.len()];
/// When we began, and in which process: the program's children have nothing to report.
static BEGINNING: OnceLock<(Instant, u32)> = OnceLock::new();

/// How many functions have been compiled, by what the events say of them.
static FUNCTIONS: Lock<BTreeMap<String, u64>> = Lock::new(BTreeMap::new());

/// An event with a number of `functions`.
#[derive(Default)]
struct Batch {
    functions: u64,
    details: Vec<String>,
}

impl Visit for Batch {
    fn record_u64(&mut self, _: &Field, functions: u64) {
        self.functions = functions;
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.details.push(format!("{field}: {value:?}"));
    }
}

struct Stopwatch;

fn stage(metadata: &Metadata<'_>) -> Option<usize> {
    STAGES.iter().position(|stage| *stage == metadata.name())
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Stopwatch {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        stage(metadata).is_some() || metadata.fields().field("functions").is_some()
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut batch = Batch::default();
        event.record(&mut batch);
        *FUNCTIONS.lock().entry(batch.details.join(", ")).or_default() += batch.functions;
    }

    fn on_enter(&self, id: &span::Id, context: Context<'_, S>) {
        context.span(id).map(|span| span.extensions_mut().replace(Instant::now()));
    }

    fn on_exit(&self, id: &span::Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some((stage, began)) =
                stage(span.metadata()).zip(span.extensions().get::<Instant>())
        {
            SPENT[stage].fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
        }
    }
}

pub(crate) fn report_at_exit() -> anyhow::Result<()> {
    BEGINNING.get_or_init(|| (Instant::now(), std::process::id()));
    tracing::subscriber::set_global_default(Registry::default().with(Stopwatch))?;
    // SAFETY: the handler is ours and does not unwind.
    anyhow::ensure!(unsafe { libc::atexit(report) } == 0, "cannot register an exit handler");
    Ok(())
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
}
