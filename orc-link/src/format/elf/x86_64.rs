//! The relocations of the System V ABI for x86-64 that can appear in a relocatable file.

use object::elf;

use super::{
    DTP_OFFSET, ENTRY, L, S, TLS_BLOCK, TLS_DESCRIPTOR, TLS_INDEX, TP_ENTRY, TP_OFFSET, Type, table,
};
use crate::relocation::Base::{Got, Place, Zero};
use crate::relocation::{Field, Operand, Row};

/// A common symbol of the medium or large code model.
pub(super) const SHN_X86_64_LCOMMON: elf::SymbolSection = elf::SymbolSection(0xff02);

const Z: Operand = Operand::Size;
const GOT: Operand = Operand::Got;

const WORD: Field = Field::WORD;
const I32: Field = Field::signed(4);
const U32: Field = Field::unsigned(4);

table! {
    hints: R_X86_64_NONE, R_X86_64_TLSDESC_CALL;

    R_X86_64_64 => S - Zero, WORD;
    R_X86_64_32 => S - Zero, U32;
    R_X86_64_32S => S - Zero, I32;
    R_X86_64_16 => S - Zero, Field::signed_or_unsigned(2);
    R_X86_64_8 => S - Zero, Field::signed_or_unsigned(1);
    R_X86_64_PC64 => S - Place, WORD;
    R_X86_64_PC32 => S - Place, I32;
    R_X86_64_PC16 => S - Place, Field::signed(2);
    R_X86_64_PC8 => S - Place, Field::signed(1);
    R_X86_64_SIZE64 => Z - Zero, WORD;
    R_X86_64_SIZE32 => Z - Zero, U32;

    R_X86_64_PLT32 => L - Place, I32;
    R_X86_64_PLTOFF64 => S - Got, WORD;

    R_X86_64_GOTPCREL => ENTRY - Place, I32;
    R_X86_64_GOTPCREL64 => ENTRY - Place, WORD;
    R_X86_64_GOTPCRELX => ENTRY - Place, I32, relaxable;
    R_X86_64_REX_GOTPCRELX => ENTRY - Place, I32, relaxable;
    R_X86_64_CODE_4_GOTPCRELX => ENTRY - Place, I32, relaxable;
    R_X86_64_CODE_5_GOTPCRELX => ENTRY - Place, I32;
    R_X86_64_CODE_6_GOTPCRELX => ENTRY - Place, I32;
    R_X86_64_GOT32 => ENTRY - Got, I32;
    R_X86_64_GOT64 => ENTRY - Got, WORD;
    R_X86_64_GOTPLT64 => ENTRY - Got, WORD;
    R_X86_64_GOTOFF64 => S - Got, WORD;
    R_X86_64_GOTPC32 => GOT - Place, I32;
    R_X86_64_GOTPC64 => GOT - Place, WORD;

    R_X86_64_TLSGD => TLS_INDEX - Place, I32;
    R_X86_64_TLSLD => TLS_BLOCK - Place, I32;
    R_X86_64_DTPOFF32 => DTP_OFFSET - Zero, I32;
    R_X86_64_DTPOFF64 => DTP_OFFSET - Zero, WORD;
    R_X86_64_GOTPC32_TLSDESC => TLS_DESCRIPTOR - Place, I32;
    R_X86_64_CODE_4_GOTPC32_TLSDESC => TLS_DESCRIPTOR - Place, I32;
    R_X86_64_CODE_5_GOTPC32_TLSDESC => TLS_DESCRIPTOR - Place, I32;
    R_X86_64_CODE_6_GOTPC32_TLSDESC => TLS_DESCRIPTOR - Place, I32;
    R_X86_64_GOTTPOFF => TP_ENTRY - Place, I32;
    R_X86_64_CODE_4_GOTTPOFF => TP_ENTRY - Place, I32;
    R_X86_64_CODE_5_GOTTPOFF => TP_ENTRY - Place, I32;
    R_X86_64_CODE_6_GOTTPOFF => TP_ENTRY - Place, I32;
    R_X86_64_TPOFF32 => TP_OFFSET - Zero, I32;
    R_X86_64_TPOFF64 => TP_OFFSET - Zero, WORD;
}
