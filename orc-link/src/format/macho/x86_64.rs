//! Darwin's relocations and compact unwind encodings for x86-64.

use gimli::{Register, X86_64 as Dwarf};
use object::macho;

use super::Machine;
use super::compact::{Frame, bits, invalid, mode};
use super::relocations::{Addend, Rule};
use crate::arch::x86_64::X86_64;
use crate::error::Result;
use crate::relocation::Base::{Place, Zero};
use crate::relocation::{Entry, Field, Operand, Row};

pub(super) static MACHINE: Machine = Machine {
    cpu: macho::CPU_TYPE_X86_64,
    arch: &X86_64,
    rule,
    subtractor: macho::X86_64_RELOC_SUBTRACTOR,
    addend: None,
    frame,
    // A 16-bit float travels in an integer register, where the System V ABI has a vector register.
    own_builtins: &[b"___extendhfsf2", b"___truncsfhf2", b"___truncdfhf2"],
    return_address: Dwarf::RA,
};

const S: Operand = Operand::Symbol;
const L: Operand = Operand::Callee;
const ENTRY: Operand = Operand::Entry(Entry::Address);

fn rule(entry: &macho::RelocationInfo, _: u32) -> Option<Rule> {
    const UNSIGNED: &str = "X86_64_RELOC_UNSIGNED";
    static POINTER: Row = Row::new(UNSIGNED, S, Zero, Field::WORD);
    static SHORT_POINTER: Row = Row::new(UNSIGNED, S, Zero, Field::unsigned(4));
    macro_rules! displacement {
        ($name:literal, $operand:ident, $trailing:literal $(, $option:ident)?) => {
            Rule::new(
                &const { Row::new($name, $operand, Place, Field::signed(4))$(.$option())? },
                Addend::Displacement { trailing: $trailing },
            )
        };
    }
    Some(match (entry.r_pcrel, 1 << entry.r_length, entry.r_type) {
        (false, 8, macho::X86_64_RELOC_UNSIGNED) => Rule::new(&POINTER, Addend::InField),
        (false, 4, macho::X86_64_RELOC_UNSIGNED) => Rule::new(&SHORT_POINTER, Addend::InField),
        (true, 4, kind) => match kind {
            macho::X86_64_RELOC_SIGNED => displacement!("X86_64_RELOC_SIGNED", S, 0),
            macho::X86_64_RELOC_SIGNED_1 => displacement!("X86_64_RELOC_SIGNED_1", S, 1),
            macho::X86_64_RELOC_SIGNED_2 => displacement!("X86_64_RELOC_SIGNED_2", S, 2),
            macho::X86_64_RELOC_SIGNED_4 => displacement!("X86_64_RELOC_SIGNED_4", S, 4),
            macho::X86_64_RELOC_BRANCH => displacement!("X86_64_RELOC_BRANCH", L, 0),
            macho::X86_64_RELOC_GOT => displacement!("X86_64_RELOC_GOT", ENTRY, 0),
            macho::X86_64_RELOC_GOT_LOAD => {
                displacement!("X86_64_RELOC_GOT_LOAD", ENTRY, 0, relaxable)
            }
            macho::X86_64_RELOC_TLV => {
                displacement!("X86_64_RELOC_TLV", ENTRY, 0, relaxable).thread_local()
            }
            _ => return None,
        },
        _ => return None,
    })
}

// The modes of a compact encoding.
const RBP_FRAME: i32 = 1;
const STACK_IMMEDIATE: i32 = 2;
const STACK_INDIRECT: i32 = 3;
const DWARF: i32 = 4;

/// The registers that a function may save, in the order in which encodings number them.
const SAVED: [Register; 6] =
    [Dwarf::RBX, Dwarf::R12, Dwarf::R13, Dwarf::R14, Dwarf::R15, Dwarf::RBP];

fn frame(encoding: u32, code: &[u8]) -> Result<Option<Frame>> {
    let operand = bits(encoding, 16, 8);
    let frame = match mode(encoding) {
        0 | DWARF => return Ok(None),
        RBP_FRAME => with_frame_pointer(encoding, operand),
        STACK_IMMEDIATE => frameless(encoding, 8 * operand),
        // The size is too large for the encoding, which says where the `sub` instruction has it.
        STACK_INDIRECT => (code.get(operand as usize..).and_then(<[u8]>::first_chunk))
            .and_then(|size| i32::from_le_bytes(*size).checked_add(8 * bits(encoding, 13, 3)))
            .and_then(|size| frameless(encoding, size)),
        _ => None,
    };
    frame.map(Some).ok_or_else(|| invalid(encoding))
}

/// Five slots start `depth` words below `rbp`. Three bits each say which register is there, if any.
fn with_frame_pointer(encoding: u32, depth: i32) -> Option<Frame> {
    let mut saved = vec![(Dwarf::RA, -8), (Dwarf::RBP, -16)];
    for slot in 0..5 {
        if let number @ 1.. = bits(encoding, 3 * slot, 3) {
            let register = SAVED[..5].get(number as usize - 1)?;
            saved.push((*register, -16 - 8 * (depth - slot as i32)));
        }
    }
    Some(Frame { base: (Dwarf::RBP, 16), saved })
}

/// The registers lie just below the return address. Their order, lowest first, is one number whose
/// digits each choose among the registers that are left.
fn frameless(encoding: u32, size: i32) -> Option<Frame> {
    let (count, mut order) = (bits(encoding, 10, 3), bits(encoding, 0, 10));
    let mut left = SAVED.to_vec();
    let mut saved = vec![(Dwarf::RA, -8)];
    for slot in 0..count {
        let weight: i32 = (slot + 1..count).map(|later| SAVED.len() as i32 - later).product();
        let digit = order.checked_div(weight)? as usize;
        order %= weight;
        let register = (digit < left.len()).then(|| left.remove(digit))?;
        saved.push((register, -8 - 8 * (count - slot)));
    }
    (size >= 8 + 8 * count).then_some(Frame { base: (Dwarf::RSP, size), saved })
}
