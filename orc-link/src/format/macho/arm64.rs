//! Darwin's relocations and compact unwind encodings for arm64.

use gimli::{AArch64 as Dwarf, Register};
use object::macho;

use super::Machine;
use super::compact::{Frame, bits, invalid, mode};
use super::relocations::{Addend, Rule};
use crate::arch::aarch64::{AArch64, ADD_LOW, ADRP, BRANCH_26, access_size, page_offset};
use crate::error::Result;
use crate::relocation::Base::{Page, Place, Zero};
use crate::relocation::{Entry, Field, Operand, Row};

pub(super) static MACHINE: Machine = Machine {
    cpu: macho::CPU_TYPE_ARM64,
    arch: &AArch64,
    rule,
    subtractor: macho::ARM64_RELOC_SUBTRACTOR,
    addend: Some(macho::ARM64_RELOC_ADDEND),
    frame,
    own_builtins: &[],
    return_address: Dwarf::X30,
};

const S: Operand = Operand::Symbol;
const L: Operand = Operand::Callee;
const ENTRY: Operand = Operand::Entry(Entry::Address);

const fn got_page(name: &'static str) -> Row {
    Row::new(name, ENTRY, Page, ADRP).addend_inside().relaxable_together(&ADRP)
}

const fn got_offset(name: &'static str) -> Row {
    Row::new(name, ENTRY, Zero, page_offset(8)).addend_inside().relaxable_together(&ADD_LOW)
}

const fn offset(size: u8) -> Row {
    Row::new("ARM64_RELOC_PAGEOFF12", S, Zero, page_offset(size))
}

static POINTER: Row = Row::new("ARM64_RELOC_UNSIGNED", S, Zero, Field::WORD);
static SHORT_POINTER: Row = Row::new(POINTER.name, S, Zero, Field::unsigned(4));
static TO_GOT: Row = Row::new("ARM64_RELOC_POINTER_TO_GOT", ENTRY, Zero, Field::WORD);
static DISTANCE_TO_GOT: Row = Row::new(TO_GOT.name, ENTRY, Place, Field::signed(4));
static BRANCH: Row = Row::new("ARM64_RELOC_BRANCH26", L, Place, BRANCH_26).addend_inside();
static PAGE: Row = Row::new("ARM64_RELOC_PAGE21", S, Page, ADRP);
/// One type serves for every size of access, which only the instruction tells.
static OFFSETS: [Row; 5] = [offset(1), offset(2), offset(4), offset(8), offset(16)];
static GOT_PAGE: Row = got_page("ARM64_RELOC_GOT_LOAD_PAGE21");
static GOT_OFFSET: Row = got_offset("ARM64_RELOC_GOT_LOAD_PAGEOFF12");
static DESCRIPTOR_PAGE: Row = got_page("ARM64_RELOC_TLVP_LOAD_PAGE21");
static DESCRIPTOR_OFFSET: Row = got_offset("ARM64_RELOC_TLVP_LOAD_PAGEOFF12");

fn rule(entry: &macho::RelocationInfo, instruction: u32) -> Option<Rule> {
    let plain = |row| Rule::new(row, Addend::Elsewhere);
    Some(match (entry.r_pcrel, 1 << entry.r_length, entry.r_type) {
        (false, 8, macho::ARM64_RELOC_UNSIGNED) => Rule::new(&POINTER, Addend::InField),
        (false, 4, macho::ARM64_RELOC_UNSIGNED) => Rule::new(&SHORT_POINTER, Addend::InField),
        (false, 8, macho::ARM64_RELOC_POINTER_TO_GOT) => plain(&TO_GOT),
        (true, 4, macho::ARM64_RELOC_POINTER_TO_GOT) => plain(&DISTANCE_TO_GOT),
        (true, 4, macho::ARM64_RELOC_BRANCH26) => plain(&BRANCH),
        (true, 4, macho::ARM64_RELOC_PAGE21) => plain(&PAGE),
        (false, 4, macho::ARM64_RELOC_PAGEOFF12) => {
            plain(&OFFSETS[access_size(instruction).ilog2() as usize])
        }
        (true, 4, macho::ARM64_RELOC_GOT_LOAD_PAGE21) => plain(&GOT_PAGE),
        (false, 4, macho::ARM64_RELOC_GOT_LOAD_PAGEOFF12) => plain(&GOT_OFFSET),
        (true, 4, macho::ARM64_RELOC_TLVP_LOAD_PAGE21) => plain(&DESCRIPTOR_PAGE).thread_local(),
        (false, 4, macho::ARM64_RELOC_TLVP_LOAD_PAGEOFF12) => {
            plain(&DESCRIPTOR_OFFSET).thread_local()
        }
        _ => return None,
    })
}

// The modes of a compact encoding.
const FRAMELESS: i32 = 2;
const DWARF: i32 = 3;
const FRAME: i32 = 4;

/// The bit that says that a pair of registers is saved, and the first of the two.
const PAIRS: [(u32, Register); 9] = [
    (0, Dwarf::X19),
    (1, Dwarf::X21),
    (2, Dwarf::X23),
    (3, Dwarf::X25),
    (4, Dwarf::X27),
    (8, Dwarf::V8),
    (9, Dwarf::V10),
    (10, Dwarf::V12),
    (11, Dwarf::V14),
];

/// The saved registers lie side by side at the top of the frame, in descending order of address.
fn frame(encoding: u32, _: &[u8]) -> Result<Option<Frame>> {
    let (base, record): (_, &[_]) = match mode(encoding) {
        0 | DWARF => return Ok(None),
        FRAME => ((Dwarf::X29, 16), &[Dwarf::X30, Dwarf::X29]),
        FRAMELESS => ((Dwarf::SP, 16 * bits(encoding, 12, 12)), &[]),
        _ => return Err(invalid(encoding)),
    };
    let pairs = PAIRS.iter().filter(|&&(bit, _)| bits(encoding, bit, 1) != 0);
    let others = pairs.flat_map(|&(_, first)| [first, Register(first.0 + 1)]);
    let offsets = (1..).map(|slot| -8 * slot);
    Ok(Some(Frame { base, saved: record.iter().copied().chain(others).zip(offsets).collect() }))
}
