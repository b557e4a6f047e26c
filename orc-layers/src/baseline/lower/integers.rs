//! Integers of any width up to 64, made from steps on words.

use llvm_sys::LLVMIntPredicate::{self, *};

use crate::baseline::constants::sign_extended;
use crate::baseline::ops::Binary::{self, *};
use crate::baseline::ops::Sign::{self, Signed, Unsigned};
use crate::baseline::ops::{Body, Operand, Relation, Test, Unary, Width};

pub(super) fn all_ones(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}

/// Whether a step can read exactly so many bits.
fn is_native(bits: u32) -> bool {
    bits == 32 || bits == 64
}

impl Body {
    /// Clears all but the lowest `bits`.
    pub(super) fn cut(&mut self, x: Operand, bits: u32) -> Operand {
        match x.as_constant() {
            Some(known) => Operand::constant(known & all_ones(bits)),
            None if bits == 64 => x,
            None => self.unary(Unary::Extend(Unsigned, bits), x),
        }
    }

    /// The same number as a signed word.
    pub(super) fn spread_sign(&mut self, x: Operand, bits: u32) -> Operand {
        match x.as_constant() {
            Some(known) => Operand::constant(sign_extended(known, bits)),
            None if bits == 64 => x,
            None => self.unary(Unary::Extend(Signed, bits), x),
        }
    }

    pub(super) fn widen(&mut self, sign: Sign, x: Operand, bits: u32) -> Operand {
        if sign == Signed { self.spread_sign(x, bits) } else { x }
    }

    /// What would extend a word to 128 bits.
    pub(super) fn word_above(&mut self, sign: Sign, word: Operand) -> Operand {
        if sign == Signed { self.with(ShiftRight(sign), word, 63) } else { Operand::ZERO }
    }

    /// A step on a whole word and a constant.
    pub(super) fn with(&mut self, operator: Binary, x: Operand, constant: u64) -> Operand {
        self.arithmetic(operator, 64, [x, Operand::constant(constant)])
    }

    pub(super) fn arithmetic(
        &mut self,
        operator: Binary,
        bits: u32,
        [x, y]: [Operand; 2],
    ) -> Operand {
        let free = match (operator, y.as_constant()) {
            (Add, Some(offset)) if bits == 64 => x.displaced(offset),
            (Multiply, Some(1)) | (Or | ShiftLeft | ShiftRight(_), Some(0)) => Some(x),
            _ => None,
        };
        if let Some(result) = free {
            return result;
        }
        let operands = match operator {
            _ if is_native(bits) => return self.binary(operator, Width::holding(bits), [x, y]),
            Divide(Signed) | Remainder(Signed) => [x, y].map(|it| self.spread_sign(it, bits)),
            ShiftRight(Signed) => [self.spread_sign(x, bits), y],
            _ => [x, y],
        };
        let result = self.binary(operator, Width::holding(bits), operands);
        match operator {
            And | Or | Xor | Divide(Unsigned) | Remainder(Unsigned) | ShiftRight(Unsigned) => {
                result
            }
            _ => self.cut(result, bits),
        }
    }

    pub(super) fn test(&mut self, relation: Relation, bits: u32, operands: [Operand; 2]) -> Test {
        let operands = match relation {
            Relation::Less(Signed) | Relation::AtLeast(Signed) if !is_native(bits) => {
                operands.map(|it| self.spread_sign(it, bits))
            }
            _ => operands,
        };
        Test { relation, width: Width::holding(bits), operands }
    }

    pub(super) fn compare(
        &mut self,
        relation: Relation,
        bits: u32,
        operands: [Operand; 2],
    ) -> Operand {
        let Test { relation, width, operands } = self.test(relation, bits, operands);
        self.binary(Compare(relation), width, operands)
    }

    pub(super) fn satisfy(
        &mut self,
        predicate: LLVMIntPredicate,
        bits: u32,
        [x, y]: [Operand; 2],
    ) -> Operand {
        let (relation, operands) = match predicate {
            LLVMIntEQ => (Relation::Equal, [x, y]),
            LLVMIntNE => (Relation::NotEqual, [x, y]),
            LLVMIntULT => (Relation::Less(Unsigned), [x, y]),
            LLVMIntUGT => (Relation::Less(Unsigned), [y, x]),
            LLVMIntUGE => (Relation::AtLeast(Unsigned), [x, y]),
            LLVMIntULE => (Relation::AtLeast(Unsigned), [y, x]),
            LLVMIntSLT => (Relation::Less(Signed), [x, y]),
            LLVMIntSGT => (Relation::Less(Signed), [y, x]),
            LLVMIntSGE => (Relation::AtLeast(Signed), [x, y]),
            LLVMIntSLE => (Relation::AtLeast(Signed), [y, x]),
        };
        self.compare(relation, bits, operands)
    }

    /// `x` if it stands in that relation to `y`, or else `y`.
    pub(super) fn prefer(
        &mut self,
        relation: Relation,
        bits: u32,
        [x, y]: [Operand; 2],
    ) -> Operand {
        let holds = self.compare(relation, bits, [x, y]);
        self.select(holds, x, y)
    }

    pub(super) fn is_negative(&mut self, x: Operand, bits: u32) -> Operand {
        self.with(ShiftRight(Unsigned), x, u64::from(bits - 1))
    }

