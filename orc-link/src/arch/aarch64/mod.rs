//! AArch64.
//!
//! Every instruction is 32 bits, so an address is built in parts: `adrp` gives the 4 KiB page of
//! something within 4 GiB, and an `add`, a load or a store supplies the offset in that page. A call
//! reaches 128 MiB. To get further it goes through a stub (a veneer, in Arm's words), which may
//! change x16 and x17 under every calling convention, those for vector arguments included.

mod detour;
mod fields;

pub(crate) use fields::*;
use orc_core::{Address, Architecture};

use super::{Arch, HandleArgument, Hole, Template};
use crate::relocation::{Base, Operand, Row, instruction_at};

pub(crate) struct AArch64;

// Instructions with zero for every operand. The destination goes at bit 0, a base at bit 5.
const ADD: u32 = 0x9100_0000;
const ADRP_OPCODE: u32 = 0x9000_0000;
const B: u32 = 0x1400_0000;
const BR: u32 = 0xd61f_0000;
const LDR: u32 = 0xf940_0000;
const LDR_LITERAL: u32 = 0x5800_0000;
const MOVZ: u32 = 0xd280_0000;
const NOP: u32 = 0xd503_201f;
const RET: u32 = 0xd65f_03c0;
/// The landing pad for a call through a pointer, where branch target identification is enforced.
/// It also admits a jump through x16 or x17, which is why stubs use x16.
const BTI_C: u32 = 0xd503_245f;

/// The bits of a register's number. All ones means the zero register or the stack pointer.
const REGISTER: u32 = 0x1f;
const X16: u32 = 16;

/// The bytes of some instructions, as a constant.
macro_rules! code {
    ($($instruction:expr),* $(,)?) => {
        const { &[$(u32::to_le_bytes($instruction)),*] }.as_flattened()
    };
}

fn append(out: &mut Vec<u8>, instructions: &[u32]) {
    out.extend(instructions.iter().flat_map(|instruction| instruction.to_le_bytes()));
}

static PAGE: Row = Row::new("a page", Operand::Symbol, Base::Page, ADRP);
static OFFSET: Row = Row::new("an offset in a page", Operand::Symbol, Base::Zero, ADD_LOW);
static SLOT: Row = Row::new("a load from a page", Operand::Symbol, Base::Zero, page_offset(8));
static BRANCH: Row = Row::new("a branch", Operand::Callee, Base::Place, BRANCH_26);

const fn hole(row: &'static Row, instruction: u32, operand: usize) -> Hole {
    Hole { row, offset: 4 * instruction, addend: 0, operand }
}

static INDIRECT_JUMP: Template = Template {
    code: code![BTI_C, ADRP_OPCODE | X16, LDR | X16 << 5 | X16, BR | X16 << 5],
    holes: &[hole(&PAGE, 1, 0), hole(&SLOT, 2, 0)],
};

/// Puts the address of operand 0 in a register, runs one more instruction, and jumps to operand 1.
macro_rules! pass_in {
    ($register:literal, $extra:expr) => {
        Template {
            code: code![
                BTI_C,
                ADRP_OPCODE | $register,
                ADD | $register << 5 | $register,
                $extra,
                B
            ],
            holes: &[hole(&PAGE, 1, 0), hole(&OFFSET, 2, 0), hole(&BRANCH, 4, 1)],
        }
    };
}

static HANDLE_SECOND: Template = pass_in!(1, NOP);
static HANDLE_THIRD: Template = pass_in!(2, NOP);
static HANDLE_THIRD_AFTER_NULL: Template = pass_in!(2, MOVZ | 1);
static HANDLE_FOURTH: Template = pass_in!(3, NOP);

impl Arch for AArch64 {
    fn architecture(&self) -> Architecture {
        Architecture::AArch64
    }

    fn stub_size(&self) -> u64 {
        16
    }

    fn write_stub(&self, target: Address, out: &mut Vec<u8>) {
        // ldr x16, two instructions on; br x16; and then the address.
        append(out, &[LDR_LITERAL | 2 << 5 | X16, BR | X16 << 5]);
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
        const PUSH_FRAME: u32 = 0xa9bf_7bfd; // stp x29, x30, [sp, #-16]!
        const LINK_FRAME: u32 = 0x9100_03fd; // mov x29, sp
        const POP_FRAME: u32 = 0xa8c1_7bfd; // ldp x29, x30, [sp], #16
        (code![BTI_C, PUSH_FRAME, LINK_FRAME], code![POP_FRAME, RET])
    }

    fn relax_got_load(&self, code: &mut [u8], offset: usize, addend: i64) -> bool {
        const BOTH_REGISTERS: u32 = REGISTER << 5 | REGISTER;
        let relaxed = match instruction_at(&code[offset..]).filter(|_| addend == 0) {
            // adrp stays what it is, and names the symbol's page.
            Some(adrp) if adrp & 0x9f00_0000 == ADRP_OPCODE => adrp,
            // ldr xD, [xN, entry] becomes add xD, xN, symbol, unless xD is the zero register.
            Some(ldr) if ldr & 0xffc0_0000 == LDR && ldr & REGISTER != REGISTER => {
                ADD | ldr & BOTH_REGISTERS
            }
            _ => return false,
        };
        code[offset..offset + 4].copy_from_slice(&relaxed.to_le_bytes());
        true
    }

    fn is_branch(&self, _: &[u8], _: usize, _: i64) -> bool {
        false
    }
}
