//! One pass over the relocations, to learn what the object needs before anything is allocated.

use orc_core::Name;

use super::Link;
use super::placement::REACH;
use crate::LinkError;
use crate::error::{Problem, Result, Site};
use crate::input::{Binding, Input, Relocation, Section, SectionKind, SymbolKind, Usage, indices};
use crate::relocation::{Base, Entry, Operand, Relaxation};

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
        let stub_size = arch.stub_size();
        // A hook can send any of the object's own symbols far away after this.
        let symbols_stay = self.settings.hooks.is_empty();
        for (index, section) in sections.iter().enumerate().filter(|(_, s)| s.is_loaded()) {
            let size = section.staged_range().len() as u64;
            for relocation in &relocations[indices(&section.relocations)] {
                let Relocation { row, offset, addend, .. } = *relocation;
                if u64::from(offset) + u64::from(row.field.bytes) > size {
                    let relocation = *relocation;
                    let section = &self.input.sections[index];
                    return Err(self.input.blame(section, &relocation, Problem::OutsideSection));
                }
                let symbol = &mut symbols[relocation.symbol as usize];
                let is_own = symbols_stay
                    && matches!(symbol.binding, Binding::InSection { .. })
                    && symbol.kind != SymbolKind::Indirect;
                let is_short = row.operand == Operand::Symbol && row.field.is_short();
                let usage = match row.base {
                    Base::Place | Base::Page if is_short => {
                        if row.field.detour.is_some() {
                            Usage::BetterNear
                        } else {
                            Usage::Near
                        }
                    }
                    _ => Usage::Anywhere,
                };
                symbol.usage = symbol.usage.max(usage);
                survey.position_dependent |= row.is_position_dependent();
                if let Relaxation::Together(_) = row.relaxation {
                    // A trial, on a copy of the instruction.
                    let code = section.contents.bytes(object)[offset as usize..].first_chunk::<4>();
                    let relaxes = |mut code: [u8; 4]| arch.relax_got_load(&mut code, 0, addend);
                    symbol.needs_got |= !code.copied().is_some_and(relaxes);
                }
                let entry = match row.operand {
                    Operand::Entry(entry) => entry,
                    Operand::Symbol if row.field.detour.is_some() => {
                        // The object's own data may be too far for the shortest fields.
                        let may_miss = !is_own || row.field.max < REACH.cast_signed();
                        let detour = row.field.detour.filter(|_| may_miss);
                        survey.linkage_size += detour.map_or(0, |detour| detour.size);
                        continue;
                    }
                    Operand::Callee if !is_own => Entry::Stub,
                    Operand::Symbol if is_short && !is_own => Entry::Stub,
                    Operand::BlockOffset => {
                        survey.local_dynamic = Some(relocation.symbol);
                        continue;
                    }
                    _ => continue,
                };
                if entry == Entry::BlockIndex {
                    survey.local_dynamic = Some(relocation.symbol);
                }
                if row.inner_addend(addend) != 0 {
                    survey.linkage_size += entry.size(stub_size);
                } else if symbol.entries & entry.bit() == 0 {
                    symbol.entries |= entry.bit();
                    survey.linkage_size += entry.size(stub_size);
                }
            }
            if section.kind == SectionKind::Unwind {
                survey.functions += section.relocations.len();
            }
        }
        Ok(())
    }
}

impl Entry {
    fn bit(self) -> u8 {
        1 << self as u8
    }

    fn size(self, stub_size: u64) -> u64 {
        match self {
            Self::Stub => stub_size,
            Self::Address | Self::ThreadPointerOffset => 8,
            Self::ThreadLocalIndex | Self::BlockIndex | Self::Descriptor => 16,
        }
    }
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
