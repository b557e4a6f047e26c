//! Mach-O's relocations.
//!
//! An entry has no addend: that is in the field itself, or in an entry that comes before. It may
//! name a section in place of a symbol, and the field then holds what would be right if everything
//! stayed at its address in the file. A difference of two symbols takes a pair of entries.

use object::read::macho::Section as _;
use object::{LittleEndian as LE, macho};

use super::subsections::Location;
use super::thread_local::Descriptors;
use super::{Reader, SectionHeader};
use crate::LinkError;
use crate::error::Result;
use crate::input::{Input, Relocation};
use crate::relocation::{Base, Field, Operand, Row};

static SUBTRAHEND: Row = Row::new("SUBTRACTOR", Operand::Subtrahend, Base::Zero, Field::signed(4));
static DIFFERENCE: Row = Row::new("SUBTRACTOR", Operand::Symbol, Base::Subtrahend, Field::WORD);
static SHORT_DIFFERENCE: Row =
    Row::new("SUBTRACTOR", Operand::Symbol, Base::Subtrahend, Field::signed(4));

/// How one entry is applied.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub(super) row: &'static Row,
    pub(super) addend: Addend,
    /// Whether the row applies to the descriptor of the symbol, which is thread-local.
    pub(super) thread_local: bool,
}

/// What the field holds before it is relocated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Addend {
    /// The addend.
    InField,
    /// The same, counted from the end of the field, which so many bytes of the instruction follow.
    Displacement { trailing: i64 },
    /// Nothing that matters.
    Elsewhere,
}

impl Rule {
    pub(super) const fn new(row: &'static Row, addend: Addend) -> Self {
        Self { row, addend, thread_local: false }
    }

    pub(super) const fn thread_local(self) -> Self {
        Self { thread_local: true, ..self }
    }
}

/// One entry, or one pair of them. Its offset counts from the start of the file's section.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub(super) relocation: Relocation,
    pub(super) subtrahend: Option<u32>,
    pub(super) thread_local: bool,
}

impl Reference {
    /// What it points at in this object, even if that is a definition which comes to be replaced.
    pub(super) fn location(&self, input: &Input) -> Option<Location> {
        let Relocation { symbol, addend, .. } = self.relocation;
        Some(Location::of(&input.symbols[symbol as usize])?.plus(addend))
    }
}

/// The references of one section, by offset.
pub(super) struct References(pub(super) Vec<Reference>);

impl References {
    pub(super) fn at(&self, offset: usize) -> Option<&Reference> {
        let index = self.0.binary_search_by_key(&offset, |it| it.relocation.offset as usize);
        index.ok().map(|index| &self.0[index])
    }
}

