//! Debuggers, profilers, symbolizing, and linking without running.

use std::sync::Arc;

use orc_core::Address;
use orc_link::tools::{Debugger, Location, Profiler, Symbolizer};
use orc_link::{AssumedImports, DryRun};

use crate::{Builder, Input, Jit};

/// The tools that a [`Builder`] has been asked for. Each is a hook.
#[derive(Clone, Default)]
pub(crate) struct Tools {
    debugger: bool,
    profiler: bool,
    pub(crate) symbolizer: Option<Symbolizer>,
    pub(crate) assumed: Option<AssumedImports>,
}

impl Tools {
    pub(crate) fn hooks(&self) -> impl Iterator<Item = Arc<dyn orc_link::Hook>> + use<> {
        let hooks: [Option<Arc<dyn orc_link::Hook>>; _] = [
            self.debugger.then(|| Arc::new(Debugger) as _),
            self.profiler.then(|| Arc::new(Profiler) as _),
            self.symbolizer.clone().map(|hook| Arc::new(hook) as _),
            self.assumed.clone().map(|hook| Arc::new(hook) as _),
        ];
        hooks.into_iter().flatten()
    }
}

/// Like [`hook`](Self::hook), these have no effect on a [`linker`](Self::linker) of your own.
impl Builder {
    /// Whether gdb is told about the code. By default, not.
    pub fn debugger(mut self, is_on: bool) -> Self {
        self.tools.debugger = is_on;
        self
    }

    /// Whether a perf map and a jitdump file are written. By default, not.
    pub fn profiler(mut self, is_on: bool) -> Self {
        self.tools.profiler = is_on;
        self
    }

    /// Whether [`Jit::locate`] knows the code. By default, not.
    pub fn symbolizer(mut self, is_on: bool) -> Self {
        self.tools.symbolizer = is_on.then(Symbolizer::new);
        self
    }

    /// Links into a process that is only pretended, so that nothing runs. Unless that has this
    /// process's symbols, any that the code requires and lacks are assumed to be there.
    pub fn dry_run(mut self, run: DryRun) -> Self {
        self.tools.assumed = (!run.is_of_this_process()).then(|| AssumedImports::new(&run));
        self.executor(Arc::new(run))
    }
}

impl Jit {
    /// The function, object and source line that an address in the code belongs to.
    ///
    /// Nothing is known unless the JIT was built with a [`symbolizer`](Builder::symbolizer).
    pub fn locate(&self, address: Address) -> Option<Location> {
        self.symbolizer.as_ref()?.locate(address)
    }
}

impl Input {
    /// A [pretended process](Builder::dry_run) that could run this, if it says what it is for.
    pub fn dry_run(&self) -> Option<DryRun> {
        match self {
            Self::Object(object) => DryRun::for_file(object.bytes()),
            Self::Archive(archive) | Self::WholeArchive(archive) => {
                DryRun::for_file(archive.members().next()?.ok()?.bytes())
            }
            _ => None,
        }
    }
}
