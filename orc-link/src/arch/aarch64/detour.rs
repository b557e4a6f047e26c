//! Reaching data that is too far away for the instruction that names it.
//!
//! A compiler schedules an `adrp` apart from the instructions that use its result, and shares it
//! between them. So only the one instruction is replaced, by something that leaves the same value
//! in the same register and changes nothing else.

use orc_core::Address;

use super::fields::{BRANCH_19, BRANCH_26};
use super::{B, LDR, LDR_LITERAL, NOP, REGISTER, X16, append};
use crate::relocation::{Detour, FarReference, Field, Misfit, page};

/// For `adrp`.
pub(super) static PAGE: Detour = Detour {
    size: 16,
    build: |far, out| constant(FarReference { target: page(far.target), ..far }, out),
};
/// For `adr`.
pub(super) static ADDRESS: Detour = Detour { size: 16, build: constant };
/// For `ldr` from a label.
pub(super) static LOAD: Detour = Detour { size: 32, build: load };

/// Loads the target from a word that follows the object's code, directly if that is within 1 MiB.
fn constant(far: FarReference, out: &mut Vec<u8>) -> Result<u32, Misfit> {
    let load = LDR_LITERAL | far.instruction & REGISTER;
    match aimed(load, &BRANCH_19, far.place, far.appendix) {
        Ok(direct) => {
            out.extend(far.target.get().to_le_bytes());
            Ok(direct)
        }
        Err(_) => excursion(far, &[], load, &[], out),
    }
}

fn load(far: FarReference, out: &mut Vec<u8>) -> Result<u32, Misfit> {
    const PUSH_X16: u32 = 0xf81f_0ff0; // str x16, [sp, #-16]!
    const POP_X16: u32 = 0xf841_07f0; // ldr x16, [sp], #16
    let register = far.instruction & REGISTER;
    let is_vector = far.instruction & 1 << 26 != 0;
    // The same load, from the address in a register.
    let opcode = match (is_vector, far.instruction >> 30) {
        (false, 0) => 0xb940_0000, // ldr w
        (false, 1) => LDR,
        (false, 2) => 0xb980_0000, // ldrsw
        (true, 0) => 0xbd40_0000,  // ldr s
        (true, 1) => 0xfd40_0000,  // ldr d
        (true, 2) => 0x3dc0_0000,  // ldr q
        _ => return Ok(NOP),       // prfm, which is only a hint
    };
    if is_vector || register == REGISTER {
        // No register is free between two instructions, not even x16.
        let after = [opcode | X16 << 5 | register, POP_X16];
        excursion(far, &[PUSH_X16], LDR_LITERAL | X16, &after, out)
    } else {
        excursion(far, &[], LDR_LITERAL | register, &[opcode | register << 5 | register], out)
    }
}

/// Appends the target, and code that loads it and branches back. Returns the branch to that code.
fn excursion(
    far: FarReference,
    before: &[u32],
    load: u32,
    after: &[u32],
    out: &mut Vec<u8>,
) -> Result<u32, Misfit> {
    let instruction = |number: usize| far.appendix + 8 + 4 * number as u64;
    let load = aimed(load, &BRANCH_19, instruction(before.len()), far.appendix)?;
    let back = aimed(B, &BRANCH_26, instruction(before.len() + 1 + after.len()), far.place + 4)?;
    out.extend(far.target.get().to_le_bytes());
    append(out, &[before, &[load], after, &[back]].concat());
    out.resize(out.len().next_multiple_of(8), 0);
    aimed(B, &BRANCH_26, far.place, instruction(0))
}

/// `instruction`, which will be at `place`, with its `field` referring to `target`.
fn aimed(instruction: u32, field: &Field, place: Address, target: Address) -> Result<u32, Misfit> {
    let mut bytes = instruction.to_le_bytes();
    field.write(&mut bytes, target.get().wrapping_sub(place.get()))?;
    Ok(u32::from_le_bytes(bytes))
}
