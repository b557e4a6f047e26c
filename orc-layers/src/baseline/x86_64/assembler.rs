//! The encoding of x86-64 instructions.

use object::write::{Relocation, SymbolId};
use object::{RelocationFlags, elf};

use crate::baseline::ops::{Label, Width};

/// A general or an SSE register by its number, or the digit that completes an opcode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Register(pub(super) u8);

pub(super) const RAX: Register = Register(0);
pub(super) const RCX: Register = Register(1);
pub(super) const RDX: Register = Register(2);
pub(super) const RSP: Register = Register(4);
pub(super) const RBP: Register = Register(5);
pub(super) const RSI: Register = Register(6);
pub(super) const RDI: Register = Register(7);
pub(super) const R8: Register = Register(8);
pub(super) const R9: Register = Register(9);
pub(super) const R10: Register = Register(10);
pub(super) const R11: Register = Register(11);

/// The operand that the ModR/M byte describes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Register(Register),
    Memory(Register, i32),
    /// Relative to the end of the instruction. The 32 bits are still to be written.
    Relative,
}

impl From<Register> for Place {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

/// The instructions that have the same forms as `add`, by their digits.
#[derive(Clone, Copy)]
pub(super) enum Simple {
    Add = 0,
    Or = 1,
    And = 4,
    Subtract = 5,
    Xor = 6,
    Compare = 7,
}

#[derive(Clone, Copy)]
pub(super) enum Shift {
    Left = 4,
    Right = 5,
    RightSigned = 7,
}

/// The low four bits of a conditional instruction's opcode.
#[derive(Clone, Copy)]
pub(super) enum Condition {
    Below = 0x2,
    AboveOrEqual = 0x3,
    Equal = 0x4,
    NotEqual = 0x5,
    Above = 0x7,
    Parity = 0xa,
    Less = 0xc,
    GreaterOrEqual = 0xd,
}

pub(super) const MOV_STORE: &[u8] = &[0x89];
pub(super) const MOV_LOAD: &[u8] = &[0x8b];
pub(super) const LEA: &[u8] = &[0x8d];

/// The code of one function.
pub(super) struct Assembler {
    pub(super) bytes: Vec<u8>,
    pub(super) relocations: Vec<Relocation>,
    labels: Vec<usize>,
    /// The end of each displacement to a label.
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    pub(super) fn new(labels: u32, capacity: usize) -> Self {
        let (bytes, labels) = (Vec::with_capacity(capacity), vec![0; labels as usize]);
        Self { bytes, relocations: Vec::new(), labels, jumps: Vec::new() }
    }

    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// An instruction with a ModR/M byte. Any other prefix must have been written already.
    pub(super) fn encode(
        &mut self,
        width: Width,
        opcode: &[u8],
        register: Register,
        place: impl Into<Place>,
    ) {
        let place = place.into();
        let (mode, base) = match place {
            Place::Register(base) => (0b11, base),
            Place::Memory(base, offset) => {
                (if i8::try_from(offset).is_ok() { 0b01 } else { 0b10 }, base)
            }
            Place::Relative => (0b00, RBP),
        };
        let rex = u8::from(width == Width::Full) << 3 | (register.0 >> 3) << 2 | base.0 >> 3;
        if rex != 0 {
            self.bytes.push(0x40 | rex);
        }
        self.raw(opcode);
        self.bytes.push(mode << 6 | (register.0 & 7) << 3 | base.0 & 7);
        if let Place::Memory(base, offset) = place {
            // That number in ModR/M announces a SIB byte, which here says "no index".
            if base.0 & 7 == RSP.0 {
                self.bytes.push(0x24);
            }
            self.raw(&offset.to_le_bytes()[..if mode == 0b01 { 1 } else { 4 }]);
        }
    }

    /// An instruction on 1, 2, 4 or 8 bytes, given the opcode for more than one. A register of one
    /// byte must be among the first four, since the others would need a prefix.
    pub(super) fn sized(&mut self, bytes: u32, opcode: &[u8], register: Register, place: Place) {
        let mut adjusted = [0; 2];
        let adjusted = &mut adjusted[..opcode.len()];
        adjusted.copy_from_slice(opcode);
        match bytes {
            1 => adjusted[opcode.len() - 1] &= !1,
            2 => self.bytes.push(0x66),
            _ => {}
        }
        self.encode(Width::holding(8 * bytes), adjusted, register, place);
    }

