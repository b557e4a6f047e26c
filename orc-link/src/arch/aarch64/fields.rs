//! Where each kind of instruction keeps its immediate operand.

use super::detour;
use crate::relocation::{Field, Insert};

/// Copies `WIDTH` bits of the value, from bit `FROM` up, to bit `TO` of the instruction.
fn bits<const FROM: u32, const WIDTH: u32, const TO: u32>(instruction: u32, value: u64) -> u32 {
    let mask = (1 << WIDTH) - 1;
    instruction & !(mask << TO) | ((value >> FROM) as u32 & mask) << TO
}

/// `adr` and `adrp` keep the lowest two bits of their operand apart from the other nineteen.
fn split<const FROM: u32>(instruction: u32, value: u64) -> u32 {
    bits::<2, 19, 5>(bits::<0, 2, 29>(instruction, value >> FROM), value >> FROM)
}

/// `b` and `bl`: 128 MiB each way.
pub(crate) const BRANCH_26: Field =
    Field::instruction(bits::<2, 26, 0>).within_signed(28).aligned(4);
/// `b.cond`, `cbz` and `cbnz`: 1 MiB each way.
pub(crate) const BRANCH_19: Field =
    Field::instruction(bits::<2, 19, 5>).within_signed(21).aligned(4);
/// `tbz` and `tbnz`: 32 KiB each way.
pub(crate) const BRANCH_14: Field =
    Field::instruction(bits::<2, 14, 5>).within_signed(16).aligned(4);

/// `ldr` from a label: 1 MiB each way.
pub(crate) const LITERAL: Field = BRANCH_19.or_else(&detour::LOAD);
/// `adr`: 1 MiB each way.
pub(crate) const ADR: Field =
    Field::instruction(split::<0>).within_signed(21).or_else(&detour::ADDRESS);
/// `adrp`: 4 GiB each way. With the page of the place as the base, the value's lowest twelve bits
/// are the target's offset in its own page, and are dropped.
pub(crate) const ADRP: Field = ADRP_UNCHECKED.within_signed(33).or_else(&detour::PAGE);
pub(crate) const ADRP_UNCHECKED: Field = Field::instruction(split::<12>);

/// `add` of bits 0 to 11.
pub(crate) const ADD_LOW: Field = page_offset(1);
/// `add` of bits 12 to 23.
pub(crate) const ADD_HIGH: Field = Field::instruction(bits::<12, 12, 10>).within_unsigned(24);
/// The whole offset of a load of eight bytes.
pub(crate) const WORD_OFFSET: Field =
    Field::instruction(bits::<3, 12, 10>).within_unsigned(15).aligned(8);

/// Bits 0 to 11 as the offset of a load or a store of `size` bytes, which counts in those units.
pub(crate) const fn page_offset(size: u8) -> Field {
    const SCALED: [Insert; 5] = [scaled::<0>, scaled::<1>, scaled::<2>, scaled::<3>, scaled::<4>];
    Field::instruction(SCALED[size.ilog2() as usize]).aligned(size)
}

/// The unit of an instruction's offset in a page: what it loads or stores, or one byte for `add`.
pub(crate) fn access_size(instruction: u32) -> u8 {
    const LOAD_OR_STORE: u32 = 0x3900_0000;
    const WHOLE_VECTOR: u32 = 0x0480_0000;
    match instruction >> 30 {
        _ if instruction & 0x3b00_0000 != LOAD_OR_STORE => 1,
        0 if instruction & WHOLE_VECTOR == WHOLE_VECTOR => 16,
        size => 1 << size,
    }
}

fn scaled<const SHIFT: u32>(instruction: u32, value: u64) -> u32 {
    bits::<SHIFT, 12, 10>(instruction, value & 0xfff)
}

/// `movk`, or any move of one `group` of sixteen bits that leaves the higher ones to others.
pub(crate) const fn move_keep(group: u8) -> Field {
    const GROUPS: [Insert; 4] =
        [bits::<0, 16, 5>, bits::<16, 16, 5>, bits::<32, 16, 5>, bits::<48, 16, 5>];
    Field::instruction(GROUPS[group as usize])
}

/// `movz` of the highest group of the value.
pub(crate) const fn move_unsigned(group: u8) -> Field {
    if group == 3 { move_keep(group) } else { move_keep(group).within_unsigned(16 * (group + 1)) }
}

/// The same for a value that may be negative: the instruction becomes `movz` or `movn`.
pub(crate) const fn move_signed(group: u8) -> Field {
    const GROUPS: [Insert; 4] = [signed::<0>, signed::<16>, signed::<32>, signed::<48>];
    let field = Field::instruction(GROUPS[group as usize]);
    if group == 3 { field } else { field.within_signed(16 * (group + 1) + 1) }
}

fn signed<const FROM: u32>(instruction: u32, value: u64) -> u32 {
    const MOVN: u64 = 0b00;
    const MOVZ: u64 = 0b10;
    let (opcode, value) = if value.cast_signed() < 0 { (MOVN, !value) } else { (MOVZ, value) };
    bits::<FROM, 16, 5>(bits::<0, 2, 29>(instruction, opcode), value)
}
