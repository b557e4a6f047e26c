//! Relocatable ELF files, 64-bit and little-endian.

mod aarch64;
pub(super) mod debug;
mod sections;
pub(super) mod shared;
mod symbols;
mod x86_64;

use object::read::elf::{Crel, FileHeader, SectionHeader, SectionTable};
use object::{LittleEndian as LE, elf};
use orc_core::{Architecture, Object};

use super::{Reading, Strings};
use crate::LinkError;
use crate::arch::{self, Arch};
use crate::error::Result;
use crate::input::{Input, Relocation};
use crate::relocation::{Entry, Operand, Row};

type Header = elf::FileHeader64<LE>;

/// What ELF leaves to each processor's supplement.
struct Machine {
    number: elf::Machine,
    arch: &'static dyn Arch,
    /// The row for a relocation type.
    row: fn(elf::RelocationType) -> Type,
    unwind_section: Option<elf::SectionType>,
    large_common: Option<elf::SymbolSection>,
    /// Whether local symbols mark where instructions and data alternate in a section.
    has_mapping_symbols: bool,
}

enum Type {
    Row(&'static Row),
    /// A marker that changes no bytes.
    Hint,
    Unknown,
}

// The operands, by the short names that the tables use.
const S: Operand = Operand::Symbol;
const L: Operand = Operand::Callee;
const ENTRY: Operand = Operand::Entry(Entry::Address);
const TLS_INDEX: Operand = Operand::Entry(Entry::ThreadLocalIndex);
const TLS_BLOCK: Operand = Operand::Entry(Entry::BlockIndex);
const TLS_DESCRIPTOR: Operand = Operand::Entry(Entry::Descriptor);
const TP_ENTRY: Operand = Operand::Entry(Entry::ThreadPointerOffset);
const TP_OFFSET: Operand = Operand::ThreadPointerOffset;
const DTP_OFFSET: Operand = Operand::BlockOffset;

/// Defines a machine's `row`. After the hints, each line reads: type => operand - base, field.
macro_rules! table {
    (
        hints: $($hint:ident),*;
        $($name:ident => $operand:ident - $base:ident, $field:expr
            $(, $option:ident $(($argument:expr))?)*;)*
    ) => {
        pub(super) fn row(number: elf::RelocationType) -> Type {
            match number {
                $(elf::$name => Type::Row(&const {
                    Row::new(stringify!($name), $operand, $base, $field)$(.$option($($argument)?))*
                }),)*
                $(elf::$hint)|* => Type::Hint,
                _ => Type::Unknown,
            }
        }
    };
}
use table;

static MACHINES: [Machine; 2] = [
    Machine {
        number: elf::EM_X86_64,
        arch: &arch::x86_64::X86_64,
        row: x86_64::row,
        unwind_section: Some(elf::SHT_X86_64_UNWIND),
        large_common: Some(x86_64::SHN_X86_64_LCOMMON),
        has_mapping_symbols: false,
    },
    Machine {
        number: elf::EM_AARCH64,
        arch: &arch::aarch64::AArch64,
        row: aarch64::row,
        unwind_section: None,
        large_common: None,
        has_mapping_symbols: true,
    },
];

struct File<'a> {
    bytes: &'a [u8],
    machine: &'static Machine,
    table: SectionTable<'a, Header>,
}

pub(super) fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(&elf::ELFMAG)
}

pub(super) fn is_shared_library(bytes: &[u8]) -> bool {
    Header::parse(bytes).is_ok_and(|header| header.e_type(LE) == elf::ET_DYN)
}

pub(super) fn architecture_of(bytes: &[u8]) -> Option<Architecture> {
    let number = Header::parse(bytes).ok()?.e_machine(LE);
    Some(MACHINES.iter().find(|machine| machine.number == number)?.arch.architecture())
}

pub(super) fn read(object: Object, architecture: Architecture) -> Result<Reading> {
    let bytes = object.bytes().clone();
    let machine = machine_of(&bytes, architecture)?;
    let header = Header::parse(&*bytes)?;
    if header.e_type(LE) != elf::ET_REL {
        return Err(LinkError::Unsupported("linking an executable or a shared library".into()));
    }
    let file = File { bytes: &bytes, machine, table: header.sections(LE, &*bytes)? };
    if file.table.is_empty() {
        return Err(LinkError::malformed("there are no sections"));
    }
    let sections = file.sections(header.section_strings_index(LE, &*bytes)?)?;
    let (symbols, relocations) = (Vec::new(), Vec::new());
    let mut input =
        Input { object, arch: machine.arch, sections, symbols, relocations, linker_options: None };
    let symbol_count = file.read_symbols(&mut input)?;
    let position_dependent = file.read_relocations(&mut input, symbol_count)?;
    Ok(Reading { input, position_dependent })
}

