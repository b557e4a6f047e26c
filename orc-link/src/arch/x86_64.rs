//! x86-64.
//!
//! A displacement counts from the end of its instruction, while a relocation counts from the field.
//! So an addend of -4 means that the field ends the instruction and refers to the symbol itself.

use orc_core::{Address, Architecture};

use super::{Arch, HandleArgument, Hole, Template};
use crate::relocation::{Base, Field, Operand, Row};

pub(crate) struct X86_64;

const END_OF_FIELD: i64 = -4;

static DISPLACEMENT: Row =
    Row::new("a displacement", Operand::Symbol, Base::Place, Field::signed(4));
static BRANCH: Row = Row::new("a branch", Operand::Callee, Base::Place, Field::signed(4));

const fn hole(row: &'static Row, offset: u32, operand: usize) -> Hole {
    Hole { row, offset, addend: END_OF_FIELD, operand }
}

// What can be called through a pointer starts with `endbr64`, for indirect branch tracking.
#[rustfmt::skip]
static INDIRECT_JUMP: Template = Template {
    code: &[
        0xf3, 0x0f, 0x1e, 0xfa,       // endbr64
        0xff, 0x25, 0, 0, 0, 0,       // jmp *slot(%rip)
    ],
    holes: &[hole(&DISPLACEMENT, 6, 0)],
};

#[rustfmt::skip]
static HANDLE_SECOND: Template = Template {
    code: &[
        0xf3, 0x0f, 0x1e, 0xfa,       // endbr64
        0x48, 0x8d, 0x35, 0, 0, 0, 0, // lea handle(%rip), %rsi
        0xe9, 0, 0, 0, 0,             // jmp function
    ],
    holes: &[hole(&DISPLACEMENT, 7, 0), hole(&BRANCH, 12, 1)],
};

#[rustfmt::skip]
static HANDLE_THIRD: Template = Template {
    code: &[
        0xf3, 0x0f, 0x1e, 0xfa,       // endbr64
        0x48, 0x8d, 0x15, 0, 0, 0, 0, // lea handle(%rip), %rdx
        0xe9, 0, 0, 0, 0,             // jmp function
    ],
    holes: &[hole(&DISPLACEMENT, 7, 0), hole(&BRANCH, 12, 1)],
};

#[rustfmt::skip]
static HANDLE_THIRD_AFTER_NULL: Template = Template {
    code: &[
        0xf3, 0x0f, 0x1e, 0xfa,       // endbr64
        0x31, 0xf6,                   // xor %esi, %esi
        0x48, 0x8d, 0x15, 0, 0, 0, 0, // lea handle(%rip), %rdx
        0xe9, 0, 0, 0, 0,             // jmp function
    ],
    holes: &[hole(&DISPLACEMENT, 9, 0), hole(&BRANCH, 14, 1)],
};

#[rustfmt::skip]
static HANDLE_FOURTH: Template = Template {
    code: &[
        0xf3, 0x0f, 0x1e, 0xfa,       // endbr64
        0x48, 0x8d, 0x0d, 0, 0, 0, 0, // lea handle(%rip), %rcx
        0xe9, 0, 0, 0, 0,             // jmp function
    ],
    holes: &[hole(&DISPLACEMENT, 7, 0), hole(&BRANCH, 12, 1)],
};

/// The bytes of `code` before the field at `offset`, if the field ends its instruction.
fn before_field(code: &[u8], offset: usize, addend: i64) -> &[u8] {
    if addend == END_OF_FIELD { &code[..offset] } else { &[] }
}

impl Arch for X86_64 {
    fn architecture(&self) -> Architecture {
        Architecture::X86_64
    }

    fn stub_size(&self) -> u64 {
        16
    }

    fn write_stub(&self, target: Address, out: &mut Vec<u8>) {
        // jmp *2(%rip); ud2; and then the address. No register is free at a call.
        out.extend([0xff, 0x25, 2, 0, 0, 0, 0x0f, 0x0b]);
        out.extend(target.get().to_le_bytes());
    }

    fn indirect_jump(&self) -> &'static Template {
        &INDIRECT_JUMP
    }

    fn pass_handle(&self, argument: HandleArgument) -> &'static Template {
        match argument {
            HandleArgument::Second => &HANDLE_SECOND,
            HandleArgument::Third => &HANDLE_THIRD,
            HandleArgument::ThirdAfterNull => &HANDLE_THIRD_AFTER_NULL,
            HandleArgument::Fourth => &HANDLE_FOURTH,
        }
    }

    fn fragment_frame(&self) -> (&'static [u8], &'static [u8]) {
        // endbr64; push %rax, which aligns the stack for calls; and pop %rax; ret.
        (&[0xf3, 0x0f, 0x1e, 0xfa, 0x50], &[0x58, 0xc3])
    }

    fn relax_got_load(&self, code: &mut [u8], offset: usize, addend: i64) -> bool {
        const RIP_RELATIVE: u8 = 0b00_000_101;
        const REGISTER: u8 = 0b00_111_000;
        let rewritten = match *before_field(code, offset, addend) {
            // mov entry(%rip), %reg becomes lea symbol(%rip), %reg.
            [.., 0x8b, modrm] if modrm & !REGISTER == RIP_RELATIVE => [0x8d, modrm],
            // call *entry(%rip) becomes addr32 call symbol, so that the return address is the same.
            [.., 0xff, 0x15] => [0x67, 0xe8],
            // jmp *entry(%rip) becomes nop; jmp symbol.
            [.., 0xff, 0x25] => [0x90, 0xe9],
            _ => return false,
        };
        code[offset - 2..offset].copy_from_slice(&rewritten);
        true
    }

    fn is_branch(&self, code: &[u8], offset: usize, addend: i64) -> bool {
        // None of these can be the ModRM byte of a RIP-relative operand, whose mode bits are zero.
        matches!(before_field(code, offset, addend), [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f])
    }
}
