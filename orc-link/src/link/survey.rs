//! One pass over the relocations, to learn what the object needs before anything is allocated.

use orc_core::Name;

use super::Link;
use super::placement::REACH;
use crate::LinkError;
use crate::arch::Arch;
use crate::error::{Problem, Result, Site};
use crate::input::{Binding, Input, Relocation, Section, SectionKind, Symbol, SymbolKind, indices};
use crate::relocation::{Entry, Operand, Relaxation};

#[derive(Default)]
pub(super) struct Survey {
    /// The most that stubs and GOT entries can come to. What proves unneeded is given back.
    pub(super) linkage_size: u64,
    pub(super) position_dependent: bool,
    /// No fewer than there are functions with unwind information.
    pub(super) functions: usize,
    /// A variable whose block is the one that local-dynamic accesses count from.
    pub(super) local_dynamic: Option<u32>,
}

impl Link {
    pub(super) fn survey(&mut self) -> Result<()> {
        let Input { object, arch, sections, symbols, relocations, .. } = &mut self.input;
        let survey = &mut self.survey;
        // A hook can send any of the object's own symbols far away after this.
        let symbols_stay = self.settings.hooks.is_empty();
        let is_own = |symbol: &Symbol| {
            symbols_stay
                && matches!(symbol.binding, Binding::InSection { .. })
                && symbol.kind != SymbolKind::Indirect
        };
        for (index, section) in sections.iter().enumerate().filter(|(_, s)| s.is_loaded()) {
            let size = section.staged_range().len() as u64;
            for &relocation in &relocations[indices(&section.relocations)] {
                let Relocation { row, offset, addend, .. } = relocation;
                if u64::from(offset) + u64::from(row.field.bytes) > size {
                    let section = &self.input.sections[index];
                    return Err(self.input.blame(section, &relocation, Problem::OutsideSection));
                }
                let symbol = &mut symbols[relocation.symbol as usize];
                symbol.usage = symbol.usage.max(row.demand.usage);
                symbol.entries |= row.demand.entry;
                survey.position_dependent |= row.demand.position_dependent;
                if !row.demand.is_special {
                    continue;
                }
                if row.operand.is_local_dynamic() {
                    survey.local_dynamic = Some(relocation.symbol);
                }
                if let Relaxation::Together(_) = row.relaxation {
                    // A trial, on a copy of the instruction.
                    let code = section.contents.bytes(object)[offset as usize..].first_chunk::<4>();
                    let relaxes = |mut code: [u8; 4]| arch.relax_got_load(&mut code, 0, addend);
                    symbol.needs_got |= !code.copied().is_some_and(relaxes);
                }
                if let Some(detour) = row.field.detour.filter(|_| row.operand == Operand::Symbol) {
                    // The object's own data may be too far for the shortest fields.
                    let may_miss = !is_own(symbol) || row.field.max < REACH.cast_signed();
                    survey.linkage_size += if may_miss { detour.size } else { 0 };
                } else if row.inner_addend(addend) != 0 {
                    survey.linkage_size += size_of_entries(row.demand.entry, is_own(symbol), *arch);
                }
            }
            if section.kind == SectionKind::Unwind {
                survey.functions += section.relocations.len();
            }
        }
        let needy = symbols.iter().filter(|symbol| symbol.entries != 0);
        let sizes = needy.map(|symbol| size_of_entries(symbol.entries, is_own(symbol), *arch));
        survey.linkage_size += sizes.sum::<u64>();
        Ok(())
    }
}

/// The room that the entries in `bits` take for one symbol.
fn size_of_entries(bits: u8, is_own: bool, arch: &dyn Arch) -> u64 {
    let size = |entry| match entry {
        Entry::Stub if is_own => 0,
        Entry::Stub => arch.stub_size(),
        Entry::Address | Entry::ThreadPointerOffset => 8,
        Entry::ThreadLocalIndex | Entry::BlockIndex | Entry::Descriptor => 16,
    };
    Entry::ALL.into_iter().filter(|entry| bits & entry.bit() != 0).map(size).sum()
}

impl Input {
    #[cold]
    pub(super) fn blame(
        &self,
        section: &Section,
        relocation: &Relocation,
        problem: Problem,
    ) -> LinkError {
        let symbol = &self.symbols[relocation.symbol as usize];
        let name = match (self.text(&symbol.name), symbol.section) {
            ([], Some(section)) => self.text(&self.sections[section as usize].name),
            (name, _) => name,
        };
        let site = Box::new(Site {
            relocation: relocation.row.name,
            symbol: Name::new(name),
            section: self.name(&section.name),
            offset: relocation.offset.into(),
        });
        LinkError::Relocation { site, problem }
    }
}