    /// A scalar SSE instruction on a `float` or a `double`. `integer` is the width of any integer.
    pub(super) fn scalar(
        &mut self,
        float: Width,
        integer: Width,
        opcode: u8,
        register: Register,
        place: Register,
    ) {
        self.bytes.push(if float == Width::Full { 0xf2 } else { 0xf3 });
        self.encode(integer, &[0x0f, opcode], register, place);
    }

    pub(super) fn move_to_float(&mut self, float: Register, from: Place) {
        self.bytes.push(0x66);
        self.encode(Width::Full, &[0x0f, 0x6e], float, from);
    }

    pub(super) fn move_from_float(&mut self, width: Width, to: Register, float: Register) {
        self.bytes.push(0x66);
        self.encode(width, &[0x0f, 0x7e], float, to);
    }

    /// It leaves the flags alone.
    pub(super) fn move_constant(&mut self, to: Register, value: i64) {
        if let Ok(value) = u32::try_from(value) {
            self.bytes.extend((to.0 >= 8).then_some(0x41));
            self.bytes.push(0xb8 | to.0 & 7);
            self.raw(&value.to_le_bytes());
        } else if let Ok(value) = i32::try_from(value) {
            self.encode(Width::Full, &[0xc7], Register(0), to);
            self.raw(&value.to_le_bytes());
        } else {
            self.raw(&[0x48 | to.0 >> 3, 0xb8 | to.0 & 7]);
            self.raw(&value.to_le_bytes());
        }
    }

    pub(super) fn simple(&mut self, kind: Simple, width: Width, register: Register, place: Place) {
        self.encode(width, &[(kind as u8) << 3 | 0b011], register, place);
    }

    pub(super) fn simple_constant(
        &mut self,
        kind: Simple,
        width: Width,
        place: impl Into<Place>,
        value: i32,
    ) {
        let is_short = i8::try_from(value).is_ok();
        self.encode(width, &[if is_short { 0x83 } else { 0x81 }], Register(kind as u8), place);
        self.raw(&value.to_le_bytes()[..if is_short { 1 } else { 4 }]);
    }

    /// By `count`, or else by CL.
    pub(super) fn shift(
        &mut self,
        kind: Shift,
        width: Width,
        register: Register,
        count: Option<u8>,
    ) {
        self.encode(
            width,
            &[if count.is_some() { 0xc1 } else { 0xd3 }],
            Register(kind as u8),
            register,
        );
        self.bytes.extend(count);
    }

    /// Sets RAX to one or zero.
    pub(super) fn set_if(&mut self, condition: Condition) {
        self.encode(Width::Half, &[0x0f, 0x90 | condition as u8], Register(0), RAX);
        self.encode(Width::Half, &[0x0f, 0xb6], RAX, RAX);
    }

    /// The 32 bits that end an instruction, as the distance from there to a symbol.
    pub(super) fn symbol(&mut self, r_type: elf::RelocationType, symbol: SymbolId, addend: i64) {
        let (offset, flags) = (self.bytes.len() as u64, RelocationFlags::Elf { r_type });
        self.relocations.push(Relocation { offset, symbol, addend: addend - 4, flags });
        self.raw(&[0; 4]);
    }

    pub(super) fn place_label(&mut self, label: Label) {
        self.labels[label.0 as usize] = self.bytes.len();
    }

    /// It is always five bytes long if it has no condition.
    pub(super) fn jump(&mut self, condition: Option<Condition>, to: Label) {
        match condition {
            Some(condition) => self.raw(&[0x0f, 0x80 | condition as u8, 0, 0, 0, 0]),
            None => self.raw(&[0xe9, 0, 0, 0, 0]),
        }
        self.jumps.push((self.bytes.len(), to));
    }

    pub(super) fn aim_jumps(&mut self) {
        for (end, label) in self.jumps.drain(..) {
            let distance = self.labels[label.0 as usize].wrapping_sub(end) as u32;
            self.bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
    }
}
