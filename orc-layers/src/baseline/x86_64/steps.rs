//! The instructions for each kind of step.

use super::Emitter;
use super::assembler::*;
use crate::baseline::ops::Sign::{Signed, Unsigned};
use crate::baseline::ops::Width::{Full, Half};
use crate::baseline::ops::{
    Binary, FloatRelation, Label, Op, Operand, Relation, Sign, Temp, Test, Unary, Update, Width,
};

const XMM0: Register = Register(0);
const XMM1: Register = Register(1);

const LOCK: u8 = 0xf0;
const MFENCE: &[u8] = &[0x0f, 0xae, 0xf0];
const UD2: &[u8] = &[0x0f, 0x0b];
const IMUL: &[u8] = &[0x0f, 0xaf];
const CMOVNE: &[u8] = &[0x0f, 0x45];
const XCHG: &[u8] = &[0x87];
const XADD: &[u8] = &[0x0f, 0xc1];
const CMPXCHG: &[u8] = &[0x0f, 0xb1];
const BSF: &[u8] = &[0x0f, 0xbc];
const BSR: &[u8] = &[0x0f, 0xbd];
const BSWAP_RAX: &[u8] = &[0x48, 0x0f, 0xc8];

/// The operand as an immediate, which the processor extends by its sign.
fn immediate(operand: Operand, width: Width) -> Option<i32> {
    let value = operand.as_constant()?;
    if width == Half { Some(value as i32) } else { (value as i64).try_into().ok() }
}

impl Emitter {
    pub(super) fn step(&mut self, op: &Op) {
        match *op {
            Op::Enter { ref parameters, save_area } => self.enter(parameters, save_area),
            Op::Call(ref call) => self.call(call),
            Op::Return(ref results) => self.leave(results),
            Op::Unary { operator, to, operand } => self.unary(operator, to, operand),
            Op::Binary { operator, width, to, operands } => {
                let result = self.binary(operator, width, operands);
                self.write(to, result);
            }
            Op::Select { to, operands: [condition, yes, no] } => {
                let (condition, yes) = (self.place(condition, RDX), self.place(yes, RCX));
                self.load(RAX, no);
                self.code.simple_constant(Simple::Compare, Full, condition, 0);
                self.code.encode(Full, CMOVNE, RAX, yes);
                self.write(to, RAX);
            }
            Op::Store { bytes, address, value } => {
                let pointee = self.pointee(address, RCX);
                self.load(RAX, value);
                self.code.sized(bytes, MOV_STORE, RAX, pointee);
            }
            Op::Atomic { update, bytes, to, address, value } => {
                self.update(update, bytes, address, value);
                self.write(to, RAX);
            }
            Op::Fence => self.code.raw(MFENCE),
            Op::Label(label) => self.code.place_label(label),
            Op::Jump(to) => self.code.jump(None, to),
            Op::JumpIf(test, to) => {
                let condition = self.test(test);
                self.code.jump(Some(condition), to);
            }
            Op::JumpAmong(index, ref labels) => self.jump_among(index, labels),
            Op::Trap => self.code.raw(UD2),
        }
    }

    fn unary(&mut self, operator: Unary, to: Temp, operand: Operand) {
        let mut result = RAX;
        match operator {
            Unary::Copy => result = self.register(operand, RAX),
            Unary::Load(bytes) => {
                let pointee = self.pointee(operand, RAX);
                self.extend(Unsigned, 8 * bytes, pointee);
            }
            Unary::Extend(sign, bits) => {
                self.load(RAX, operand);
                self.extend(sign, bits, RAX.into());
            }
            Unary::SwapBytes => {
                self.load(RAX, operand);
                self.code.raw(BSWAP_RAX);
            }
            Unary::HighestBit | Unary::LowestBit => {
                let place = self.place(operand, RAX);
                self.code.encode(
                    Full,
                    if operator == Unary::LowestBit { BSF } else { BSR },
                    RAX,
                    place,
                );
            }
            Unary::ToFloat(width) => {
                self.load(RAX, operand);
                self.code.scalar(width, Full, 0x2a, XMM0, RAX);
                self.code.move_from_float(width, RAX, XMM0);
            }
            Unary::FromFloat(width) => {
                self.load_float(XMM0, operand);
                self.code.scalar(width, Full, 0x2c, RAX, XMM0);
            }
            Unary::SquareRoot(width) => _ = self.float(0x51, width, width, [operand; 2]),
            Unary::ResizeFloat(Half) => _ = self.float(0x5a, Half, Full, [operand; 2]),
            Unary::ResizeFloat(Full) => _ = self.float(0x5a, Full, Half, [operand; 2]),
        }
        self.write(to, result);
    }

