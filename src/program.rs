//! Several inputs that behave as one program from the system linker.
//!
//! Unlike code that is added piece by piece, a program is linked whole; the members of its archives
//! are chosen first, so that they can displace weak definitions; and its constructors run in link
//! order.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::slice;
use std::sync::Arc;

use foldhash::HashSet;
use orc_core::{Error, Interface, Library, Lookup, Name, Result, Set, StartOrder, Tracker, Unit};
use orc_link::ArchiveGenerator;

use crate::stack::{Source, Stack};
use crate::{FunctionError, Input, Jit};

/// Where a unit stands in link order: which input it is, and which member of that.
type Position = (usize, usize);

/// An input that supplies what the others lack.
enum Provider {
    Archive(ArchiveGenerator),
    Library(Arc<dyn Library>),
}

/// The units of a program, as they are being chosen.
struct Selection<'a> {
    stack: &'a Stack,
    units: BTreeMap<Position, (Interface, Box<dyn Unit>)>,
    /// The names that have a definition, or have been searched for.
    settled: HashSet<Name>,
    wanted: Vec<Name>,
}

impl Selection<'_> {
    fn include(&mut self, position: Position, source: Source) -> Result<()> {
        self.wanted.extend(self.stack.imports(&source)?);
        let (interface, unit) = self.stack.unit(source)?;
        self.settled.extend(interface.symbols().iter().map(|symbol| symbol.name.clone()));
        self.units.insert(position, (interface, unit));
        Ok(())
    }

    /// Includes every member that is needed, from the first provider that has the name.
    fn pull_members(&mut self, providers: &[(usize, Provider)]) -> Result<()> {
        let mut next = 0;
        while let Some(name) = self.wanted.get(next).cloned() {
            next += 1;
            if self.settled.insert(name.clone())
                && let Some((position, generator)) = member_for(&name, providers)?
                && !self.units.contains_key(&position)
            {
                self.include(
                    position,
                    Source::of_member(generator.archive().member(position.1)?)?,
                )?;
            }
        }
        Ok(())
    }
}

/// The first member that defines `name`, unless a shared library before it does too.
fn member_for<'a>(
    name: &Name,
    providers: &'a [(usize, Provider)],
) -> Result<Option<(Position, &'a ArchiveGenerator)>> {
    let found = providers.iter().find_map(|(input, provider)| match provider {
        Provider::Archive(generator) => {
            Some(((*input, generator.member_defining(name)?), generator))
        }
        Provider::Library(_) => None,
    });
    let Some(((archive, _), _)) = found else { return Ok(None) };
    for (_, provider) in providers.iter().take_while(|(input, _)| *input < archive) {
        if let Provider::Library(library) = provider {
            let found = library.find(slice::from_ref(name));
            if found.map_err(|cause| Error::failed(library.name(), cause))?[0].is_some() {
                return Ok(None);
            }
        }
    }
    Ok(found)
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
        let (units, settled, wanted) = (BTreeMap::new(), HashSet::default(), vec![entry.into()]);
        let mut selection = Selection { stack: &self.stack, units, settled, wanted };
        let mut providers = Vec::new();
        for (number, input) in inputs.into_iter().enumerate() {
            match input {
                #[cfg(feature = "llvm")]
                Input::Module(module) => selection.include((number, 0), Source::Module(module))?,
                Input::Object(object) => selection.include((number, 0), Source::Object(object))?,
                Input::WholeArchive(archive) => {
                    for (index, member) in archive.members().enumerate() {
                        selection.include((number, index), Source::of_member(member?)?)?;
                    }
                }
                Input::Archive(archive) => {
                    let generator = ArchiveGenerator::new(archive, self.stack.clone());
                    providers.push((number, Provider::Archive(generator)));
                }
                Input::Library(path) => {
                    // SAFETY: the caller's promise.
                    providers
                        .push((number, Provider::Library(unsafe { self.open_library(&path) }?)));
                }
            }
        }
        selection.pull_members(&providers)?;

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
        for (_, provider) in providers {
            // The code generator may yet call functions that the IR does not name.
            if let Provider::Archive(generator) = provider {
                // SAFETY: the caller's promise.
                unsafe { self.main.add_generator(generator)? };
            }
        }
        Ok(tracker)
    }

    /// Runs every constructor that has not run, in the order in which the code was added, and then
    /// `entry`. They all get `arguments` as their `argv`. Returns what `entry` does.
    ///
    /// # Safety
    ///
    /// `entry` must be a C `main` function that is sound to run.
    pub unsafe fn run_main(&self, entry: impl Into<Name>, arguments: Vec<CString>) -> Result<i32> {
        let entry = entry.into();
        let blame = |cause| Error::failed(&entry, cause);
        self.executor.set_arguments(arguments).map_err(blame)?;
        let main = self.find(Lookup::new().required(&entry).start_order(StartOrder::Definition))?;
        let address = main.address().filter(|_| main.flags().contains(orc_core::Flags::CALLABLE));
        let address = address.ok_or_else(|| Error::failed(&entry, FunctionError::NotAFunction))?;
        // SAFETY: the caller's promise, and `main` keeps the code alive.
        unsafe { self.executor.run_main(address) }.map_err(blame)
    }
}
