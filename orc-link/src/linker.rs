use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::fork::Lock;
use orc_core::{
    Cost, Error, Executor, Interface, Layer, Linker, Lookup, Memory, Object, Responsibility,
    Result, Unit,
};

use crate::format::{self, Reading};
use crate::input::Input;
use crate::link::{self, Collections, Destructors, SharedStrings};
use crate::usage::Totals;
use crate::{Hook, InProcess, LinkListener, MemoryUsage};

/// The layer that links object files into a process.
///
/// It never blocks a thread: an object publishes its own addresses before it waits for others, so
/// objects that need each other link on one thread.
#[derive(Clone)]
pub struct ObjectLinker(Arc<Settings>);

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) executor: Arc<dyn Executor>,
    pub(crate) memory: Arc<dyn Memory>,
    pub(crate) hooks: Vec<Arc<dyn Hook>>,
    pub(crate) listeners: Vec<Arc<dyn LinkListener>>,
    pub(crate) strings: Option<Arc<SharedStrings>>,
    pub(crate) program: Arc<Program>,
    pub(crate) totals: Arc<Totals>,
}

/// What objects must know of each other beyond their symbols.
#[derive(Default)]
pub(crate) struct Program {
    /// Some object needs low addresses, and may need them of any other's symbols too.
    pub(crate) position_dependent: AtomicBool,
    pub(crate) collections: Collections,
    pub(crate) final_fragments: Lock<Vec<Destructors>>,
}

impl ObjectLinker {
    /// A linker for this process.
    pub fn new() -> Self {
        Self::with_executor(Arc::new(InProcess::new()))
    }

    /// A linker for the process behind `executor`.
    pub fn with_executor(executor: Arc<dyn Executor>) -> Self {
        let memory = Arc::clone(&executor);
        Self(Arc::new(Settings {
            executor,
            memory,
            hooks: Vec::new(),
            listeners: Vec::new(),
            strings: None,
            program: Arc::default(),
            totals: Arc::default(),
        }))
    }

    /// Takes memory from `memory`, and not from the executor.
    #[must_use]
    pub fn with_memory(mut self, memory: Arc<dyn Memory>) -> Self {
        Arc::make_mut(&mut self.0).memory = memory;
        self
    }

    /// Shows every link to `hook`, after the hooks added earlier.
    #[must_use]
    pub fn with_hook(mut self, hook: Arc<dyn Hook>) -> Self {
        Arc::make_mut(&mut self.0).hooks.push(hook);
        self
    }

    /// Tells `listener` of every object that is linked or freed.
    #[must_use]
    pub fn with_listener(mut self, listener: Arc<dyn LinkListener>) -> Self {
        Arc::make_mut(&mut self.0).listeners.push(listener);
        self
    }

    /// Has ELF objects share one copy of each string that their compiler has marked as mergeable,
    /// as a C compiler does with literals. A copy is freed with its last user. Of an object that
    /// brings more than 32 new strings, neighbouring ones are freed together.
    ///
    /// After layout, hooks see the sections of those strings as not loaded.
    #[must_use]
    pub fn with_shared_strings(mut self) -> Self {
        Arc::make_mut(&mut self.0).strings.get_or_insert_default();
        self
    }

    /// What it and its clones have linked that has not been freed.
    pub fn memory_usage(&self) -> MemoryUsage {
        self.0.totals.read()
    }

    /// The process that it links for.
    pub fn executor(&self) -> &Arc<dyn Executor> {
        &self.0.executor
    }

    fn read(&self, object: Object) -> Result<Input> {
        let name = object.name().clone();
        let _span = tracing::debug_span!("link", object = %name).entered();
        let Reading { input, position_dependent } =
            format::read(object, self.0.executor.architecture())
                .map_err(|e| Error::failed(name, e))?;
        if position_dependent {
            self.0.program.position_dependent.store(true, Relaxed);
        }
        Ok(input)
    }

    fn unit_of(&self, input: Input) -> (Interface, Box<dyn Unit>) {
        (input.interface(), Box::new(ReadObject { settings: Arc::clone(&self.0), input }))
    }
}

/// An object that has been read, and waits to be needed.
struct ReadObject {
    settings: Arc<Settings>,
    input: Input,
}

impl Unit for ReadObject {
    fn materialize(self: Box<Self>, responsibility: Responsibility) {
        link::start(self.settings, responsibility, self.input);
    }

    fn cost(&self) -> Cost {
        Cost::Light
    }
}

impl Default for ObjectLinker {
    fn default() -> Self {
        Self::new()
    }
}

impl Layer<Object> for ObjectLinker {
    fn emit(&self, responsibility: Responsibility, object: Object) {
        match self.read(object) {
            Ok(input) => link::start(Arc::clone(&self.0), responsibility, input),
            Err(error) => responsibility.fail(error),
        }
    }

    fn cost(&self) -> Cost {
        Cost::Light
    }
}

impl Linker for ObjectLinker {
    fn interface(&self, object: &Object) -> Result<Interface> {
        Ok(self.read(object.clone())?.interface())
    }

    fn unit(self: Arc<Self>, object: Object) -> Result<(Interface, Box<dyn Unit>)> {
        Ok(self.unit_of(self.read(object)?))
    }

    fn imports(&self, object: &Object) -> Result<Lookup> {
        Ok(link::imports_of(&self.read(object.clone())?))
    }

    fn unit_with_imports(
        self: Arc<Self>,
        object: Object,
    ) -> Result<(Interface, Box<dyn Unit>, Lookup)> {
        let input = self.read(object)?;
        let imports = link::imports_of(&input);
        let (interface, unit) = self.unit_of(input);
        Ok((interface, unit, imports))
    }
}

impl std::fmt::Debug for ObjectLinker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ObjectLinker").field("hooks", &self.0.hooks.len()).finish_non_exhaustive()
    }
}
