//! Several inputs that behave as one program from the system linker.
//!
//! Unlike code that is added piece by piece, a program is linked whole; the members of its archives
//! are chosen first, so that they can displace weak definitions; and its constructors run in link
//! order.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::mem::take;
use std::slice;
use std::sync::Arc;

use foldhash::HashSet;
use orc_core::{
    Absolute, Declaration, Error, Flags, Interface, Library, LibraryReference, Lookup, Name,
    Object, Result, Scope, Set, StartOrder, Tracker, Unit,
};
use orc_link::{ArchiveGenerator, MemberLoader};

use crate::stack::{Source, Stack};
use crate::{FunctionError, Input, Jit};

/// Where a unit stands in link order.
///
/// The system linker goes through the inputs once, and through each archive until that adds nothing
/// more. Where it would then give up, we go round again.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    round: usize,
    input: usize,
    pass: usize,
    member: usize,
}

impl Position {
    /// When the linker, going on from here, next comes to a member of an archive.
    fn next_visit(self, input: usize, member: usize) -> Self {
        if input == self.input {
            Self { pass: self.pass + usize::from(member <= self.member), member, ..self }
        } else {
            Self { round: self.round + usize::from(input < self.input), input, pass: 0, member }
        }
    }
}

/// The units of a program, as they are being chosen. Inputs are known by their numbers.
struct Selection<'a> {
    stack: &'a Stack,
    archives: BTreeMap<usize, ArchiveGenerator>,
    libraries: Vec<(usize, Arc<dyn Library>)>,
    units: BTreeMap<Position, (Interface, Box<dyn Unit>)>,
    defined: HashSet<Name>,
    /// Names with a common definition, which a member may replace with a variable of its own.
    tentative: HashSet<Name>,
    /// References for which no member has been sought yet.
    references: Vec<(Position, Name)>,
}

impl Selection<'_> {
    fn include(&mut self, position: Position, source: Source) -> Result<()> {
        let imports = self.stack.imports(&source)?;
        self.references.extend(imports.into_iter().map(|name| (position, name)));
        let (interface, unit) = self.stack.unit(source)?;
        for Declaration { name, flags, .. } in interface.symbols() {
            if !flags.contains(Flags::COMMON) {
                self.defined.insert(name.clone());
            } else if self.tentative.insert(name.clone()) {
                self.references.push((position, name.clone()));
            }
        }
        self.units.insert(position, (interface, unit));
        Ok(())
    }

    /// Includes every member that is needed.
    fn pull_members(&mut self) -> Result<()> {
        let (mut candidates, mut pulled) = (BTreeSet::new(), HashSet::default());
        loop {
            for (from, name) in take(&mut self.references) {
                candidates.extend(self.member_for(&name, from)?.map(|position| (position, name)));
            }
            let Some((position, name)) = candidates.pop_first() else { return Ok(()) };
            if self.defined.contains(&name) || pulled.contains(&(position.input, position.member)) {
                continue;
            }
            let member = self.archives[&position.input].archive().member(position.member)?;
            if !self.tentative.contains(&name)
                || position.round == 0 && self.initialises(&member, &name)?
            {
                pulled.insert((position.input, position.member));
                self.include(position, Source::of_member(member)?)?;
            }
        }
    }

    /// Whether `member` has a strong definition of `name` as a variable.
    fn initialises(&self, member: &Object, name: &Name) -> Result<bool> {
        let (interface, _) = self.stack.load(member.clone())?;
        let lesser = Flags::COMMON | Flags::WEAK | Flags::CALLABLE;
        Ok(interface.symbols().iter().any(|s| s.name == *name && !s.flags.intersects(lesser)))
    }

    /// The next member that defines `name`, unless a shared library has done so by then.
    fn member_for(&self, name: &Name, from: Position) -> Result<Option<Position>> {
        let visits = self.archives.iter().filter_map(|(&input, archive)| {
            Some(from.next_visit(input, archive.member_defining(name)?))
        });
        let Some(next) = visits.min() else { return Ok(None) };
        let earlier =
            self.libraries.iter().filter(|(input, _)| next.round > 0 || *input < next.input);
        for (_, library) in earlier {
            let found = library.find(slice::from_ref(name));
            if found.map_err(|cause| Error::failed(library.name(), cause))?[0].is_some() {
                return Ok(None);
            }
        }
        Ok(Some(next))
    }
}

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
            if self.stack.lazy.is_some()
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

    /// Adds the inputs, with those members of archives that they or `roots` need.
    ///
    /// # Safety
    ///
    /// As for [`add_program`](Self::add_program).
    unsafe fn add_needed(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        roots: Vec<Name>,
    ) -> Result<Tracker> {
        let mut selection = Selection {
            stack: &self.stack,
            archives: BTreeMap::new(),
            libraries: Vec::new(),
            units: BTreeMap::new(),
            defined: HashSet::default(),
            tentative: HashSet::default(),
            references: roots.into_iter().map(|name| (Position::default(), name)).collect(),
        };
        // The reference to the entry point comes before all inputs, as the start file's does.
        for (number, input) in (1..).zip(inputs) {
            // SAFETY: the caller's promise.
            unsafe { self.select(&mut selection, number, input) }?;
        }
        selection.pull_members()?;

        let tracker = self.main.tracker();
        for (mut interface, unit) in selection.units.into_values() {
            // So that it is linked at the start even if nothing refers to it.
            interface.join(Set::Initializers);
            // SAFETY: the caller's promise.
            if let Err(error) = unsafe { tracker.define(interface, unit) } {
                tracker.remove();
                return Err(error);
            }
        }
        // The code generator may yet call functions that the IR does not name. These come after
        // the shared libraries, so that they load no member that has been passed over for one.
        for generator in selection.archives.into_values() {
            // SAFETY: the caller's promise.
            unsafe { self.libraries.add_generator(generator)? };
        }
        Ok(tracker)
    }

    /// # Safety
    ///
    /// The constructors of a shared library run now.
    unsafe fn select(
        &self,
        selection: &mut Selection<'_>,
        number: usize,
        input: Input,
    ) -> Result<()> {
        let position = Position { input: number, ..Position::default() };
        match input {
            #[cfg(feature = "llvm")]
            Input::Module(module) => selection.include(position, Source::Module(module))?,
            Input::Object(object) => selection.include(position, Source::Object(object))?,
            Input::WholeArchive(archive) => {
                for (member, object) in archive.members().enumerate() {
                    let source = Source::of_member(object?)?;
                    selection.include(Position { member, ..position }, source)?;
                }
            }
            Input::Archive(archive) => {
                let generator = ArchiveGenerator::new(archive, self.stack.clone())?;
                selection.archives.insert(number, generator);
            }
            Input::Universal { file, whole } => {
                let slice = Input::slice(&file, whole, self.executor.architecture())?;
                // SAFETY: the caller's promise.
                unsafe { self.select(selection, number, slice) }?;
            }
            Input::Library(path) => {
                // SAFETY: the caller's promise.
                selection.libraries.push((number, unsafe { self.open_library(&path) }?));
            }
        }
        Ok(())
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
