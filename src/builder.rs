use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};

use orc_core::{
    Dispatcher, Executor, FailureHandler, Linker, NameFilter, Result, Session, ThreadPool,
};
#[cfg(feature = "llvm")]
use orc_layers::Target;
use orc_link::{Hook, InProcess, LinkListener, ObjectLinker};

use crate::Jit;
#[cfg(feature = "llvm")]
use crate::compiling::{Compilers, Steps, Tuning};
#[cfg(feature = "llvm")]
use crate::modes::{Ground, Layers, Modes};
use crate::stack::Stack;
use crate::tools::Tools;

/// Asking the system reads several files, which takes longer than making a JIT.
static CORES: LazyLock<NonZeroUsize> =
    LazyLock::new(|| std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN));

/// The settings of a [`Jit`].
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    dispatcher: Option<Arc<dyn Dispatcher>>,
    jobs: Option<NonZeroUsize>,
    executor: Option<Arc<dyn Executor>>,
    linker: Option<Arc<dyn Linker>>,
    hooks: Vec<Arc<dyn Hook>>,
    pub(crate) listeners: Vec<Arc<dyn LinkListener>>,
    pub(crate) process_filter: Option<NameFilter>,
    on_failure: FailureHandler,
    pub(crate) tools: Tools,
    #[cfg(feature = "llvm")]
    pub(crate) tuning: Tuning,
    #[cfg(feature = "llvm")]
    pub(crate) steps: Steps,
    #[cfg(feature = "llvm")]
    pub(crate) modes: Modes,
}

impl Builder {
    /// How many threads compile at once. By default, one for each core, or just one if the
    /// [`dispatcher`](Self::dispatcher) is replaced.
    pub fn jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs: Some(jobs), ..self }
    }

    /// Where work runs. By default, on a pool of [`jobs`](Self::jobs) threads, started when needed.
    pub fn dispatcher(self, dispatcher: Arc<dyn Dispatcher>) -> Self {
        Self { dispatcher: Some(dispatcher), ..self }
    }

    /// The process that runs the code. By default, this one. For another, such as a
    /// [`Remote`](orc_link::Remote), IR is compiled for the baseline CPU of its target.
    pub fn executor(self, executor: Arc<dyn Executor>) -> Self {
        Self { executor: Some(executor), tools: self.tools.for_real(), ..self }
    }

    /// Links with `linker` instead of an [`ObjectLinker`]. It must link for the JIT's executor.
    pub fn linker(self, linker: Arc<dyn Linker>) -> Self {
        Self { linker: Some(linker), ..self }
    }

    /// Shows every link to `hook`, unless the [`linker`](Self::linker) is replaced.
    pub fn hook(mut self, hook: Arc<dyn Hook>) -> Self {
        self.hooks.push(hook);
        self
    }

    /// What becomes of a first call whose function cannot be produced. By default, the calling
    /// process prints the cause and aborts.
    pub fn on_failure(self, on_failure: FailureHandler) -> Self {
        Self { on_failure, ..self }
    }

    /// Makes the JIT. For this process, that starts no thread, maps no memory and leaves LLVM alone.
    pub fn build(self) -> Result<Jit> {
        let executor = self.executor.unwrap_or_else(|| Arc::new(InProcess::new()));
        let jobs = self.dispatcher.as_ref().map_or(*CORES, |_| NonZeroUsize::MIN);
        let jobs = self.jobs.unwrap_or(jobs);
        #[cfg(feature = "llvm")]
        let is_observed =
            self.linker.is_some() || !self.hooks.is_empty() || self.tools.hooks().next().is_some();
        let (linker, own_linker): (Arc<dyn Linker>, _) = match self.linker {
            Some(linker) => (linker, None),
            None => {
                let linker = ObjectLinker::with_executor(Arc::clone(&executor));
                let hooks = self.hooks.into_iter().chain(self.tools.hooks());
                let linker = hooks.fold(linker, ObjectLinker::with_hook);
                let linker = self.listeners.into_iter().fold(linker, ObjectLinker::with_listener);
                let linker = Arc::new(linker);
                (linker.clone(), Some(linker))
            }
        };
        // Added objects keep their strings: sharing those would double the time of a link.
        #[cfg(feature = "llvm")]
        let module_linker = match own_linker.as_deref().filter(|_| self.tools.shares_strings()) {
            Some(linker) => Arc::new(linker.clone().with_shared_strings()),
            None => Arc::clone(&linker),
        };
        #[cfg(feature = "llvm")]
        let compilers = {
            let triple = executor.remote_triple().filter(|_| !self.tools.mirrors_host);
            let target = triple.map_or(Ok(Target::host()), Target::new)?;
            Arc::new(Compilers::new(target, &self.tuning, self.steps)?)
        };
        #[cfg(feature = "llvm")]
        let Layers { top: modules, lazy, cached } = self.modes.layers(Ground {
            executor: &executor,
            linker: &module_linker,
            compilers: &compilers,
            on_failure: &self.on_failure,
            jobs,
            is_observed,
        });
        let stack = Stack {
            #[cfg(feature = "llvm")]
            modules,
            #[cfg(feature = "llvm")]
            lazy,
            #[cfg(feature = "llvm")]
            cached,
            #[cfg(feature = "llvm")]
            compilers,
            linker,
            own_linker,
            on_failure: self.on_failure,
        };
        let dispatcher = self.dispatcher.unwrap_or_else(|| Arc::new(ThreadPool::new(jobs)));
        let session = Session::with_dispatcher(dispatcher);
        self.process_filter.into_iter().for_each(|allows| session.filter_process(allows));
        Jit::from_parts(session, executor, stack, self.tools)
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
