//! A small JIT made of the parts, and objects to give it.

use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use orc_core::{
    Absolute, Address, Dylib, Executor, FailureHandler, LayerUnit, LazyUnit, LibraryGenerator,
    Linker, Lookup, Object, Responsibility, Scope, Session, Symbol, Tracker, Unit,
};
use orc_link::{InProcess, ObjectLinker};

/// Compiles `source` in `language`, as `cc -x` calls it.
pub(crate) fn compile(language: &str, source: &str, flags: &[&str]) -> Object {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("source"), source).unwrap();
    let status = Command::new(std::env::var_os("ORC_TEST_CC").unwrap_or("cc".into()))
        .args(["-c", "-fPIC", "-O1", "-o", "object", "-x", language, "source"])
        .args(flags)
        .current_dir(&directory)
        .status();
    assert!(status.unwrap().success());
    Object::new("object", std::fs::read(directory.path().join("object")).unwrap())
}

pub(crate) fn c(source: &str) -> Object {
    compile("c", source, &[])
}

pub(crate) struct Jit {
    pub(crate) session: Session,
    pub(crate) main: Dylib,
    pub(crate) executor: Arc<dyn Executor>,
    pub(crate) on_failure: FailureHandler,
    /// How many objects have been handed to the linker.
    pub(crate) links: Arc<AtomicUsize>,
    pub(crate) before_link: fn(),
    linker: Arc<ObjectLinker>,
}

impl Jit {
    pub(crate) fn new() -> Self {
        Self::with(Session::new(), Arc::new(InProcess::new()))
    }

    pub(crate) fn with(session: Session, executor: Arc<dyn Executor>) -> Self {
        let [main, process] = ["main", "process"].map(|name| session.create_dylib(name));
        // SAFETY: it defines only addresses.
        unsafe { process.add_generator(LibraryGenerator::new(executor.process())) }.unwrap();
        main.search_also(&process, Scope::Exported).unwrap();
        let linker = Arc::new(ObjectLinker::with_executor(executor.clone()));
        let (on_failure, links) = Default::default();
        Self { session, main, executor, on_failure, links, before_link: || (), linker }
    }

    fn unit(&self, object: &Object) -> impl Unit {
        let unit = Box::new(LayerUnit::new(self.linker.clone(), object.clone()));
        let (links, before_link) = (self.links.clone(), self.before_link);
        move |responsibility: Responsibility| {
            links.fetch_add(1, SeqCst);
            before_link();
            unit.materialize(responsibility);
        }
    }

    fn define(&self, object: &Object, unit: impl Unit) -> Tracker {
        let tracker = self.main.tracker();
        // SAFETY: the tests' objects are sound.
        unsafe { tracker.define(self.linker.interface(object).unwrap(), unit) }.unwrap();
        tracker
    }

    pub(crate) fn add(&self, object: &Object) -> Tracker {
        self.define(object, self.unit(object))
    }

    pub(crate) fn add_lazy(&self, object: &Object) -> Tracker {
        self.add_lazy_importing(object, self.linker.imports(object).unwrap())
    }

    pub(crate) fn add_lazy_importing(&self, object: &Object, imports: Lookup) -> Tracker {
        let unit = LazyUnit::new(self.executor.clone(), self.unit(object), imports);
        self.define(object, unit.on_failure(self.on_failure.clone()))
    }

    pub(crate) fn add_library(&self, name: &str) {
        // SAFETY: the tests load only the system's libraries.
        unsafe {
            let library = self.executor.open_library(name.as_ref()).unwrap();
            self.main.add_generator(LibraryGenerator::new(library)).unwrap();
        }
    }

    pub(crate) fn links(&self) -> usize {
        self.links.load(SeqCst)
    }

    pub(crate) fn lookup(&self, name: &str) -> Symbol {
        self.main.lookup(name).unwrap()
    }

    /// Defines `void note(long)`, and returns what it has been given.
    pub(crate) fn notes(&self) -> &'static Notes {
        extern "C" fn note_in(notes: &Notes, value: i64) {
            notes.0.lock().unwrap().push(value);
        }
        /// So that a leak checker can reach them.
        static ALL: Mutex<Vec<&Notes>> = Mutex::new(Vec::new());
        let notes: &Notes = Box::leak(Box::default());
        ALL.lock().unwrap().push(notes);
        let function = Absolute::function(Address::from_ptr(note_in as *const ()));
        // SAFETY: both live for ever.
        unsafe {
            self.main.define_absolute("notes", Absolute::data(Address::from_ptr(notes))).unwrap();
            self.main.define_absolute("note_in", function).unwrap();
        }
        notes
    }
}

/// What C code needs in order to call `note`.
pub(crate) const NOTE: &str = "
    extern char notes[];
    void note_in(void *, long);
    #define note(value) note_in(notes, value)
";

#[derive(Default)]
pub(crate) struct Notes(Mutex<Vec<i64>>);

impl Notes {
    pub(crate) fn take(&self) -> Vec<i64> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// Calls a `long f(long)`.
pub(crate) fn call_at(function: Address, argument: i64) -> i64 {
    // SAFETY: the tests call only functions of this type, whose code they keep alive.
    let function: extern "C-unwind" fn(i64) -> i64 =
        unsafe { std::mem::transmute(function.as_ptr::<()>()) };
    function(argument)
}

pub(crate) fn call(function: &Symbol, argument: i64) -> i64 {
    call_at(function.address().unwrap(), argument)
}
