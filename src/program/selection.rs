//! Choosing a program's units, and their order, as the system linker would.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::slice;
use std::sync::Arc;

use foldhash::HashSet;
use orc_core::{
    Declaration, Error, Flags, Interface, Library, Name, Object, Result, Set, Tracker, Unit,
};
use orc_link::{ArchiveGenerator, MemberLoader};

use crate::stack::Source;
use crate::{Input, Jit};

impl Jit {
    /// Adds the inputs, with those members of archives that they or `roots` need.
    ///
    /// # Safety
    ///
    /// As for [`add_program`](Self::add_program).
    pub(super) unsafe fn add_needed(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        roots: Vec<Name>,
    ) -> Result<Tracker> {
        let mut selection = Selection {
            jit: self,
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
            unsafe { selection.add(number, input) }?;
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
}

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
    jit: &'a Jit,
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
    /// # Safety
    ///
    /// The constructors of a shared library run now.
    unsafe fn add(&mut self, number: usize, input: Input) -> Result<()> {
        let position = Position { input: number, ..Position::default() };
        match input {
            #[cfg(feature = "llvm")]
            Input::Module(module) => self.include(position, Source::Module(module))?,
            Input::Object(object) => self.include(position, Source::Object(object))?,
            Input::WholeArchive(archive) => {
                for (member, object) in archive.members().enumerate() {
                    let source = Source::of_member(object?)?;
                    self.include(Position { member, ..position }, source)?;
                }
            }
            Input::Archive(archive) => {
                let generator = ArchiveGenerator::new(archive, self.jit.stack.clone())?;
                self.archives.insert(number, generator);
            }
            Input::Universal { file, whole } => {
                let slice = Input::slice(&file, whole, self.jit.executor.architecture())?;
                // SAFETY: the caller's promise.
                unsafe { self.add(number, slice) }?;
            }
            Input::Library(path) => {
                // SAFETY: the caller's promise.
                self.libraries.push((number, unsafe { self.jit.open_library(&path) }?));
            }
        }
        Ok(())
    }

    fn include(&mut self, position: Position, source: Source) -> Result<()> {
        let (interface, unit, imports) = self.jit.stack.unit_with_imports(source)?;
        self.references.extend(imports.required_names().map(|name| (position, name.clone())));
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
        let (interface, _) = self.jit.stack.load(member.clone())?;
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
