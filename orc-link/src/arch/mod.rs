//! The instructions that the linker writes or rewrites. Nothing here knows a file format.

pub(crate) mod aarch64;
pub(crate) mod x86_64;

use orc_core::{Address, Architecture};

use crate::relocation::{Misfit, Row};

/// A few instructions, and the relocations that make them refer to something.
pub(crate) struct Template {
    pub(crate) code: &'static [u8],
    pub(crate) holes: &'static [Hole],
}

impl Template {
    /// Writes the code, which will be at `address`, for `operands` that it reaches directly.
    pub(crate) fn instantiate(
        &self,
        out: &mut [u8],
        address: Address,
        operands: &[Address],
    ) -> Result<(), Misfit> {
        out[..self.code.len()].copy_from_slice(self.code);
        self.holes.iter().try_for_each(|&Hole { row, offset, addend, operand }| {
            let base = row.base.address(address + offset.into(), Address::NULL, Address::NULL);
            row.field.write(
                &mut out[offset as usize..],
                row.value(operands[operand].get(), addend, base),
            )
        })
    }
}

pub(crate) struct Hole {
    pub(crate) row: &'static Row,
    pub(crate) offset: u32,
    pub(crate) addend: i64,
    /// Which of the template's operands it refers to.
    pub(crate) operand: usize,
}

/// The C library's functions that take the caller's `__dso_handle` as a further argument.
#[derive(Clone, Copy)]
pub(crate) enum HandleArgument {
    Second,
    Third,
    /// The second argument is null.
    ThirdAfterNull,
    Fourth,
}

pub(crate) trait Arch: Sync {
    fn architecture(&self) -> Architecture;

    /// The size of a stub, a multiple of eight.
    fn stub_size(&self) -> u64;

    /// Appends a stub that jumps to `target`, wherever that is.
    fn write_stub(&self, target: Address, out: &mut Vec<u8>);

    /// Jumps to the address that operand 0 holds.
    fn indirect_jump(&self) -> &'static Template;

    /// Passes the address of operand 0 as the given argument, and jumps to operand 1.
    fn pass_handle(&self, argument: HandleArgument) -> &'static Template;

    /// What to put before and after a fragment of code to make it a function.
    fn fragment_frame(&self) -> (&'static [u8], &'static [u8]);

    /// Rewrites the instruction that loads from a GOT entry through the field at `offset`, so that
    /// the same field can hold the distance to the symbol itself. Says whether it knew how.
    fn relax_got_load(&self, code: &mut [u8], offset: usize, addend: i64) -> bool;

    /// Whether the field at `offset` is the target of a branch, although its relocation does not
    /// say so.
    fn is_branch(&self, code: &[u8], offset: usize, addend: i64) -> bool;
}
