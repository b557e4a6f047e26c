//! Several inputs that behave as one program from the system linker.
//!
//! Unlike code that is added piece by piece, a program is linked whole; the members of its archives
//! are chosen first, so that they can displace weak definitions; and its constructors run in link
//! order.

mod selection;

use std::ffi::CString;

use orc_core::{
    Absolute, Error, Flags, LibraryReference, Lookup, Name, Result, Scope, StartOrder, Tracker,
};

use crate::{FunctionError, Input, Jit};

/// LLVM would pass its blocks to the program's functions, and could not compile those without them.
#[cfg(feature = "llvm")]
#[derive(Debug, thiserror::Error)]
#[error("a program that replaces the allocator can be run only in eager mode")]
struct ReplacedAllocator;

#[cfg(feature = "llvm")]
fn is_allocator(name: &Name) -> bool {
    let name = name.as_bytes();
    matches!(name, b"malloc" | b"calloc" | b"realloc" | b"free")
        || [b"_Znw", b"_Zna", b"_Zdl", b"_Zda"].iter().any(|operator| name.starts_with(*operator))
}

/// A program that has been [linked](Jit::prepare_program), and has yet to start.
#[derive(Debug)]
#[must_use]
pub struct Program<'a> {
    jit: &'a Jit,
    entry: Name,
    /// What it exports to its shared libraries.
    definitions: Vec<(Name, Absolute)>,
}

impl Program<'_> {
    /// Runs the constructors and then the entry point, and returns what that does.
    ///
    /// # Safety
    ///
    /// As for [`Jit::run_program`].
    pub unsafe fn run(self, arguments: Vec<CString>) -> Result<i32> {
        let Self { jit, entry, definitions } = self;
        let blame = |cause| Error::failed(jit.libraries.name(), cause);
        jit.executor.set_arguments(arguments).map_err(blame)?;
        // SAFETY: the caller's promise.
        unsafe {
            jit.executor.start_libraries(&definitions).map_err(blame)?;
            jit.enter(entry)
        }
    }
}

impl Jit {
    /// Adds `inputs` as one program, whose entry point will be `entry`. If that fails, none of
    /// its code stays, though its shared libraries do.
    ///
    /// # Safety
    ///
    /// The constructors of shared libraries run now. See also [`Jit`](Self#safety-of-adding-code).
    pub unsafe fn add_program(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        entry: impl Into<Name>,
    ) -> Result<Tracker> {
        // SAFETY: the caller's promise.
        unsafe { self.add_needed(inputs, vec![entry.into()]) }
    }

    /// Gives the executing process over to the program that `inputs` make, and runs it. This is
    /// [`add_program`](Self::add_program) and [`run_main`](Self::run_main), and on Linux also what
    /// only the owner of a process may do: the program's definitions take the place of those in
    /// its shared libraries, the C and C++ libraries included, and the process takes its name.
    ///
    /// # Safety
    ///
    /// As for those two. The program must be sound as part of every library that it replaces
    /// something of, and the JIT must never be dropped. If the program replaces `malloc` or
    /// `operator new`, the process may do nothing else but run it and exit, and a mode that
    /// compiles while it runs is an error.
    pub unsafe fn run_program(
        &self,
        inputs: Vec<Input>,
        entry: impl Into<Name>,
        arguments: Vec<CString>,
    ) -> Result<i32> {
        // SAFETY: the caller's promise.
        unsafe { self.prepare_program(inputs, entry)?.run(arguments) }
    }

    /// The first half of [`run_program`](Self::run_program): all that comes before any constructor.
    ///
    /// # Safety
    ///
    /// As for the whole.
    pub unsafe fn prepare_program(
        &self,
        inputs: Vec<Input>,
        entry: impl Into<Name>,
    ) -> Result<Program<'_>> {
        let entry = entry.into();
        let blame = |cause| Error::failed(self.libraries.name(), cause);
        let libraries = inputs.iter().filter_map(|input| match input {
            Input::Library(path) => Some(path.clone()),
            _ => None,
        });
        // SAFETY: the caller's promise. No code runs before the libraries are started.
        unsafe {
            let references =
                self.executor.dedicate(&libraries.collect::<Vec<_>>()).map_err(blame)?;
            let undefined = references.iter().filter(|it| it.is_undefined).map(|it| &it.name);
            self.add_needed(inputs, [&entry].into_iter().chain(undefined).cloned().collect())?;
            let definitions = self.link_program(&entry, references)?;
            #[cfg(feature = "llvm")]
            if self.lazy_layer().is_some()
                && let Some((name, _)) = definitions.iter().find(|(name, _)| is_allocator(name))
            {
                return Err(Error::failed(name, ReplacedAllocator));
            }
            Ok(Program { jit: self, entry, definitions })
        }
    }

    /// Links the program without starting it. Returns what it exports of `references`.
    fn link_program(
        &self,
        entry: &Name,
        references: Vec<LibraryReference>,
    ) -> Result<Vec<(Name, Absolute)>> {
        // What comes first is part of linking: indirect functions are resolved then.
        let linked = Lookup::new().start_through(i32::MIN);
        self.find(linked.clone().required(entry))?;
        let lookup = references.iter().fold(linked, |lookup, it| lookup.weak(&it.name));
        let lookup = lookup.within([(self.main.clone(), Scope::Exported)]);
        let found = references.into_iter().zip(self.main.lookup_all(lookup)?);
        let definitions = found.filter_map(|(reference, symbol)| {
            let symbol = symbol?;
            Some((reference.name, Absolute { value: symbol.value()?, flags: symbol.flags() }))
        });
        Ok(definitions.collect())
    }

    /// Runs every constructor that has not run, in the order in which the code was added, and then
    /// `entry`. They all get `arguments` as their `argv`. Returns what `entry` does.
    ///
    /// # Safety
    ///
    /// `entry` must be a C `main` function that is sound to run.
    pub unsafe fn run_main(&self, entry: impl Into<Name>, arguments: Vec<CString>) -> Result<i32> {
        let entry = entry.into();
        self.executor.set_arguments(arguments).map_err(|cause| Error::failed(&entry, cause))?;
        // SAFETY: the caller's promise.
        unsafe { self.enter(entry) }
    }

    /// # Safety
    ///
    /// As for [`run_main`](Self::run_main).
    unsafe fn enter(&self, entry: Name) -> Result<i32> {
        let blame = |cause| Error::failed(&entry, cause);
        let main = self.find(Lookup::new().required(&entry).start_order(StartOrder::Definition))?;
        let address = main.address().filter(|_| main.flags().contains(Flags::CALLABLE));
        let address = address.ok_or_else(|| Error::failed(&entry, FunctionError::NotAFunction))?;
        // SAFETY: the caller's promise, and `main` keeps the code alive.
        unsafe { self.executor.run_main(address) }.map_err(blame)
    }
}
