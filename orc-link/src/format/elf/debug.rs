//! ELF files for those who read their debug information.
//!
//! A relocatable file has every section at address zero, and its DWARF refers to code and data
//! through relocations that the link leaves alone.

use gimli::{DW_OP_GNU_push_tls_address, DW_OP_form_tls_address, DwOp};
use object::read::elf::{ElfFile64, FileHeader, SectionHeader, Sym};
use object::{
    CompressionFormat, LittleEndian as LE, Object as _, ObjectSection, ObjectSymbol,
    RelocationKind, RelocationTarget, elf, pod,
};
use orc_core::{Address, Bytes};

use super::Header;
use crate::error::Result;
use crate::input::{Input, Section, SectionKind, SymbolKind};
use crate::{LinkError, limits};

/// What a debugger should take the section's address to be.
fn address_of(section: &Section) -> Option<Address> {
    let has_one = !matches!(section.kind, SectionKind::ThreadLocal | SectionKind::Unloaded);
    has_one.then_some(section.address)
}

/// A copy of the file that says where its sections and variables have gone. A debugger applies the
/// relocations itself.
pub(in crate::format) fn image(input: &Input) -> Result<Vec<u8>> {
    let bytes = &**input.object.bytes();
    let header = Header::parse(bytes)?;
    let table = header.sections(LE, bytes)?;
    let symbols = table.symbols(LE, bytes, elf::SHT_SYMTAB)?;
    let mut image = bytes.to_vec();

    let headers = records::<elf::SectionHeader64<LE>>(&mut image, header.e_shoff(LE), table.len())?;
    for (header, section) in headers.iter_mut().zip(&input.sections) {
        let address = address_of(section);
        header.sh_addr.set(LE, address.unwrap_or_default().get());
        if address.is_none() {
            // Or there would be code at address zero, for breakpoints to be set in.
            let flags = header.sh_flags(LE).0 & !(elf::SHF_ALLOC.0 | elf::SHF_EXECINSTR.0);
            header.sh_flags.set(LE, elf::SectionFlags(flags));
        }
    }
    if input.sections.iter().any(|section| section.kind == SectionKind::ThreadLocal) {
        hide_thread_locals(bytes, &mut image)?;
    }
    if symbols.is_empty() {
        return Ok(image);
    }
    let offset = table.section(symbols.section())?.sh_offset(LE);
    let entries = records::<elf::Sym64<LE>>(&mut image, offset, symbols.len())?;
    for (entry, symbol) in entries.iter_mut().zip(&input.symbols) {
        // A common symbol is in no section of the file, and a weak one may have lost to another.
        let is_adrift = symbol.kind == SymbolKind::Variable
            && !entry.is_undefined(LE)
            && symbol.section.is_some_and(|index| {
                let section = &input.sections[index as usize];
                let own = address_of(section).map(|start| (start + entry.st_value(LE)).into());
                index as usize >= table.len() || own != symbol.binding.value()
            });
        if is_adrift && let Some(address) = symbol.binding.value().and_then(|it| it.address()) {
            entry.st_shndx.set(LE, elf::SHN_ABS);
            entry.st_value.set(LE, address.get());
        }
    }
    Ok(image)
}

/// A debugger knows nothing of our thread-local blocks, and would show whatever lies at the same
/// offset in the executable's. An operation that it does not know makes it give an error instead.
fn hide_thread_locals(bytes: &[u8], image: &mut [u8]) -> Result<()> {
    const UNKNOWN_OPERATION: u8 = 0xff;
    let file = ElfFile64::<LE>::parse(bytes)?;
    for section in file.sections().filter(|it| it.name_bytes() == Ok(b".debug_info")) {
        let range = section.compressed_file_range()?;
        if range.format != CompressionFormat::None {
            continue;
        }
        let contents = records::<u8>(image, range.offset, range.compressed_size as usize)?;
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
            // The relocation fills in an eight-byte constant, which the operation follows.
            let operation = contents.get_mut((offset as usize).saturating_add(8));
            if let Some(operation) = operation
                && [DW_OP_form_tls_address, DW_OP_GNU_push_tls_address].contains(&DwOp(*operation))
                && file.symbol_by_index(symbol)?.kind() == object::SymbolKind::Tls
            {
                *operation = UNKNOWN_OPERATION;
            }
        }
    }
    Ok(())
}

fn records<T: pod::Pod>(image: &mut [u8], offset: u64, count: usize) -> Result<&mut [T]> {
    let rest = image.get_mut(offset as usize..).unwrap_or_default();
    let records = pod::slice_from_bytes_mut(rest, count).map(|(records, _)| records);
    records.map_err(|()| LinkError::malformed("a table lies outside the file"))
}

/// The DWARF of a linked object, which can be read after the link is over.
pub(crate) struct DebugInfo {
    file: Bytes,
    addresses: Box<[Address]>,
}

/// Whether `name` is `wanted`, or GNU's older name for it when it is compressed.
fn is_named(name: &[u8], wanted: &str) -> bool {
    name == wanted.as_bytes() || name.strip_prefix(b".z") == Some(&wanted.as_bytes()[1..])
}

impl DebugInfo {
    /// That of an object that has its addresses, if it is ELF and has a table of lines.
    pub(crate) fn of(input: &Input) -> Option<Self> {
        let mut unloaded = input.sections.iter().filter(|section| !section.is_loaded());
        let has_lines = unloaded.any(|section| is_named(input.text(&section.name), ".debug_line"));
        (has_lines && super::is_elf(input.object.bytes())).then(|| Self {
            file: input.object.bytes().clone(),
            addresses: input.sections.iter().map(|it| address_of(it).unwrap_or_default()).collect(),
        })
    }

    /// The section that DWARF calls `name`, decompressed and relocated. It is empty if absent.
    pub(crate) fn section(&self, name: &str) -> Result<Vec<u8>> {
        let file = ElfFile64::<LE>::parse(&*self.file)?;
        // Those in groups hold types and macros.
        let section = file.sections().find(|section| {
            section.name_bytes().is_ok_and(|found| is_named(found, name))
                && !section.elf_section_header().sh_flags(LE).contains(elf::SHF_GROUP)
        });
        let Some(section) = section else { return Ok(Vec::new()) };
        let data = section.compressed_data()?;
        limits::check("the size of a debug section", data.uncompressed_size, limits::DEBUG_SIZE)?;
        let mut bytes = data.decompress()?.into_owned();
        for (offset, relocation) in section.relocations() {
            // The others give the offsets of thread-local variables.
            let (RelocationKind::Absolute, RelocationTarget::Symbol(symbol)) =
                (relocation.kind(), relocation.target())
            else {
                continue;
            };
            let symbol = file.symbol_by_index(symbol)?;
            let base = symbol.section_index().and_then(|index| self.addresses.get(index.0));
            let address = base.copied().unwrap_or_default() + symbol.address();
            let value = address.get().wrapping_add_signed(relocation.addend()).to_le_bytes();
            let width = usize::from(relocation.size() / 8).min(value.len());
            let field = bytes.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..width));
            field
                .ok_or_else(|| LinkError::malformed("a relocation lies outside its section"))?
                .copy_from_slice(&value[..width]);
        }
        Ok(bytes)
    }
}
