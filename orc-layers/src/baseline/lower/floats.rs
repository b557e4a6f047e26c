//! Floats: comparisons, conversions and signs.

use llvm_sys::LLVMRealPredicate::{self, *};

use super::Lowering;
use super::integers::all_ones;
use crate::baseline::Result;
use crate::baseline::lanes::{Lanes, Scalar};
use crate::baseline::ops::Binary::*;
use crate::baseline::ops::FloatRelation::*;
use crate::baseline::ops::{Body, Operand, Registers, Sign, Unary, Width};
use crate::llvm::Operation;

fn sign_bit(float: Scalar) -> u64 {
    1 << (float.bits - 1)
}

impl Body {
    pub(super) fn floats_satisfy(
        &mut self,
        predicate: LLVMRealPredicate,
        width: Width,
        [x, y]: [Operand; 2],
    ) -> Operand {
        let (relation, operands) = match predicate {
            LLVMRealPredicateFalse => return Operand::ZERO,
            LLVMRealPredicateTrue => return Operand::constant(1),
            LLVMRealOGT | LLVMRealULE => (Greater, [x, y]),
            LLVMRealOLT | LLVMRealUGE => (Greater, [y, x]),
            LLVMRealOGE | LLVMRealULT => (AtLeast, [x, y]),
            LLVMRealOLE | LLVMRealUGT => (AtLeast, [y, x]),
            LLVMRealUEQ | LLVMRealONE | LLVMRealOEQ | LLVMRealUNE => (EqualOrUnordered, [x, y]),
            LLVMRealUNO | LLVMRealORD => (Unordered, [x, y]),
        };
        let mut holds = self.binary(CompareFloats(relation), width, operands);
        if matches!(predicate, LLVMRealOEQ | LLVMRealUNE) {
            let is_unordered = self.binary(CompareFloats(Unordered), width, operands);
            holds = self.arithmetic(Xor, 64, [holds, is_unordered]);
        }
        let is_opposite = matches!(
            predicate,
            LLVMRealULE
                | LLVMRealUGE
                | LLVMRealULT
                | LLVMRealUGT
                | LLVMRealONE
                | LLVMRealUNE
                | LLVMRealORD
        );
        if is_opposite { self.with(Xor, holds, 1) } else { holds }
    }

    pub(super) fn negate_float(&mut self, float: Scalar, x: Operand) -> Operand {
        self.with(Xor, x, sign_bit(float))
    }

    pub(super) fn float_magnitude(&mut self, float: Scalar, x: Operand) -> Operand {
        self.with(And, x, all_ones(float.bits - 1))
    }

    pub(super) fn copy_sign(&mut self, float: Scalar, [x, y]: [Operand; 2]) -> Operand {
        let parts = [self.float_magnitude(float, x), self.with(And, y, sign_bit(float))];
        self.arithmetic(Or, 64, parts)
    }

    pub(super) fn resize_float(&mut self, from: Scalar, x: Operand) -> Operand {
        self.unary(Unary::ResizeFloat(from.width()), x)
    }

    pub(super) fn integer_to_float(
        &mut self,
        sign: Sign,
        from: Scalar,
        to: Scalar,
        x: Operand,
    ) -> Operand {
        let word = self.widen(sign, x, from.bits);
        let as_signed = self.unary(Unary::ToFloat(to.width()), word);
        if sign == Sign::Signed || from.bits < 64 {
            return as_signed;
        }
        // Half of it is in range. Keeping its lowest bit makes that half round as the whole would.
        let parts = [self.with(ShiftRight(Sign::Unsigned), x, 1), self.with(And, x, 1)];
        let half = self.arithmetic(Or, 64, parts);
        let half = self.unary(Unary::ToFloat(to.width()), half);
        let (is_large, whole) =
            (self.is_negative(x, 64), self.binary(AddFloats, to.width(), [half, half]));
        self.select(is_large, whole, as_signed)
    }

    pub(super) fn float_to_integer(
        &mut self,
        sign: Sign,
        from: Scalar,
        to: Scalar,
        x: Operand,
    ) -> Operand {
        const HALF_RANGE: u64 = 1 << 63;
        let as_signed = self.unary(Unary::FromFloat(from.width()), x);
        if sign == Sign::Signed || to.bits < 64 {
            return self.cut(as_signed, to.bits);
        }
        let half_range = match from.width() {
            Width::Half => (HALF_RANGE as f32).to_bits().into(),
            Width::Full => (HALF_RANGE as f64).to_bits(),
        };
        let excess = self.binary(SubtractFloats, from.width(), [x, Operand::constant(half_range)]);
        let excess = self.unary(Unary::FromFloat(from.width()), excess);
        let (is_large, whole) =
            (self.is_negative(as_signed, 64), self.with(Or, excess, HALF_RANGE));
        self.select(is_large, whole, as_signed)
    }
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn float_remainder(&mut self, operation: Operation<'a>) -> Result<Lanes> {
        let is_double = Scalar::of(operation.value().value_type())?.width() == Width::Full;
        let routine = self.output.routine(if is_double { "fmod" } else { "fmodf" })?;
        self.lanewise(operation, |body, float, operands: [Operand; 2]| {
            let result = body.temp();
            let arguments = Registers { floats: operands.into(), ..Default::default() };
            let results = Registers { floats: smallvec::smallvec![result], ..Default::default() };
            body.call_routine(routine, arguments, results);
            body.cut(result.into(), float.bits)
        })
    }
}
