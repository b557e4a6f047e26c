//! Timing the library's spans, for `--stats` and `--trace`.
//!
//! The registry of `tracing-subscriber` will not do: it panics on a thread whose thread-local
//! variables have been destroyed, and a program's exit handlers make first calls on just such one.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use orc_jit::orc_core::fork::Lock;
use tracing::field::{Field, Visit};
use tracing::{Event, Metadata, Subscriber, span};

/// A span that has ended, or an event.
pub(crate) struct Record {
    pub(crate) name: &'static str,
    pub(crate) began: Instant,
    /// An event has none.
    pub(crate) duration: Option<Duration>,
    pub(crate) fields: Vec<(&'static str, String)>,
}

impl Record {
    fn new(metadata: &'static Metadata<'static>) -> Self {
        Self { name: metadata.name(), began: Instant::now(), duration: None, fields: Vec::new() }
    }
}

impl Visit for Record {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.fields.push((field.name(), format!("{value:?}")));
    }
}

/// Takes each record, on the thread that it is of.
pub(crate) type Sink = Box<dyn Fn(&Record) + Send + Sync>;

/// The library enters a span once, as it makes it.
struct Timer {
    sinks: Vec<Sink>,
    spans: AtomicU64,
    open: Lock<BTreeMap<u64, Record>>,
}

/// Sends all records to `sinks`. With none, tracing stays off.
pub(crate) fn send_to(sinks: Vec<Sink>) -> anyhow::Result<()> {
    if !sinks.is_empty() {
        let timer = Timer { sinks, spans: AtomicU64::new(0), open: Lock::default() };
        tracing::subscriber::set_global_default(timer)?;
    }
    Ok(())
}

impl Subscriber for Timer {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, attributes: &span::Attributes<'_>) -> span::Id {
        let mut record = Record::new(attributes.metadata());
        attributes.record(&mut record);
        let id = self.spans.fetch_add(1, Relaxed) + 1;
        self.open.lock().insert(id, Record { began: Instant::now(), ..record });
        span::Id::from_u64(id)
    }

    fn exit(&self, id: &span::Id) {
        let Some(mut record) = self.open.lock().remove(&id.into_u64()) else { return };
        record.duration = Some(record.began.elapsed());
        self.sinks.iter().for_each(|sink| sink(&record));
    }

    fn event(&self, event: &Event<'_>) {
        let mut record = Record::new(event.metadata());
        event.record(&mut record);
        self.sinks.iter().for_each(|sink| sink(&record));
    }

    fn enter(&self, _: &span::Id) {}

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
}
