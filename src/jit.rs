use std::path::Path;
use std::sync::{Arc, LazyLock};

use orc_core::{
    Absolute, Address, AddressNames, Dylib, Error, Executor, Library, LibraryGenerator, Lookup,
    Name, Object, Result, Scope, Session, Set, Symbol, Tracker, fork,
};
#[cfg(feature = "llvm")]
use orc_layers::Module;
use orc_link::tools::Symbolizer;
use orc_link::{Archive, ArchiveGenerator};

use crate::stack::{Source, Stack};
use crate::tools::Tools;
use crate::{Builder, Function, FunctionError, FunctionPointer};

/// Kept, since interning and freeing them would be a seventh of the work of making a JIT.
static DYLIBS: LazyLock<[Name; 5]> =
    LazyLock::new(|| ["main", "globals", "libraries", "process", "added"].map(Name::new));

/// Compiles, links and runs code.
///
/// Code is compiled and linked when one of its symbols is first needed. Its references bind to the
/// first definition among the code added, the symbols defined by the host, the shared libraries
/// added, and the process.
///
/// Dropping the JIT removes all its code, which lives on for as long as a handle needs it.
///
/// # Safety of adding code
///
/// Lookups, removal and drop are safe, and run the constructors and destructors of the code that
/// was added. So whoever adds code vouches that running those is sound, with whatever definitions
/// its references come to bind to. That covers its unwind tables, and all that the JIT was built
/// with: executor, linker, layers, hooks and cache.
pub struct Jit {
    session: Session,
    pub(crate) main: Dylib,
    pub(crate) globals: Dylib,
    /// Empty. Its search order is what users' lookups see: all but the process.
    added: Dylib,
    pub(crate) libraries: Dylib,
    pub(crate) executor: Arc<dyn Executor>,
    pub(crate) stack: Stack,
    pub(crate) address_names: AddressNames,
    pub(crate) symbolizer: Option<Symbolizer>,
    /// Made when first needed.
    #[cfg(feature = "llvm")]
    pub(crate) specializer: std::sync::OnceLock<orc_cod::Specializer>,
}

