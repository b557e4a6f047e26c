//! Listeners, totals, dumps and the log.

use std::fmt::Display;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};

use orc_core::fork;
#[cfg(feature = "llvm")]
use orc_layers::{Compilation, Dump};
use orc_link::{LinkListener, LinkedObject, MemoryUsage};

use crate::{Builder, Jit};

struct OnLinked<F>(F);

impl<F: Fn(&LinkedObject) + Send + Sync + 'static> LinkListener for OnLinked<F> {
    fn linked(&self, object: &LinkedObject) {
        self.0(object);
    }
}

struct OnFreed<F>(F);

impl<F: Fn(&LinkedObject) + Send + Sync + 'static> LinkListener for OnFreed<F> {
    fn freed(&self, object: &LinkedObject) {
        self.0(object);
    }
}

/// Locked only inside [`fork::uninterrupted`], since a writer can take any time.
struct Log<W>(Mutex<W>);

impl<W: Write> Log<W> {
    fn line(&self, event: &str, details: &dyn Display) {
        let line = format!("{event} {details}\n");
        fork::uninterrupted(|| {
            let mut writer = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            // A log that cannot be written must not cost the program its code.
            let _ = writer.write_all(line.as_bytes()).and_then(|()| writer.flush());
        });
    }
}

impl<W: Write + Send + 'static> LinkListener for Log<W> {
    fn linked(&self, object: &LinkedObject) {
        self.line("linked", object);
    }

    fn freed(&self, object: &LinkedObject) {
        self.line("freed", object.object.name());
    }
}

/// Listeners are called on whichever thread did the work, and must not wait for a lookup. Those of
/// objects, and the log, do not go with a [`linker`](Self::linker) of your own.
impl Builder {
    /// Calls `listener` for each module, or piece of one, that has been compiled.
    #[cfg(feature = "llvm")]
    pub fn on_compiled(mut self, listener: impl Fn(&Compilation) + Send + Sync + 'static) -> Self {
        self.steps.listeners.push(Arc::new(listener));
        self
    }

    /// Calls `listener` for each object that has been linked, before any of it runs.
    pub fn on_linked(self, listener: impl Fn(&LinkedObject) + Send + Sync + 'static) -> Self {
        self.listen(Arc::new(OnLinked(listener)))
    }

    /// Calls `listener` for each object that is freed, which may be after the JIT has gone.
    pub fn on_freed(self, listener: impl Fn(&LinkedObject) + Send + Sync + 'static) -> Self {
        self.listen(Arc::new(OnFreed(listener)))
    }

    /// Writes a line for all that is compiled, linked or freed, with the time of each stage.
    /// Failures to write are ignored.
    pub fn log(self, writer: impl Write + Send + 'static) -> Self {
        let log = Arc::new(Log(Mutex::new(writer)));
        let builder = self.listen(log.clone());
        #[cfg(feature = "llvm")]
        let builder = builder.on_compiled(move |compilation| log.line("compiled", compilation));
        builder
    }

    /// Writes IR and objects to `dump`.
    #[cfg(feature = "llvm")]
    pub fn dump(mut self, dump: Dump) -> Self {
        self.steps.dumps.push(dump);
        self
    }

    fn listen(mut self, listener: Arc<dyn LinkListener>) -> Self {
        self.linking.listeners.push(listener);
        self
    }
}

impl Jit {
    /// The bytes of code and data that the JIT has linked and not yet freed. They are zero if its
    /// [linker](Builder::linker) was replaced.
    pub fn memory_usage(&self) -> MemoryUsage {
        self.stack.linkers.own.as_ref().map(|linker| linker.memory_usage()).unwrap_or_default()
    }
}
