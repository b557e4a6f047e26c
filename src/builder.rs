use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};

use orc_core::{Dispatcher, Executor, FailureHandler, NameFilter, Result, Session, ThreadPool};
use orc_link::InProcess;

use crate::Jit;
#[cfg(feature = "llvm")]
use crate::compiling::{Steps, Tuning};
use crate::linking::Linking;
#[cfg(feature = "llvm")]
use crate::modes::Modes;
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
    pub(crate) linking: Linking,
    pub(crate) process_filter: Option<NameFilter>,
    pub(crate) on_failure: FailureHandler,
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

    /// What becomes of a first call whose function cannot be produced. By default, the calling
    /// process prints the cause and aborts.
    pub fn on_failure(self, on_failure: FailureHandler) -> Self {
        Self { on_failure, ..self }
    }

    /// Makes the JIT. For this process, that starts no thread, maps no memory and leaves LLVM alone.
    ///
    /// # Errors
    ///
    /// A [`BuildError`](crate::BuildError), or a target that LLVM does not know.
    pub fn build(mut self) -> Result<Jit> {
        let executor = self.executor.take().unwrap_or_else(|| Arc::new(InProcess::new()));
        let jobs = self.dispatcher.as_ref().map_or(*CORES, |_| NonZeroUsize::MIN);
        let jobs = self.jobs.unwrap_or(jobs);
        let linkers = self.linking.linkers(&executor, &self.tools)?;
        let stack = Stack {
            #[cfg(feature = "llvm")]
            modules: self.module_layers(&executor, &linkers, jobs)?,
            linkers,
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
