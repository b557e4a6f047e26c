//! A specialisation that is complete.

use orc_core::{Address, Bytes, Name, Result};
use orc_layers::{Level, Module};

use super::{Profile, Specialization};
use crate::closure::Plan;
use crate::library::IrLibraryError;

/// One verified module that exports the registered functions, ready to be optimised as a whole.
/// Nothing can be added to it:
///
/// ```compile_fail
/// # fn late(mut unit: orc_cod::Specialization) -> orc_core::Result<()> {
/// let finalized = unit.finalize()?;
/// unit.register("another")?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Finalized {
    pub(super) module: Module,
    pub(super) key: Key,
    pub(super) profile: Profile,
}

/// Two specialisations with the same key can share their code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    bitcode: Bytes,
    level: Option<Level>,
    pub(super) functions: Vec<Name>,
    pub(super) pointers: Vec<(Name, Address)>,
}

impl Specialization {
    /// Adds all that the registered functions need of the library, makes everything else local, and
    /// drops what is then unused.
    ///
    /// If no function asks for more than the baseline CPU, all are left to the JIT's.
    ///
    /// # Errors
    ///
    /// [`IrLibraryError::NothingWanted`], or those of a [closure](crate::IrLibrary::closure).
    pub fn finalize(mut self) -> Result<Finalized> {
        if self.wanted.is_empty() {
            return Err(self.refuse(IrLibraryError::NothingWanted));
        }
        self.preparing(Self::complete)?;
        let start = std::time::Instant::now();
        let Self { draft, wanted, pointers, mut profile, .. } = self;
        let mut module = draft.into_module();
        let bitcode = module.to_bitcode()?;
        profile.bitcode_bytes = bitcode.len();
        profile.prepare += start.elapsed();
        let mut functions: Vec<_> = wanted.into_iter().map(|(_, name)| name).collect();
        functions.sort();
        Ok(Finalized { module, key: Key { bitcode, level: None, functions, pointers }, profile })
    }

    fn complete(&mut self) -> Result<()> {
        self.profile.generated_instructions = self.draft.count_instructions()?;
        let (mut kept, names): (Vec<_>, Vec<_>) = self.wanted.iter().cloned().unzip();
        let exposed = self.loading(|this| {
            let provided = this.draft.definitions()?;
            let mut plan = Plan::new(&this.imports.library, this.variables, &provided);
            kept.iter().for_each(|function| plan.need(function));
            names.iter().try_for_each(|name| plan.enter_at(name))?;
            this.imports.complete(&mut this.draft, plan)
        })?;
        if !self.pure.is_empty() {
            self.draft.merge_calls(None, &self.pure)?;
        }
        kept.extend(exposed.in_assembly);
        self.draft.internalize(&kept, &exposed.variables)?;
        self.draft.rename(&self.wanted)?;
        self.draft.rename(&self.imports.demotions())?;
        self.draft.unify_cpus(&names)?;
        self.draft.keep_whole()?;
        self.profile.module_instructions = self.draft.count_instructions()?;
        Ok(())
    }
}

impl Finalized {
    /// Has it compiled at `level`, and not at the JIT's.
    #[must_use]
    pub fn with_level(self, level: Level) -> Self {
        let key = Key { level: Some(level), ..self.key };
        Self { module: self.module.with_level(level), key, ..self }
    }

    /// The whole module as text, before it is optimised.
    pub fn to_text(&mut self) -> Result<String> {
        self.module.to_text()
    }

    /// The same as bitcode. The same steps give the same bytes in every process, whatever the
    /// addresses of its [pointers](Self::pointers).
    pub fn bitcode(&self) -> &Bytes {
        &self.key.bitcode
    }

    /// The symbols that stand for fixed pointers, and the addresses that they must be bound to.
    pub fn pointers(&self) -> &[(Name, Address)] {
        &self.key.pointers
    }

    /// What it has cost so far.
    pub fn profile(&self) -> Profile {
        self.profile
    }

    /// The module, for a compiler of your own, such as one for a GPU.
    pub fn into_module(self) -> Module {
        self.module
    }
}
