//! How much has been linked, and telling listeners of each object.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use orc_core::{Address, Name, Object};

/// Bytes of linked code and data, without padding, the stubs of lazy functions, or each thread's
/// copies of thread-local variables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// Instructions, and the entries through which they reach other objects.
    pub code: u64,
    /// Constants, variables and unwind tables.
    pub data: u64,
}

/// Told of the objects of an [`ObjectLinker`](crate::ObjectLinker), on any thread. Neither method
/// may wait for a lookup.
pub trait LinkListener: Send + Sync + 'static {
    /// `object` is in the process. None of it has run.
    fn linked(&self, object: &LinkedObject) {
        let _ = object;
    }

    /// Nothing needs `object` any more, and its destructors have run. Its memory is about to go.
    fn freed(&self, object: &LinkedObject) {
        let _ = object;
    }
}

/// An object in the process. It displays as a line for a log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LinkedObject {
    /// The file.
    pub object: Object,
    /// The global symbols that it defines, other than thread-local and indirect ones.
    pub symbols: Vec<(Name, Address)>,
    /// Its size, without the strings that it shares.
    pub usage: MemoryUsage,
    /// How long linking took, not counting waits for other objects.
    pub time: Duration,
}

impl fmt::Display for LinkedObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { object, usage: MemoryUsage { code, data }, time, .. } = self;
        write!(f, "{}: link {time:.1?}, {code} bytes of code, {data} of data", object.name())
    }
}

/// Tells the listeners when dropped.
pub(crate) struct Announced(LinkedObject, Vec<Arc<dyn LinkListener>>);

impl Announced {
    pub(crate) fn new(object: LinkedObject, listeners: &[Arc<dyn LinkListener>]) -> Self {
        listeners.iter().for_each(|listener| listener.linked(&object));
        Self(object, listeners.to_vec())
    }
}

impl Drop for Announced {
    fn drop(&mut self) {
        self.1.iter().rev().for_each(|listener| listener.freed(&self.0));
    }
}

/// The usage of all of a linker's code that is alive.
#[derive(Default)]
pub(crate) struct Totals {
    code: AtomicU64,
    data: AtomicU64,
}

/// A part of the totals, until it is dropped.
pub(crate) struct Share(Arc<Totals>, MemoryUsage);

impl Totals {
    pub(crate) fn add(self: &Arc<Self>, usage: MemoryUsage) -> Share {
        self.code.fetch_add(usage.code, Relaxed);
        self.data.fetch_add(usage.data, Relaxed);
        Share(Arc::clone(self), usage)
    }

    pub(crate) fn read(&self) -> MemoryUsage {
        MemoryUsage { code: self.code.load(Relaxed), data: self.data.load(Relaxed) }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.code.fetch_sub(self.1.code, Relaxed);
        self.0.data.fetch_sub(self.1.data, Relaxed);
    }
}

/// Adds up the nanoseconds of the stages of one link.
#[derive(Default)]
pub(crate) struct Stopwatch(Arc<AtomicU64>);

/// One stage, which ends when this is dropped.
pub(crate) struct Lap(Arc<AtomicU64>, Instant);

impl Stopwatch {
    pub(crate) fn lap(&self) -> Lap {
        Lap(Arc::clone(&self.0), Instant::now())
    }

    pub(crate) fn read(&self) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed))
    }
}

impl Drop for Lap {
    fn drop(&mut self) {
        self.0.fetch_add(self.1.elapsed().as_nanos() as u64, Relaxed);
    }
}
