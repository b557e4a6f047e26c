//! Unwind tables, which are right at every instruction.

use gimli::write::{
    Address, CallFrameInstruction, CommonInformationEntry, EhFrame, EndianVec,
    FrameDescriptionEntry, FrameTable, RelocateWriter,
};
use gimli::{DW_EH_PE_pcrel, DW_EH_PE_sdata4, Encoding, Format, LittleEndian};
use object::write::{Object, Relocation, SectionId};
use object::{RelocationEncoding, RelocationFlags, RelocationKind, SectionKind};

use super::{Declined, Result};

/// One function's part of the code, and how its frame changes there.
pub(super) struct Frame {
    pub(super) start: u64,
    pub(super) length: u32,
    pub(super) changes: Vec<(u32, CallFrameInstruction)>,
}

/// How every function of an architecture finds its frame on entry.
pub(super) struct Entry {
    pub(super) return_address: gimli::Register,
    pub(super) state: [CallFrameInstruction; 2],
}

struct Table {
    bytes: EndianVec<LittleEndian>,
    relocations: Vec<gimli::write::Relocation>,
}

impl RelocateWriter for Table {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: gimli::write::Relocation) {
        self.relocations.push(relocation);
    }
}

pub(super) fn add(
    object: &mut Object<'_>,
    code: SectionId,
    entry: Entry,
    frames: Vec<Frame>,
) -> Result<()> {
    let encoding = Encoding { format: Format::Dwarf32, version: 1, address_size: 8 };
    let mut common = CommonInformationEntry::new(encoding, 1, -8, entry.return_address);
    common.fde_address_encoding = DW_EH_PE_pcrel | DW_EH_PE_sdata4;
    entry.state.into_iter().for_each(|instruction| common.add_instruction(instruction));
    let mut entries = FrameTable::default();
    let common = entries.add_cie(common);
    for Frame { start, length, changes } in frames {
        let start = Address::Symbol { symbol: 0, addend: start as i64 };
        let mut description = FrameDescriptionEntry::new(start, length);
        changes
            .into_iter()
            .for_each(|(offset, change)| description.add_instruction(offset, change));
        entries.add_fde(common, description);
    }
    let mut table = EhFrame(Table { bytes: EndianVec::new(LittleEndian), relocations: Vec::new() });
    entries.write_eh_frame(&mut table).map_err(|_| Declined("the unwind table"))?;

    let Table { bytes, relocations } = table.0;
    let section = object.add_section(Vec::new(), b".eh_frame".to_vec(), SectionKind::ReadOnlyData);
    object.set_section_data(section, bytes.into_vec(), 8);
    let symbol = object.section_symbol(code);
    let (kind, encoding) = (RelocationKind::Relative, RelocationEncoding::Generic);
    let flags = RelocationFlags::Generic { kind, encoding, size: 32 };
    relocations.into_iter().try_for_each(|gimli::write::Relocation { offset, addend, .. }| {
        Ok(object
            .add_relocation(section, Relocation { offset: offset as u64, symbol, addend, flags })?)
    })
}