    /// Fills RAX from the lowest `bits` of `from`, which is RAX unless they are 8, 16, 32 or 64.
    fn extend(&mut self, sign: Sign, bits: u32, from: Place) {
        let (width, opcode): (_, &[u8]) = match (sign, bits) {
            (Unsigned, 8) => (Half, &[0x0f, 0xb6]),
            (Unsigned, 16) => (Half, &[0x0f, 0xb7]),
            (Unsigned, 32) => (Half, MOV_LOAD),
            (Signed, 8) => (Full, &[0x0f, 0xbe]),
            (Signed, 16) => (Full, &[0x0f, 0xbf]),
            (Signed, 32) => (Full, &[0x63]),
            (_, 64) => (Full, MOV_LOAD),
            _ => {
                let back = if sign == Signed { Shift::RightSigned } else { Shift::Right };
                let shift = |kind| self.code.shift(kind, Full, RAX, Some(64 - bits as u8));
                return [Shift::Left, back].into_iter().for_each(shift);
            }
        };
        self.code.encode(width, opcode, RAX, from);
    }

    /// Returns the register that holds the result.
    fn binary(&mut self, operator: Binary, width: Width, operands: [Operand; 2]) -> Register {
        match operator {
            Binary::Add => self.accumulate(Simple::Add, width, operands),
            Binary::Subtract => self.accumulate(Simple::Subtract, width, operands),
            Binary::And => self.accumulate(Simple::And, width, operands),
            Binary::Or => self.accumulate(Simple::Or, width, operands),
            Binary::Xor => self.accumulate(Simple::Xor, width, operands),
            Binary::ShiftLeft => self.shift(Shift::Left, width, operands),
            Binary::ShiftRight(Unsigned) => self.shift(Shift::Right, width, operands),
            Binary::ShiftRight(Signed) => self.shift(Shift::RightSigned, width, operands),
            Binary::Multiply => {
                let factor = self.both(operands);
                self.code.encode(width, IMUL, RAX, factor);
                RAX
            }
            Binary::MultiplyHigh(sign) => {
                let factor = self.both(operands);
                self.code.encode(
                    width,
                    &[0xf7],
                    Register(if sign == Signed { 5 } else { 4 }),
                    factor,
                );
                RDX
            }
            Binary::Divide(sign) => self.divide(sign, width, operands)[0],
            Binary::Remainder(sign) => self.divide(sign, width, operands)[1],
            Binary::Compare(relation) => {
                let condition = self.test(Test { relation, width, operands });
                self.code.set_if(condition);
                RAX
            }
            Binary::AddFloats => self.float(0x58, width, width, operands),
            Binary::MultiplyFloats => self.float(0x59, width, width, operands),
            Binary::SubtractFloats => self.float(0x5c, width, width, operands),
            Binary::DivideFloats => self.float(0x5e, width, width, operands),
            Binary::CompareFloats(relation) => self.compare_floats(relation, width, operands),
        }
    }

    /// Puts the first operand in RAX, and tells where the second is.
    fn both(&mut self, [x, y]: [Operand; 2]) -> Place {
        self.load(RAX, x);
        self.place(y, RCX)
    }

    fn simple(&mut self, kind: Simple, width: Width, register: Register, operand: Operand) {
        match immediate(operand, width) {
            Some(value) => self.code.simple_constant(kind, width, register, value),
            None => {
                let place = self.place(operand, RCX);
                self.code.simple(kind, width, register, place);
            }
        }
    }

