//! A JIT that tells what it has compiled.

use std::sync::{Arc, Mutex};

use orc_jit::cache::{Cache, MemoryStore};
use orc_jit::orc_core::BoxError;
use orc_jit::orc_layers::{Identified, Identity};
use orc_jit::{Builder, Jit, Mode, Module};

pub(crate) const MODES: [Mode; 3] = [Mode::Eager, Mode::Lazy, Mode::Tiered];

pub(crate) fn memory() -> Cache {
    Cache::new(MemoryStore::new(1 << 30))
}

pub(crate) struct Run {
    pub(crate) jit: Jit,
    compiled: Arc<Mutex<Vec<String>>>,
}

impl Run {
    pub(crate) fn new(builder: Builder, modules: impl IntoIterator<Item = Module>) -> Self {
        let compiled = Arc::<Mutex<Vec<String>>>::default();
        let list = Arc::clone(&compiled);
        let note = move |module: &mut Module| -> Result<(), BoxError> {
            let text = module.to_text()?;
            let lines = text.lines().filter(|line| line.starts_with("define"));
            let lines = lines.filter(|line| !line.contains("available_externally"));
            let names = lines.filter_map(|line| line.split_once('@')?.1.split(['.', '(']).next());
            let names = names.filter(|name| name.starts_with(char::is_alphabetic));
            list.lock().unwrap().extend(names.map(String::from));
            Ok(())
        };
        let jit = builder.transform(Identified::new(Identity::new("note"), note)).build().unwrap();
        for module in modules {
            // SAFETY: the tests' code is harmless.
            unsafe { jit.add_module(module) }.unwrap();
        }
        Self { jit, compiled }
    }

    #[track_caller]
    pub(crate) fn call(&self, name: &str, argument: i64) -> i64 {
        // SAFETY: the type is checked against the IR's.
        unsafe { self.jit.function::<extern "C" fn(i64) -> i64>(name) }.unwrap().call(argument)
    }

    /// The functions that have been compiled, by their names in the source, sorted.
    pub(crate) fn compiled(&self) -> Vec<String> {
        let mut names = self.compiled.lock().unwrap().clone();
        names.sort();
        names
    }
}
