//! A module that is put together from others.

use foldhash::HashSet;
use orc_core::{Name, Result};

use super::{EditError, GlobalId, Reader, WHOLE, cpus};
use crate::Module;
use crate::llvm::{Ir, Mover, OwnedModule};

/// A module under construction, in a context that nothing else uses and that goes with it.
///
/// The same steps give the same bytes, in any process. Globals are known by their names in the IR.
/// Every method fails with an [`EditError`] or an [`Error`](crate::Error), under the draft's name.
pub struct Draft {
    name: Name,
    pub(super) module: OwnedModule,
}

/// Adds modules to a [`Draft`], each in time proportional to its own size.
pub struct Joiner<'a>(Mover<'a>);

impl Joiner<'_> {
    /// Verifies `module` and links all of it in, but for the declarations that it does not use.
    ///
    /// A local symbol whose name is taken gets another, and a weaker definition gives way.
    ///
    /// # Errors
    ///
    /// If the module is invalid or for another target, or its symbols or flags clash. The draft
    /// is then as it was.
    pub fn add(&self, module: Module) -> Result<()> {
        let name = module.name().clone();
        let module = module.into_ready()?;
        let _span = tracing::info_span!("extract", module = %name).entered();
        let added = self.0.add(module).map_err(|error| error.blame(&name))?;
        added.map_err(|cause| orc_core::Error::failed(name, cause))
    }
}

impl Draft {
    /// An empty module that errors call `name`.
    pub fn new(name: Name) -> Result<Self> {
        let module = OwnedModule::empty().map_err(|error| error.blame(&name))?;
        Ok(Self { name, module })
    }

    /// What errors call it.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Begins to add modules, which takes a look at all that the draft has so far.
    pub fn joiner(&mut self) -> Result<Joiner<'_>> {
        Mover::new(&mut self.module).map(Joiner).map_err(|error| error.blame(&self.name))
    }

    pub(super) fn edit<R>(&self, work: impl FnOnce(Ir<'_>) -> Result<R, EditError>) -> Result<R> {
        let done = self.module.enter(|ir| Ok(work(ir))).map_err(|error| error.blame(&self.name))?;
        done.map_err(|cause| orc_core::Error::failed(&self.name, cause))
    }

    /// Declares one of the functions of `reader`, unless the draft has it.
    pub fn declare(&mut self, reader: &Reader, function: GlobalId) -> Result<()> {
        let declared = self.edit(|ir| match reader.source.declare_in_ir(function, ir) {
            Ok(declared) => declared.map(|_| Ok(())),
            Err(error) => Ok(Err(error)),
        });
        declared?.map_err(|error| error.blame(&reader.name))
    }

    /// Whether it defines a global called `name`.
    pub fn defines(&self, name: &Name) -> Result<bool> {
        self.edit(|ir| Ok(ir.find(name.as_bytes()).is_some_and(|global| global.is_emitted())))
    }

    /// Whether it has the body of a function called `name`.
    pub fn has_function(&self, name: &Name) -> Result<bool> {
        self.edit(|ir| Ok(ir.find_function(name).is_some_and(|function| function.has_body())))
    }

    /// The globals that it defines for other modules to see.
    pub fn definitions(&self) -> Result<Vec<Name>> {
        self.edit(|ir| {
            let found = ir.globals().filter(|it| it.is_emitted() && !it.is_local());
            Ok(found.map(|global| Name::new(global.name())).collect())
        })
    }

    /// The globals that it uses and does not define.
    pub fn needs(&self) -> Result<Vec<Name>> {
        self.edit(|ir| {
            let found = ir.globals().filter(|it| !it.is_emitted() && it.is_used());
            Ok(found.map(|global| Name::new(global.name())).collect())
        })
    }

    /// Renames definitions, each from the first of a pair to the second. One that is exported takes
    /// the place of a declaration, and the name of a local symbol.
    pub fn rename(&mut self, names: &[(Name, Name)]) -> Result<()> {
        let taken = self.module.rename(names).map_err(|error| error.blame(&self.name))?;
        let clash = |name| orc_core::Error::failed(&self.name, EditError::NameTaken { name });
        taken.map(clash).map_or(Ok(()), Err)
    }

    /// Turns the [templates](super::Form::Template) among `functions` into declarations.
    pub fn drop_templates(&mut self, functions: &[Name]) -> Result<()> {
        self.module.drop_templates(functions).map_err(|error| error.blame(&self.name))
    }

    /// Exports the definitions of `kept`, leaves those of `spared` as they are, makes all others
    /// local, and drops what is then unused.
    pub fn internalize(&mut self, kept: &[Name], spared: &[Name]) -> Result<()> {
        self.edit(|ir| {
            let [kept, spared] =
                [kept, spared].map(|it| it.iter().map(Name::as_bytes).collect::<HashSet<_>>());
            for global in ir.globals().filter(|it| it.is_emitted() && !it.is_reserved()) {
                if !spared.contains(global.name()) {
                    global.set_exported(kept.contains(global.name()));
                }
            }
            Ok(())
        })?;
        self.module.drop_unreachable().map_err(|error| error.blame(&self.name))
    }

    /// Lets precompiled and generated functions be inlined into each other.
    ///
    /// If none asks for more than the baseline CPU, all are left to the compiler's target.
    /// Otherwise those that name no CPU get that of the first of `leaders` that names one.
    pub fn unify_cpus(&mut self, leaders: &[Name]) -> Result<()> {
        self.edit(|ir| {
            cpus::unify(ir, leaders.iter().filter_map(|name| ir.find_function(name)));
            Ok(())
        })
    }

    /// Marks the IR as [not to be cut up](super::Outline::is_whole) when it is compiled.
    pub fn keep_whole(&mut self) -> Result<()> {
        self.edit(|ir| {
            ir.mark(WHOLE);
            Ok(())
        })
    }

    /// How many instructions it has.
    pub fn count_instructions(&self) -> Result<usize> {
        self.edit(|ir| Ok(ir.count_instructions()))
    }

    /// The IR as text.
    pub fn to_text(&self) -> Result<String> {
        self.edit(|ir| Ok(ir.to_text()))
    }

    /// The module, which has yet to be verified.
    pub fn into_module(self) -> Module {
        Module::from_owned(self.name, self.module)
    }
}

impl std::fmt::Debug for Draft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Draft").field(&self.name).finish()
    }
}

impl std::fmt::Debug for Joiner<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Joiner").finish_non_exhaustive()
    }
}
