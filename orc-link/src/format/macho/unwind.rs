//! One list of DWARF records for all of an object's functions.
//!
//! A function has a record in `__eh_frame`, an entry in `__compact_unwind`, or both. The record is
//! kept, being the more exact, and one is written for each function that has only an entry.

use foldhash::HashSet;
use gimli::write::{EndianVec, RelocateWriter, RelocationTarget};
use gimli::{BaseAddresses, CieOrFde, DwEhPe, EhFrame, LittleEndian, UnwindSection};
use object::LittleEndian as LE;
use object::read::macho::Section as _;
use orc_core::Name;

use super::relocations::{Reference, References};
use super::sections::EH_FRAME;
use super::subsections::Location;
use super::{Reader, SectionHeader};
use crate::LinkError;
use crate::error::Result;
use crate::input::{Contents, Input, Relocation, Section, SectionKind, Text};
use crate::relocation::{Base, Field, Operand, Row};

const NAME: &str = "a pointer in an unwind record";
static ABSOLUTE: Row = Row::new(NAME, Operand::Symbol, Base::Zero, Field::WORD);
static RELATIVE: Row = Row::new(NAME, Operand::Symbol, Base::Place, Field::WORD);
static SHORT_RELATIVE: Row = Row::new(NAME, Operand::Symbol, Base::Place, Field::signed(4));

/// A function's record starts with its length and a pointer to the common record.
const RECORD_HEADER: usize = 8;

/// The section as it is being made.
struct Records {
    bytes: EndianVec<LittleEndian>,
    references: Vec<Reference>,
}

impl RelocateWriter for Records {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, pointer: gimli::write::Relocation) {
        // Only `.debug_frame` refers to sections.
        let RelocationTarget::Symbol(symbol) = pointer.target else { return };
        let is_absolute = pointer.eh_pe == Some(gimli::DW_EH_PE_absptr);
        let row = if is_absolute { &ABSOLUTE } else { &SHORT_RELATIVE };
        let (offset, symbol, addend) = (pointer.offset as u32, symbol as u32, pointer.addend);
        self.references.push(Relocation { row, offset, symbol, addend }.into());
    }
}

/// The file's `__eh_frame`.
struct Original<'a> {
    number: u32,
    header: &'a SectionHeader,
    references: References,
}

impl Reader<'_> {
    pub(super) fn read_unwind(&self, input: &mut Input) -> Result<()> {
        let mut records = Records { bytes: EndianVec::new(LittleEndian), references: Vec::new() };
        let mut described = HashSet::default();
        if let Some((number, header)) = self.file.named(EH_FRAME) {
            let references = self.references(input, number, header)?;
            let original = Original { number, header, references };
            described = self.copy_records(input, &original, &mut records)?;
        }
        let mut records = gimli::write::EhFrame(records);
        let table = self.compact_frames(input, |function| described.contains(&function))?;
        table.write_eh_frame(&mut records)?;

        let Records { bytes, references } = records.0;
        let bytes = bytes.into_vec();
        if !bytes.is_empty() {
            let (name, size) = (Text::Made(Name::new("__TEXT,__eh_frame")), bytes.len() as u64);
            let contents = Contents::Made(bytes.into());
            let section =
                input.add_section(Section::new(name, SectionKind::Unwind, contents, size, 8));
            references.into_iter().for_each(|reference| reference.append_to(input, section));
        }
        Ok(())
    }

    /// Copies the file's records, and says which functions they describe.
    ///
    /// Their pointers get new relocations. On x86-64 they have none, and on arm64 they name the
    /// function's symbol, which may come to stand for another object's copy.
    fn copy_records(
        &self,
        input: &Input,
        original: &Original<'_>,
        records: &mut Records,
    ) -> Result<HashSet<Location>> {
        use gimli::write::Writer;

        let contents = self.file.contents(original.header)?;
        let mut frames = EhFrame::new(contents, LittleEndian);
        frames.set_address_size(8);
        let bases = BaseAddresses::default().set_eh_frame(original.header.addr(LE));
        let mut described = HashSet::default();
        let mut others = original.references.0.iter().peekable();
        let mut entries = frames.entries(&bases);
        while let Some(entry) = entries.next()? {
            let (start, length) = match &entry {
                CieOrFde::Cie(cie) => (cie.offset(), cie.entry_len()),
                CieOrFde::Fde(fde) => (fde.offset(), fde.entry_len()),
            };
            let end = start + 4 + length;
            if start != records.len() || contents[start..].starts_with(&[0xff; 4]) {
                return Err(LinkError::Unsupported("unwind records in the 64-bit format".into()));
            }
            records.write(&contents[start..end])?;
            let own =
                std::iter::from_fn(|| others.next_if(|it| (it.relocation.offset as usize) < end));
            let CieOrFde::Fde(fde) = entry else {
                // The personality routine.
                records.references.extend(own);
                continue;
            };
            own.for_each(drop);
            let fde = fde.parse(EhFrame::cie_from_offset)?;
            let mut repoint = |offset: usize, encoding, address| -> Result<_> {
                let (row, target) =
                    (row_for(encoding)?, self.target(input, original, offset, address)?);
                // A pointer to something that is discarded must read as null.
                records.write_at(offset, &[0; 8][..row.field.bytes.into()])?;
                let (symbol, addend) = (self.subsections.anchor(target.section), target.offset);
                let relocation = Relocation { row, offset: offset as u32, symbol, addend };
                records.references.push(relocation.into());
                Ok((target, usize::from(row.field.bytes)))
            };
            let (cie, field) = (fde.cie(), start + RECORD_HEADER);
            let (function, size) =
                repoint(field, cie.fde_address_encoding(), fde.initial_address())?;
            described.insert(function);
            if let Some(lsda) = fde.lsda() {
                // The function's length and that of the augmentation come between.
                repoint(field + 2 * size + 1, cie.lsda_encoding(), lsda.pointer())?;
            }
        }
        Ok(described)
    }

    /// What the pointer at `offset` refers to. Unless it is relocated, that is `address`.
    fn target(
        &self,
        input: &Input,
        original: &Original<'_>,
        offset: usize,
        address: u64,
    ) -> Result<Location> {
        let target = match original.references.at(offset) {
            // The pair is the target less a label in this section, and stands for the target less
            // the field.
            Some(pair) => (pair.subtrahend)
                .and_then(|label| Location::of(&input.symbols[label as usize]))
                .filter(|label| label.section == original.number)
                .zip(pair.location(input))
                .map(|(label, target)| target.plus((offset as i64).wrapping_sub(label.offset))),
            None => (self.file.numbered())
                .find(|(_, it)| address.wrapping_sub(it.addr(LE)) < it.size(LE))
                .map(|(number, _)| self.locate(number, address))
                .transpose()?,
        };
        target.ok_or_else(|| LinkError::malformed("an unwind record points outside the object"))
    }
}

fn row_for(encoding: Option<DwEhPe>) -> Result<&'static Row> {
    let relative = encoding.filter(|it| it.application() == gimli::DW_EH_PE_pcrel);
    match relative.map(DwEhPe::format) {
        Some(gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_sdata8) => Ok(&RELATIVE),
        Some(gimli::DW_EH_PE_sdata4) => Ok(&SHORT_RELATIVE),
        _ => Err(LinkError::Unsupported("an unwind record whose pointers are not relative".into())),
    }
}