    pub(super) fn magnitude(&mut self, x: Operand, bits: u32) -> Operand {
        let (is_negative, negated) =
            (self.is_negative(x, bits), self.arithmetic(Subtract, bits, [Operand::ZERO, x]));
        self.select(is_negative, negated, x)
    }

    /// -1, 0 or 1, as a word.
    pub(super) fn order(&mut self, sign: Sign, bits: u32, [x, y]: [Operand; 2]) -> Operand {
        let both = [[y, x], [x, y]].map(|pair| self.compare(Relation::Less(sign), bits, pair));
        self.arithmetic(Subtract, 64, both)
    }

    /// The wrapped result of an addition, subtraction or multiplication, and whether it is wrong.
    pub(super) fn checked(
        &mut self,
        operator: Binary,
        sign: Sign,
        bits: u32,
        [x, y]: [Operand; 2],
    ) -> [Operand; 2] {
        let result = self.arithmetic(operator, bits, [x, y]);
        let overflows = match (operator, sign) {
            (Add, Unsigned) => self.compare(Relation::Less(sign), bits, [result, x]),
            (Subtract, Unsigned) => self.compare(Relation::Less(sign), bits, [x, y]),
            // The result must lie on the side of `x` that the sign of `y` says.
            (Add | Subtract, Signed) => {
                let pair = if operator == Add { [result, x] } else { [x, result] };
                let sides =
                    [self.compare(Relation::Less(sign), bits, pair), self.is_negative(y, bits)];
                self.arithmetic(Xor, 64, sides)
            }
            // The whole product must be the result, extended.
            _ => {
                let [x, y, extended] = [x, y, result].map(|it| self.widen(sign, it, bits));
                let product =
                    [Multiply, MultiplyHigh(sign)].map(|it| self.arithmetic(it, 64, [x, y]));
                let filler = self.word_above(sign, extended);
                let wrong = [[product[0], extended], [product[1], filler]];
                let wrong = wrong.map(|pair| self.compare(Relation::NotEqual, 64, pair));
                self.arithmetic(Or, 64, wrong)
            }
        };
        [result, overflows]
    }

    pub(super) fn saturating(
        &mut self,
        operator: Binary,
        sign: Sign,
        bits: u32,
        operands: [Operand; 2],
    ) -> Operand {
        let [result, overflows] = self.checked(operator, sign, bits, operands);
        let limit = match (sign, operator) {
            (Unsigned, Add) => Operand::constant(all_ones(bits)),
            (Unsigned, _) => Operand::ZERO,
            // The greatest number, or for a negative operand the one after it.
            (Signed, _) => {
                let is_negative = self.is_negative(operands[0], bits);
                self.with(Add, is_negative, all_ones(bits) >> 1)
            }
        };
        self.select(overflows, limit, result)
    }

    /// Shifts the number that `high` and `low` make together, and keeps the half that it moves to.
    pub(super) fn funnel(
        &mut self,
        is_left: bool,
        bits: u32,
        [high, low, count]: [Operand; 3],
    ) -> Operand {
        let size = Operand::constant(bits.into());
        let count = match count.as_constant() {
            Some(known) => Operand::constant(known % u64::from(bits)),
            None => self.arithmetic(Remainder(Unsigned), 64, [count, size]),
        };
        let rest = self.arithmetic(Subtract, 64, [size, count]);
        let (up, down, unmoved) = if is_left { (count, rest, high) } else { (rest, count, low) };
        let parts = [
            self.arithmetic(ShiftLeft, bits, [high, up]),
            self.arithmetic(ShiftRight(Unsigned), bits, [low, down]),
        ];
        let joined = self.arithmetic(Or, bits, parts);
        self.select(count, joined, unmoved)
    }

    pub(super) fn swap_bytes(&mut self, x: Operand, bits: u32) -> Operand {
        let swapped = self.unary(Unary::SwapBytes, x);
        self.with(ShiftRight(Unsigned), swapped, u64::from(64 - bits))
    }

    pub(super) fn leading_zeros(&mut self, x: Operand, bits: u32) -> Operand {
        let highest = self.unary(Unary::HighestBit, x);
        let count =
            self.arithmetic(Subtract, 64, [Operand::constant(u64::from(bits - 1)), highest]);
        self.select(x, count, Operand::constant(bits.into()))
    }

    pub(super) fn trailing_zeros(&mut self, x: Operand, bits: u32) -> Operand {
        let count = self.unary(Unary::LowestBit, x);
        self.select(x, count, Operand::constant(bits.into()))
    }

    /// Sums neighbouring fields of 1, 2 and 4 bits, and then all the bytes.
    pub(super) fn count_ones(&mut self, mut x: Operand) -> Operand {
        for (field, mask) in [(1, u64::MAX / 3), (2, u64::MAX / 5), (4, u64::MAX / 17)] {
            let upper = self.with(ShiftRight(Unsigned), x, field);
            let halves = [x, upper].map(|it| self.with(And, it, mask));
            x = self.arithmetic(Add, 64, halves);
        }
        let sums = self.with(Multiply, x, u64::MAX / 255);
        self.with(ShiftRight(Unsigned), sums, 56)
    }
}
