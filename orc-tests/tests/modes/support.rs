use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use orc_jit::orc_cod::{LazyLayer, LazyOptions, SplitLayer, SplitOptions};
use orc_jit::orc_core::{Layer, LayerUnit, Responsibility};
use orc_jit::orc_layers::{CompileLayer, LlvmCompiler, Optimizer, Target, TransformLayer};
use orc_jit::orc_link::{InProcess, ObjectLinker};
use orc_jit::{Function, Jit, Level, Module, Tracker};

pub(crate) const TWO: NonZeroUsize = NonZeroUsize::new(2).unwrap();

pub(crate) type Unary = Function<extern "C" fn(i64) -> i64>;

/// A layer that compiles, and keeps the text of every piece as the code generator saw it.
pub(crate) struct Recorder {
    level: Level,
    next: CompileLayer,
    pieces: Mutex<Vec<String>>,
    grown: Condvar,
}

impl Layer<Module> for Recorder {
    fn emit(&self, responsibility: Responsibility, mut module: Module) {
        self.pieces.lock().unwrap().push(module.to_text().unwrap());
        self.grown.notify_all();
        self.next.emit(responsibility, module);
    }
}

/// The functions that `text` defines, by their names in the source.
fn functions_of(text: &str) -> BTreeSet<String> {
    let definitions = text.lines().filter(|line| line.starts_with("define"));
    let emitted = definitions.filter(|line| !line.contains("available_externally"));
    let names = emitted.filter_map(|line| line.split_once('@')?.1.split(['.', '(']).next());
    names.filter(|name| name.starts_with(char::is_alphabetic)).map(Into::into).collect()
}

impl Recorder {
    pub(crate) fn new(level: Level) -> Arc<Self> {
        let linker = Arc::new(ObjectLinker::with_executor(Arc::new(InProcess::new())));
        let next = CompileLayer::new(linker, LlvmCompiler::new(Target::host(), level));
        Arc::new(Self { level, next, pieces: Mutex::default(), grown: Condvar::new() })
    }

    /// This, under the optimiser.
    pub(crate) fn layer(self: &Arc<Self>) -> Arc<dyn Layer<Module>> {
        Arc::new(TransformLayer::new(self.clone(), Optimizer::new(Target::host(), self.level)))
    }

    pub(crate) fn lazy(self: &Arc<Self>, options: LazyOptions) -> Arc<LazyLayer> {
        Arc::new(LazyLayer::new(Arc::new(InProcess::new()), self.layer(), options))
    }

    pub(crate) fn split(self: &Arc<Self>, smallest_piece: usize) -> Arc<SplitLayer> {
        let options = changed(SplitOptions::default(), |it| {
            it.threads = TWO;
            it.smallest_piece = smallest_piece;
        });
        Arc::new(SplitLayer::new(self.layer(), options))
    }

    pub(crate) fn texts(&self) -> Vec<String> {
        self.pieces.lock().unwrap().clone()
    }

    /// The text of the last piece that defines `function`.
    pub(crate) fn text_of(&self, function: &str) -> String {
        self.texts().into_iter().rfind(|text| functions_of(text).contains(function)).unwrap()
    }

    /// The functions of each piece that has any, such as `a b | c`.
    pub(crate) fn pieces(&self) -> String {
        let pieces = self.texts().into_iter().map(|text| Vec::from_iter(functions_of(&text)));
        let pieces = pieces.filter(|names| !names.is_empty()).map(|names| names.join(" "));
        pieces.collect::<Vec<_>>().join(" | ")
    }

    /// Waits until another thread has come to compile `function`.
    pub(crate) fn wait_for(&self, function: &str) {
        let is_absent =
            |texts: &mut Vec<String>| !texts.iter().any(|it| functions_of(it).contains(function));
        let pieces = self.pieces.lock().unwrap();
        let waited = self.grown.wait_timeout_while(pieces, Duration::from_secs(120), is_absent);
        assert!(!waited.unwrap().1.timed_out(), "{function} was never compiled");
    }
}

pub(crate) fn jit() -> Jit {
    Jit::builder().jobs(TWO).build().unwrap()
}

pub(crate) fn add(jit: &Jit, layer: Arc<dyn Layer<Module>>, text: &str) -> Tracker {
    add_module(jit, layer, Module::parse(text).unwrap())
}

pub(crate) fn add_module(jit: &Jit, layer: Arc<dyn Layer<Module>>, module: Module) -> Tracker {
    let tracker = jit.dylib().tracker();
    // SAFETY: the tests' code is harmless.
    unsafe { tracker.define(module.interface().unwrap(), LayerUnit::new(layer, module)) }.unwrap();
    tracker
}

pub(crate) fn add_to(jit: &Jit, text: &str) -> Tracker {
    // SAFETY: the tests' code is harmless.
    unsafe { jit.add_module(Module::parse(text).unwrap()) }.unwrap()
}

#[track_caller]
pub(crate) fn unary(jit: &Jit, name: &str) -> Unary {
    // SAFETY: the type is checked against the IR's.
    unsafe { jit.function(name) }.unwrap()
}

/// A function that adds `count` to its argument, one at a time, and passes that through `callee`.
pub(crate) fn adding(name: &str, count: usize, callee: Option<&str>) -> String {
    let steps: String = (0..count).map(|n| format!("%x{} = add i64 %x{n}, 1\n", n + 1)).collect();
    let end = callee.map_or(format!("ret i64 %x{count}"), |callee| {
        format!("%y = call i64 @{callee}(i64 %x{count})  ret i64 %y")
    });
    format!("define i64 @{name}(i64 %x0) {{ {steps} {end} }}\n")
}

pub(crate) fn changed<T>(mut options: T, change: impl FnOnce(&mut T)) -> T {
    change(&mut options);
    options
}
