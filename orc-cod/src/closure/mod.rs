//! Entry points, with all that they need, as one new module.

mod initializers;
mod plan;

pub(crate) use initializers::Initializers;
use orc_core::{Error, Name, Result};
use orc_layers::Module;
use orc_layers::extract::Draft;
pub(crate) use plan::{Exposed, Plan};

use crate::library::{IrLibrary, IrLibraryError, ORIGIN};

/// What becomes of the mutable globals that a closure reaches. Constants are always copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Variables {
    /// They are only declared, and bind to those of code that is loaded already.
    ///
    /// So no variable can become two. One that is local to its module has no symbol to bind to,
    /// and is an [`IrLibraryError::LocalVariable`].
    #[default]
    Shared,
    /// The closure gets its own, with the constructors and destructors that can reach them. A
    /// closure of `main` gets all constructors and destructors.
    Copied,
    /// The same, and a specialisation leaves them their symbols too, so that other code, or the
    /// host of a GPU, can read and write the copies.
    Exported,
}

impl IrLibrary {
    /// Copies `entries`, and all that they can reach in any of the modules, into a new module.
    ///
    /// The result is verified and in a context of its own, and everything in it keeps its linkage.
    /// The same library and entries give the same bytes. The time depends on the size of the
    /// result alone.
    ///
    /// # Errors
    ///
    /// [`Error::Missing`] if no module exports an entry, an [`IrLibraryError`], or those of modules
    /// that are damaged, invalid or at odds with each other.
    pub fn closure(
        &self,
        entries: impl IntoIterator<Item: Into<Name>>,
        variables: Variables,
    ) -> Result<Module> {
        let entries: Vec<Name> = entries.into_iter().map(Into::into).collect();
        let plan = self.plan(&entries, variables)?;
        let mut draft = Draft::new(format!("closure of {}", entries[0]).into())?;
        plan.carry_out(&mut draft, &|_| None)?;
        let mut module = draft.into_module();
        module.verify()?;
        Ok(module)
    }

    /// The mutable globals that the closure of `entries` reaches and that are local to their
    /// modules. These cannot be [shared](Variables::Shared), and no linker notices a second copy.
    ///
    /// # Errors
    ///
    /// Those of [`closure`](Self::closure).
    pub fn local_variables(
        &self,
        entries: impl IntoIterator<Item: Into<Name>>,
    ) -> Result<Vec<Name>> {
        let entries: Vec<Name> = entries.into_iter().map(Into::into).collect();
        let mut plan = self.plan(&entries, Variables::Copied)?;
        plan.walk()?;
        let local = plan.copied_variables.iter().filter(|&&place| self.is_private(place));
        Ok(local.map(|&place| self.entry(place).symbol.clone()).collect())
    }

    fn plan(&self, entries: &[Name], variables: Variables) -> Result<Plan<'_>> {
        if entries.is_empty() {
            return Err(Error::failed(ORIGIN, IrLibraryError::NothingWanted));
        }
        let missing = entries.iter().filter(|name| self.definer(name).is_none());
        let names: std::sync::Arc<[_]> = missing.cloned().collect();
        if !names.is_empty() {
            return Err(Error::Missing { names, needed_by: None });
        }
        let mut plan = Plan::new(self, variables, &[]);
        for entry in entries {
            plan.need(entry);
            plan.enter_at(entry)?;
        }
        Ok(plan)
    }
}
