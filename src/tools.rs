//! Debuggers, profilers, symbolizing, and linking without running.

use std::sync::Arc;

use orc_core::Address;
use orc_link::tools::{Debugger, Location, Profiler, Symbolizer};
use orc_link::{AssumedImports, DryRun};

use crate::stack::Source;
use crate::{Builder, Input, Jit};

/// The tools that a [`Builder`] has been asked for. Each is a hook.
#[derive(Clone, Default)]
pub(crate) struct Tools {
    debugger: bool,
    profiler: bool,
    #[cfg(feature = "llvm")]
    pub(crate) share_strings: Option<bool>,
    pub(crate) symbolizer: Option<Symbolizer>,
    /// The executor only pretends to be this process, so IR is compiled as it would be for that.
    pub(crate) mirrors_host: bool,
    pub(crate) assumed: Option<AssumedImports>,
}

impl Tools {
    /// Without what a dry run has set.
    pub(crate) fn for_real(self) -> Self {
        Self { mirrors_host: false, assumed: None, ..self }
    }

    #[cfg(feature = "llvm")]
    pub(crate) fn shares_strings(&self) -> bool {
        let is_dry_run = self.mirrors_host || self.assumed.is_some();
        self.share_strings.unwrap_or(!self.debugger && !is_dry_run)
    }

    /// The name of one that is on, for an error.
    pub(crate) fn first_asked_for(&self) -> Option<&'static str> {
        let tools = [
            (self.debugger, "the debugger"),
            (self.profiler, "the profiler"),
            (self.symbolizer.is_some(), "the symbolizer"),
            (self.assumed.is_some(), "a dry run for another process"),
            #[cfg(feature = "llvm")]
            (self.share_strings == Some(true), "sharing strings"),
        ];
        tools.into_iter().find_map(|(is_on, name)| is_on.then_some(name))
    }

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

/// These are [hooks](Self::hook), and so do not go with a [`linker`](Self::linker) of your own.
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
    pub fn dry_run(self, run: DryRun) -> Self {
        let mirrors_host = run.is_of_this_process();
        let assumed = (!mirrors_host).then(|| AssumedImports::new(&run));
        let mut builder = self.executor(Arc::new(run));
        (builder.tools.mirrors_host, builder.tools.assumed) = (mirrors_host, assumed);
        builder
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
            #[cfg(feature = "llvm")]
            Self::Module(module) => DryRun::for_triple(&module.triple().ok()?),
            Self::Object(file) | Self::Universal { file, .. } => DryRun::for_file(file.bytes()),
            Self::Archive(archive) | Self::WholeArchive(archive) => {
                match Source::of_member(archive.members().next()?.ok()?).ok()? {
                    #[cfg(feature = "llvm")]
                    Source::Module(module) => Self::Module(module).dry_run(),
                    Source::Object(object) => Self::Object(object).dry_run(),
                }
            }
            Self::Library(_) => None,
        }
    }
}