impl Jit {
    /// A JIT for this process and its CPU, at level 2.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Settings to make a JIT with.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn from_parts(
        session: Session,
        executor: Arc<dyn Executor>,
        stack: Stack,
        tools: Tools,
    ) -> Result<Self> {
        let [main, globals, libraries, process, added] =
            fork::uninterrupted(|| &*DYLIBS).each_ref().map(|name| session.create_dylib(name));
        // SAFETY: they define only addresses, which do nothing until added code refers to them.
        unsafe {
            process.add_generator(session.process_generator(executor.process()))?;
            if let Some(assumed) = tools.assumed {
                process.add_generator(assumed)?;
            }
        }
        let order = [
            (main.clone(), Scope::All),
            (globals.clone(), Scope::Exported),
            (libraries.clone(), Scope::All),
            (process, Scope::Exported),
        ];
        main.set_search_order(&order)?;
        libraries.set_search_order(&order)?;
        added.set_search_order(&order[..3])?;
        Ok(Self {
            address_names: AddressNames::new(&main, &globals),
            session,
            main,
            globals,
            added,
            libraries,
            executor,
            stack,
            symbolizer: tools.symbolizer,
            #[cfg(feature = "llvm")]
            specializer: std::sync::OnceLock::new(),
        })
    }

    /// The session, for further dylibs and for [`Session::dump`].
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The dylib that code is added to.
    pub fn dylib(&self) -> &Dylib {
        &self.main
    }

    /// Lets added code call `function` by `name`. An error if the code runs in another process.
    pub fn define_function(
        &self,
        name: impl Into<Name>,
        function: impl FunctionPointer,
    ) -> Result<()> {
        let name = name.into();
        self.require_this_process(&name)?;
        // SAFETY: the function lives for ever, and whoever adds a caller vouches for the call.
        unsafe { self.globals.define_absolute(name, Absolute::function(function.address())) }
    }

    pub(crate) fn require_this_process(&self, function: &Name) -> Result<()> {
        match self.executor.remote_triple() {
            Some(_) => Err(Error::failed(function, FunctionError::OtherProcess)),
            None => Ok(()),
        }
    }

    /// Lets added code use the variable at `address` by `name`.
    ///
    /// # Safety
    ///
    /// The variable must outlive all code that refers to it.
    pub unsafe fn define_data(&self, name: impl Into<Name>, address: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.globals.define_absolute(name, Absolute::data(address)) }
    }

    /// Adds a module. It stays until the tracker [removes](Tracker::remove) it or the JIT goes.
    ///
    /// # Safety
    ///
    /// See [`Jit`](Self#safety-of-adding-code).
    #[cfg(feature = "llvm")]
    pub unsafe fn add_module(&self, module: Module) -> Result<Tracker> {
        // SAFETY: the caller's promise.
        unsafe { self.add_source(Source::Module(module)) }
    }

    /// Adds an object file. It stays until the tracker [removes](Tracker::remove) it or the JIT goes.
    ///
    /// # Safety
    ///
    /// See [`Jit`](Self#safety-of-adding-code).
    pub unsafe fn add_object(&self, object: Object) -> Result<Tracker> {
        // SAFETY: the caller's promise.
        unsafe { self.add_source(Source::Object(object)) }
    }

    /// # Safety
    ///
    /// See [`Jit`](Self#safety-of-adding-code).
    unsafe fn add_source(&self, source: Source) -> Result<Tracker> {
        let (interface, unit) = self.stack.unit(source)?;
        let tracker = self.main.tracker();
        // SAFETY: the caller's promise.
        unsafe { tracker.define(interface, unit)? };
        Ok(tracker)
    }

    /// Adds an archive of objects or bitcode, each member of which is loaded when first needed.
    ///
    /// # Safety
    ///
    /// See [`Jit`](Self#safety-of-adding-code).
    pub unsafe fn add_archive(&self, archive: Archive) -> Result<()> {
        let generator = ArchiveGenerator::new(archive, self.stack.clone())?;
        // SAFETY: the caller's promise.
        unsafe { self.main.add_generator(generator).map(drop) }
    }

    /// Loads a shared library. A bare file name is searched for as the system's loader would; for
    /// what `-l` means to a C compiler, see [`Input::library`](crate::Input::library).
    ///
    /// If it follows the protocol of `orc_runtime.h`, its init function runs now, and its destroy
    /// function once the JIT and all code that uses the library have gone, or else at exit.
    ///
    /// # Safety
    ///
    /// The library's constructors run now. See also [`Jit`](Self#safety-of-adding-code).
    pub unsafe fn add_library(&self, path: impl AsRef<Path>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.open_library(path.as_ref()).map(drop) }
    }

    /// # Safety
    ///
    /// As for [`add_library`](Self::add_library).
    pub(crate) unsafe fn open_library(&self, path: &Path) -> Result<Arc<dyn Library>> {
        // SAFETY: the caller's promise.
        unsafe {
            let library = self.executor.open_library(path);
            let library = library.map_err(|cause| Error::failed(self.libraries.name(), cause))?;
            self.libraries.add_generator(LibraryGenerator::new(Arc::clone(&library)))?;
            Ok(library)
        }
    }

    /// Finds a symbol of the code, functions and libraries that were added, and makes it ready.
    ///
    /// Every constructor that has not yet run does so first, whether or not the symbol needs its
    /// code, as when a program starts. A lookup in the [`dylib`](Self::dylib) itself runs only
    /// those that the symbol needs.
    pub fn lookup(&self, name: impl Into<Name>) -> Result<Symbol> {
        self.find(Lookup::new().required(name))
    }

    pub(crate) fn find(&self, mut lookup: Lookup) -> Result<Symbol> {
        if self.main.has_initializers() {
            lookup = lookup.with_members(Set::Initializers);
        }
        let found = self.added.lookup_all(lookup)?;
        Ok(found.into_iter().flatten().next().expect("a required symbol is found or is an error"))
    }

    /// [Looks up](Self::lookup) a function, for a handle that calls it.
    ///
    /// If the function comes from IR, asking for another type than it has is an error. So is asking
    /// for any function if the code runs in another process.
    ///
    /// # Safety
    ///
    /// The function must have the type `F`. If that is not an `unsafe fn`, it must be sound to
    /// call with any arguments, from any thread.
    pub unsafe fn function<F: FunctionPointer>(
        &self,
        name: impl Into<Name>,
    ) -> Result<Function<F>> {
        let name = name.into();
        self.require_this_process(&name)?;
        // SAFETY: the caller's promise.
        unsafe { Function::new(self.lookup(&name)?) }.map_err(|cause| Error::failed(name, cause))
    }
}

impl std::fmt::Debug for Jit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.session.fmt(f)
    }
}