    fn accumulate(&mut self, kind: Simple, width: Width, [x, y]: [Operand; 2]) -> Register {
        self.load(RAX, x);
        self.simple(kind, width, RAX, y);
        RAX
    }

    fn shift(&mut self, kind: Shift, width: Width, [x, count]: [Operand; 2]) -> Register {
        self.load(RAX, x);
        let known = count.as_constant().map(|count| count as u8);
        if known.is_none() {
            self.load(RCX, count);
        }
        self.code.shift(kind, width, RAX, known);
        RAX
    }

    /// Returns where the quotient and the remainder are.
    fn divide(&mut self, sign: Sign, width: Width, operands: [Operand; 2]) -> [Register; 2] {
        let divisor = self.both(operands);
        // The dividend is twice as wide, and has its upper half in RDX.
        match (sign, width) {
            (Unsigned, _) => self.code.move_constant(RDX, 0),
            (Signed, Half) => self.code.raw(&[0x99]),
            (Signed, Full) => self.code.raw(&[0x48, 0x99]),
        }
        self.code.encode(width, &[0xf7], Register(if sign == Signed { 7 } else { 6 }), divisor);
        [RAX, RDX]
    }

    fn test(&mut self, Test { relation, width, operands: [x, y] }: Test) -> Condition {
        let register = self.register(x, RAX);
        self.simple(Simple::Compare, width, register, y);
        match relation {
            Relation::Equal => Condition::Equal,
            Relation::NotEqual => Condition::NotEqual,
            Relation::Less(Unsigned) => Condition::Below,
            Relation::Less(Signed) => Condition::Less,
            Relation::AtLeast(Unsigned) => Condition::AboveOrEqual,
            Relation::AtLeast(Signed) => Condition::GreaterOrEqual,
        }
    }

    fn float(&mut self, opcode: u8, from: Width, to: Width, [x, y]: [Operand; 2]) -> Register {
        self.load_float(XMM0, x);
        self.load_float(XMM1, y);
        self.code.scalar(from, Half, opcode, XMM0, XMM1);
        self.code.move_from_float(to, RAX, XMM0);
        RAX
    }

    /// `ucomis` sets the flags as for unsigned integers, and if either is a NaN, all three.
    fn compare_floats(
        &mut self,
        relation: FloatRelation,
        width: Width,
        [x, y]: [Operand; 2],
    ) -> Register {
        self.load_float(XMM0, x);
        self.load_float(XMM1, y);
        self.code.bytes.extend((width == Full).then_some(0x66));
        self.code.encode(Half, &[0x0f, 0x2e], XMM0, XMM1);
        self.code.set_if(match relation {
            FloatRelation::Greater => Condition::Above,
            FloatRelation::AtLeast => Condition::AboveOrEqual,
            FloatRelation::EqualOrUnordered => Condition::Equal,
            FloatRelation::Unordered => Condition::Parity,
        });
        RAX
    }

    /// Leaves what was in memory in the low bytes of RAX.
    fn update(&mut self, update: Update, bytes: u32, address: Operand, value: Operand) {
        let pointee = self.pointee(address, RCX);
        let (opcode, register) = match update {
            Update::Replace => (XCHG, RAX),
            Update::Add => (XADD, RAX),
            Update::ReplaceIf(expected) => {
                self.load(RAX, expected);
                (CMPXCHG, RDX)
            }
        };
        self.load(register, value);
        self.code.raw(&[LOCK]);
        self.code.sized(bytes, opcode, register, pointee);
    }

    /// The table is a row of jumps, so that there is no data among the code.
    fn jump_among(&mut self, index: Operand, labels: &[Label]) {
        /// `lea rax, [rax + 4 * rax]`, `add rax, rcx` and `jmp rax`.
        const TO_ENTRY: &[u8] = &[0x48, 0x8d, 0x04, 0x80, 0x48, 0x01, 0xc8, 0xff, 0xe0];
        self.load(RAX, index);
        self.code.encode(Full, LEA, RCX, Place::Relative);
        self.code.raw(&(TO_ENTRY.len() as u32).to_le_bytes());
        self.code.raw(TO_ENTRY);
        labels.iter().for_each(|&label| self.code.jump(None, label));
    }
}
