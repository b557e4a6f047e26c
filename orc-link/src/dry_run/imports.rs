//! Made-up values for what a program takes from outside.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use orc_core::fork::Lock;
use orc_core::{
    Absolute, Address, Architecture, BoxError, ExecutorError, Flags, Generation, Generator,
    Library, Name, ThreadLocal, Value,
};

use super::DryRun;
use crate::format::{Export, SharedLibrary};
use crate::input::Binding;
use crate::{Hook, Link, Stage, find_library};

/// The distance between imports, which suits every alignment that an access can need.
const STRIDE: u32 = 64;
/// The block of all imported thread-local variables.
const IMPORTED_BLOCK: u32 = 0;

/// Gives each name a place of its own.
pub(super) struct Values {
    base: Address,
    numbers: Lock<HashMap<Name, u32>>,
}

impl Values {
    pub(super) fn new(base: Address) -> Arc<Self> {
        Arc::new(Self { base, numbers: Lock::default() })
    }

    fn of(&self, name: &Name, export: Export) -> Absolute {
        let mut numbers = self.numbers.lock();
        let next = numbers.len() as u32;
        let offset = numbers.entry(name.clone()).or_insert(next).wrapping_mul(STRIDE);
        match export {
            Export::Function => Absolute::function(self.base + offset.into()),
            Export::Variable => Absolute::data(self.base + offset.into()),
            Export::ThreadLocal => Absolute {
                value: Value::ThreadLocal(ThreadLocal { block: IMPORTED_BLOCK, offset }),
                flags: Flags::EXPORTED,
            },
        }
    }
}

/// The names that a real library has, if there is one, with made-up values.
pub(super) struct Mirror {
    pub(super) real: Option<Arc<dyn Library>>,
    pub(super) values: Arc<Values>,
}

impl Library for Mirror {
    fn name(&self) -> Name {
        self.real.as_ref().map_or_else(|| Name::new("<process>"), |real| real.name())
    }

    fn find(&self, names: &[Name]) -> Result<Vec<Option<Absolute>>, ExecutorError> {
        let Some(real) = &self.real else { return Ok(vec![None; names.len()]) };
        let export = |found: Absolute| match found.value {
            Value::ThreadLocal(_) => Export::ThreadLocal,
            _ if found.flags.contains(Flags::CALLABLE) => Export::Function,
            _ => Export::Variable,
        };
        let found = names.iter().zip(real.find(names)?);
        Ok(found.map(|(name, found)| Some(self.values.of(name, export(found?)))).collect())
    }
}

/// A shared library that has been read, and not loaded.
pub(super) struct Unloaded {
    name: Name,
    exports: HashMap<Name, Export>,
    values: Arc<Values>,
}

impl Unloaded {
    /// Reads the library. If it is for this system, those that it depends on are read too.
    pub(super) fn open(path: &Path, run: &DryRun) -> Result<Self, ExecutorError> {
        let mut exports = HashMap::default();
        let mut seen = HashSet::default();
        let mut queue = VecDeque::from([(path.to_owned(), Vec::new())]);
        while let Some((file, directories)) = queue.pop_front() {
            let library = read(&file, &directories, run.architecture).map_err(|cause| {
                let reason = format!("{}: {cause}", file.display());
                ExecutorError::Library { path: path.to_owned(), reason }
            })?;
            for (name, export) in library.exports {
                exports.entry(name).or_insert(export);
            }
            let needed = library.needed.into_iter().filter(|_| run.process.is_some());
            let unseen = needed.filter(|file| seen.insert(file.clone()));
            queue.extend(unseen.map(|file| (file, library.directories.clone())));
        }
        let name = Name::new(path.as_os_str().as_encoded_bytes());
        Ok(Self { name, exports, values: Arc::clone(&run.values) })
    }
}

fn read(file: &Path, hints: &[PathBuf], target: Architecture) -> Result<SharedLibrary, BoxError> {
    let mut path = file.to_owned();
    if file.parent() == Some(Path::new("")) {
        let chosen = std::env::var_os("LD_LIBRARY_PATH");
        let chosen = chosen.iter().flat_map(std::env::split_paths);
        let directories: Vec<_> = chosen.chain(hints.iter().cloned()).collect();
        let found = find_library(&format!(":{}", file.display()), &directories).ok();
        path = found.into_iter().flatten().next().ok_or("cannot open shared object file")?;
    }
    if !path.metadata()?.is_file() {
        return Err("not a regular file".into());
    }
    Ok(SharedLibrary::read(&std::fs::read(&path)?, &path.with_file_name(""), target)?)
}

impl Library for Unloaded {
    fn name(&self) -> Name {
        self.name.clone()
    }

    fn find(&self, names: &[Name]) -> Result<Vec<Option<Absolute>>, ExecutorError> {
        let find = |name| Some(self.values.of(name, *self.exports.get(name)?));
        Ok(names.iter().map(find).collect())
    }
}

/// Stands in for the system libraries of a target that is not this one: whatever a program
/// requires and lacks is taken to be there. Weak references stay absent.
///
/// Add it as the generator that is searched last, and a clone as a hook, by which it learns which
/// names are thread-local.
#[derive(Clone)]
pub struct AssumedImports {
    values: Arc<Values>,
    thread_locals: Arc<Lock<HashSet<Name>>>,
}

impl AssumedImports {
    /// Assumes symbols in the address space of `run`.
    pub fn new(run: &DryRun) -> Self {
        Self { values: Arc::clone(&run.values), thread_locals: Arc::default() }
    }
}

impl Hook for AssumedImports {
    fn run(&self, stage: Stage, link: &mut Link) -> Result<(), BoxError> {
        if stage == Stage::BeforeLayout {
            let input = &link.input;
            let accesses = input.relocations.iter().filter(|it| it.row.operand.is_thread_local());
            let symbols = accesses.map(|relocation| &input.symbols[relocation.symbol as usize]);
            let imports = symbols.filter(|symbol| symbol.binding == Binding::Import);
            self.thread_locals.lock().extend(imports.map(|symbol| input.name(&symbol.name)));
        }
        Ok(())
    }
}

impl Generator for AssumedImports {
    fn generate(&self, generation: Generation) {
        let assume = |name: &Name| {
            let is_thread_local = self.thread_locals.lock().contains(name);
            let export = if is_thread_local { Export::ThreadLocal } else { Export::Function };
            (name.clone(), self.values.of(name, export))
        };
        let symbols = generation.required().map(assume);
        if let Err(error) = generation.define_absolutes(&Name::new("<assumed>"), symbols, None) {
            generation.fail(error);
        }
    }
}

impl std::fmt::Debug for AssumedImports {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AssumedImports").finish_non_exhaustive()
    }
}