impl Reader<'_> {
    /// Gives every loaded section its relocations.
    pub(super) fn read_relocations(&self, input: &mut Input) -> Result<()> {
        let mut descriptors = Descriptors::default();
        for (number, header) in self.file.numbered() {
            if !input.sections[number as usize].is_loaded() {
                continue;
            }
            for mut reference in self.references(input, number, header)?.0 {
                let offset = reference.relocation.offset.into();
                let place = self.subsections.find(Location { section: number, offset });
                reference.relocation.offset = place.offset as u32;
                if reference.thread_local {
                    let variable = &mut reference.relocation.symbol;
                    *variable = descriptors.symbol_for(input, *variable);
                }
                reference.append_to(input, place.section);
            }
        }
        descriptors.finish(input);
        Ok(())
    }

    pub(super) fn references(
        &self,
        input: &Input,
        number: u32,
        header: &SectionHeader,
    ) -> Result<References> {
        let machine = self.file.machine;
        let contents = self.file.contents(header)?;
        let entries = header.relocations(LE, self.file.bytes)?;
        let mut references = Vec::with_capacity(entries.len());
        let mut entries = entries.iter().map(|entry| entry.info(LE));
        while let Some(first) = entries.next() {
            let is_pair =
                first.r_type == machine.subtractor || Some(first.r_type) == machine.addend;
            let entry = if is_pair { entries.next() } else { Some(first) };
            let entry = (entry.filter(|entry| entry.r_address == first.r_address))
                .ok_or_else(|| LinkError::malformed("half of a pair of relocations is missing"))?;
            let field = read_field(contents, &entry)?;
            let rule = (machine.rule)(&entry, field as u32).ok_or_else(|| {
                let section = input.name(&input.sections[number as usize].name);
                LinkError::UnknownRelocation { number: entry.r_type.0.into(), section }
            })?;
            references.push(if first.r_type == machine.subtractor {
                self.difference(&first, &entry, rule, field)?
            } else {
                let addend = match rule.addend {
                    // It has 24 bits, where the symbol's number would be.
                    Addend::Elsewhere if is_pair => ((first.r_symbolnum << 8) as i32 >> 8).into(),
                    _ if is_pair => return Err(mismatch()),
                    Addend::Elsewhere => 0,
                    Addend::InField | Addend::Displacement { .. } => field,
                };
                self.single(header, &entry, rule, addend)?
            });
        }
        // Assemblers write them backwards.
        references.reverse();
        references.sort_by_key(|reference| reference.relocation.offset);
        Ok(References(references))
    }

    fn single(
        &self,
        header: &SectionHeader,
        entry: &macho::RelocationInfo,
        rule: Rule,
        addend: i64,
    ) -> Result<Reference> {
        let (field_size, trailing) = match rule.addend {
            Addend::Displacement { trailing } => (4, Some(trailing)),
            _ => (0, None),
        };
        let (symbol, addend) = if entry.r_extern {
            (self.symbol(entry)?, addend)
        } else if rule.addend == Addend::Elsewhere || matches!(rule.row.operand, Operand::Entry(_))
        {
            return Err(LinkError::malformed("a relocation that needs a symbol has none"));
        } else {
            let end_of_field = header.addr(LE).wrapping_add(u64::from(entry.r_address) + 4);
            let from = trailing.map_or(0, |trailing| end_of_field.wrapping_add_signed(trailing));
            let target = self.locate(entry.r_symbolnum, from.wrapping_add_signed(addend))?;
            let addend = target.offset.wrapping_sub(trailing.unwrap_or(0));
            (self.subsections.anchor(target.section), addend)
        };
        let (offset, addend) = (entry.r_address, addend.wrapping_sub(field_size));
        let relocation = Relocation { row: rule.row, offset, symbol, addend };
        Ok(Reference { relocation, subtrahend: None, thread_local: rule.thread_local })
    }

    fn difference(
        &self,
        subtractor: &macho::RelocationInfo,
        entry: &macho::RelocationInfo,
        rule: Rule,
        field: i64,
    ) -> Result<Reference> {
        if rule.addend != Addend::InField || subtractor.r_length != entry.r_length {
            return Err(mismatch());
        }
        // A section stands in only for what comes before its first symbol, and so its first piece.
        let term = |entry: &macho::RelocationInfo| -> Result<_> {
            if entry.r_extern {
                return Ok((self.symbol(entry)?, 0));
            }
            let address = self.file.header(entry.r_symbolnum)?.addr(LE).cast_signed();
            Ok((self.subsections.anchor(entry.r_symbolnum), address))
        };
        let ((symbol, added), (subtrahend, subtracted)) = (term(entry)?, term(subtractor)?);
        let row = if entry.r_length == 3 { &DIFFERENCE } else { &SHORT_DIFFERENCE };
        let addend = field.wrapping_sub(added).wrapping_add(subtracted);
        let relocation = Relocation { row, offset: entry.r_address, symbol, addend };
        Ok(Reference { relocation, subtrahend: Some(subtrahend), thread_local: false })
    }

    fn symbol(&self, entry: &macho::RelocationInfo) -> Result<u32> {
        if entry.r_symbolnum as usize >= self.file.symbols.len() {
            return Err(LinkError::malformed("a relocation refers to a symbol that is not there"));
        }
        Ok(entry.r_symbolnum)
    }

    /// Where an address in the file's section of that number has gone.
    pub(super) fn locate(&self, section: u32, address: u64) -> Result<Location> {
        let offset = address.wrapping_sub(self.file.header(section)?.addr(LE)).cast_signed();
        Ok(self.subsections.find(Location { section, offset }))
    }
}

impl Reference {
    pub(super) fn append_to(self, input: &mut Input, section: u32) {
        if let Some(symbol) = self.subtrahend {
            let subtrahend = Relocation { row: &SUBTRAHEND, symbol, addend: 0, ..self.relocation };
            input.add_relocation(section, subtrahend);
        }
        input.add_relocation(section, self.relocation);
    }
}

fn read_field(contents: &[u8], entry: &macho::RelocationInfo) -> Result<i64> {
    let rest = contents.get(entry.r_address as usize..).unwrap_or_default();
    let field = match entry.r_length {
        3 => rest.first_chunk().map(|bytes| i64::from_le_bytes(*bytes)),
        _ => rest.first_chunk().map(|bytes| i32::from_le_bytes(*bytes).into()),
    };
    field.ok_or_else(|| LinkError::malformed("a relocation lies outside its section"))
}

fn mismatch() -> LinkError {
    LinkError::malformed("the halves of a pair of relocations do not go together")
}

impl From<Relocation> for Reference {
    fn from(relocation: Relocation) -> Self {
        Self { relocation, subtrahend: None, thread_local: false }
    }
}