fn machine_of(bytes: &[u8], expected: Architecture) -> Result<&'static Machine> {
    // The identification, the type and the machine lie at the same offsets in every kind of ELF.
    let Some(&[_, _, _, _, class, order, .., low, high]) = bytes.first_chunk::<20>() else {
        return Err(LinkError::malformed("the ELF header is cut short"));
    };
    let (wide, little) = (class == elf::ELFCLASS64.0, order == elf::ELFDATA2LSB.0);
    let number = elf::Machine(u16::from_le_bytes(if little { [low, high] } else { [high, low] }));
    let known = MACHINES.iter().find(|machine| machine.number == number && wide && little);
    known.filter(|machine| machine.arch.architecture() == expected).ok_or_else(|| {
        let name = match number {
            elf::EM_386 => "i386".into(),
            elf::EM_AARCH64 => "AArch64".into(),
            elf::EM_ARM => "Arm".into(),
            elf::EM_PPC64 => "PowerPC".into(),
            elf::EM_RISCV => "RISC-V".into(),
            elf::EM_S390 => "IBM Z".into(),
            elf::EM_X86_64 => "x86-64".into(),
            elf::Machine(other) => format!("ELF machine {other}"),
        };
        let bits = if wide { "" } else { "32-bit " };
        let order = if little { "" } else { "big-endian " };
        LinkError::WrongArchitecture { found: format!("{bits}{order}{name}"), expected }
    })
}

impl File<'_> {
    fn strings(&self, index: object::SectionIndex) -> Result<Strings> {
        let section = self.table.section(index)?;
        Strings::new(self.bytes, section.sh_offset(LE), section.data(LE, self.bytes)?.len() as u64)
    }

    /// Reads the relocations of loaded sections, and says whether any is position dependent.
    fn read_relocations(&self, input: &mut Input, symbols: usize) -> Result<bool> {
        let mut position_dependent = false;
        let is_loaded = |index: usize| input.sections.get(index).is_some_and(|s| s.is_loaded());
        let tables = self.table.iter().filter(|header| header.sh_type(LE) == elf::SHT_RELA);
        let bytes = tables.filter(|h| is_loaded(h.info_link(LE).0)).map(|h| h.sh_size(LE) as usize);
        input.relocations.reserve_exact(bytes.sum::<usize>() / size_of::<elf::Rela64<LE>>());
        for header in self.table.iter() {
            let kind = header.sh_type(LE);
            if !matches!(kind, elf::SHT_RELA | elf::SHT_CREL | elf::SHT_REL) {
                continue;
            }
            let index = header.info_link(LE).0;
            let Some(section) = input.sections.get(index) else {
                return Err(LinkError::malformed(
                    "relocations apply to a section that is not there",
                ));
            };
            if !section.is_loaded() {
                continue;
            }
            if !section.relocations.is_empty() {
                return Err(LinkError::malformed("a section has two tables of relocations"));
            }
            let start = input.relocations.len() as u32;
            let mut sink = Sink { machine: self.machine, input, index, symbols };
            if let Some((table, _)) = header.rela(LE, self.bytes)? {
                let entries = table.iter().map(|rela| Ok(Crel::from_rela(rela, LE, false)));
                position_dependent |= sink.take(entries)?;
            } else if let Some((table, _)) = header.crel(LE, self.bytes)?.filter(|t| t.0.is_rela())
            {
                position_dependent |= sink.take(table)?;
            } else {
                return Err(LinkError::Unsupported(
                    "a table of relocations with no addends".into(),
                ));
            }
            input.sections[index].relocations = start..input.relocations.len() as u32;
        }
        Ok(position_dependent)
    }
}

/// Takes in the relocations of one section.
struct Sink<'a> {
    machine: &'static Machine,
    input: &'a mut Input,
    index: usize,
    symbols: usize,
}

impl Sink<'_> {
    fn take(&mut self, entries: impl Iterator<Item = object::Result<Crel>>) -> Result<bool> {
        let mut position_dependent = false;
        for entry in entries {
            let Crel { r_offset, r_sym: symbol, r_type, r_addend: addend } = entry?;
            let row = match (self.machine.row)(r_type) {
                Type::Row(row) => row,
                Type::Hint => continue,
                Type::Unknown => {
                    let section = self.input.name(&self.input.sections[self.index].name);
                    return Err(LinkError::UnknownRelocation { number: r_type.0, section });
                }
            };
            position_dependent |= row.demand.position_dependent;
            if symbol as usize >= self.symbols {
                return Err(LinkError::malformed(
                    "a relocation refers to a symbol that is not there",
                ));
            }
            let offset = u32::try_from(r_offset)
                .map_err(|_| LinkError::malformed("a relocation lies outside the section"))?;
            self.input.relocations.push(Relocation { row, offset, symbol, addend });
        }
        Ok(position_dependent)
    }
}
