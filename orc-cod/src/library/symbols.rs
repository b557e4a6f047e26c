//! Which definition each name of a library stands for.

use std::collections::hash_map::Entry as Slot;

use foldhash::HashMap;
use orc_core::{Error, Flags, Name, Result};
use orc_layers::Module;
use orc_layers::extract::{GlobalId, Linkage, Strength};

use super::Member;
use crate::anatomy::is_defined;

/// A global of one of the modules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    pub(crate) module: usize,
    pub(crate) id: GlobalId,
}

/// What defines a name.
#[derive(Clone, Copy)]
pub(crate) struct Definer {
    pub(crate) module: usize,
    /// None if it is the module's assembly.
    pub(crate) id: Option<GlobalId>,
    pub(crate) strength: Strength,
}

impl Definer {
    pub(crate) fn place(self) -> Option<Place> {
        self.id.map(|id| Place { module: self.module, id })
    }
}

#[derive(Default)]
pub(crate) struct Symbols {
    definers: HashMap<Name, Definer>,
    /// What is in each named section.
    sections: HashMap<Name, Vec<Place>>,
}

impl Symbols {
    /// Enters the last of `members`, which was made from `original`.
    pub(super) fn add(&mut self, members: &[Member], original: &Module) -> Result<()> {
        let module = members.len() - 1;
        let outline = &members[module].source.outline;
        for id in outline.ids().filter(|&id| is_defined(&outline[id])) {
            let entry = &outline[id];
            if !entry.section.is_empty() {
                self.sections
                    .entry(Name::new(&entry.section))
                    .or_default()
                    .push(Place { module, id });
            }
            if matches!(entry.linkage, Linkage::Exact | Linkage::Replaceable) {
                let definer = Definer { module, id: Some(id), strength: entry.strength };
                self.define(members, &entry.symbol, definer)?;
            }
        }
        // Finding what assembly defines takes an assembler, which PTX has none of.
        if outline.assembly.is_empty() || outline.triple.starts_with("nvptx") {
            return Ok(());
        }
        for symbol in original.interface()?.symbols() {
            if self.get(&symbol.name).is_none_or(|known| known.module != module) {
                let is_weak = symbol.flags.intersects(Flags::WEAK | Flags::COMMON);
                let strength = if is_weak { Strength::Weak } else { Strength::Strong };
                self.define(members, &symbol.name, Definer { module, id: None, strength })?;
            }
        }
        Ok(())
    }

    fn define(&mut self, members: &[Member], name: &Name, new: Definer) -> Result<()> {
        match self.definers.entry(name.clone()) {
            Slot::Occupied(old) if old.get().strength.min(new.strength) == Strength::Strong => {
                let [first, second] =
                    [*old.get(), new].map(|it| members[it.module].source.name().clone());
                return Err(Error::Duplicate { name: name.clone(), first, second });
            }
            Slot::Occupied(old) if old.get().strength >= new.strength => {}
            slot => drop(slot.insert_entry(new)),
        }
        Ok(())
    }

    pub(crate) fn get(&self, name: &Name) -> Option<Definer> {
        self.definers.get(name).copied()
    }

    pub(crate) fn section(&self, name: &Name) -> &[Place] {
        self.sections.get(name).map_or(&[], Vec::as_slice)
    }
}
