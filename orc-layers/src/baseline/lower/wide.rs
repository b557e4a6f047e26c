//! Integers of 128 bits, as a low lane and a high one. Programs use them for full products.

use llvm_sys::LLVMOpcode::{self, *};
use smallvec::smallvec;

use super::{Lowering, binary};
use crate::baseline::lanes::{Lanes, Scalar, is_wide};
use crate::baseline::ops::Binary::{self, *};
use crate::baseline::ops::Sign::{Signed, Unsigned};
use crate::baseline::ops::{Body, Operand};
use crate::baseline::{Declined, Result};
use crate::llvm::Operation;

const UNKNOWN: Declined = Declined("an operation on 128 bits");

type Halves = [Operand; 2];

impl Body {
    fn wide_arithmetic(&mut self, operator: Binary, x: Halves, y: Halves) -> Result<Halves> {
        let ([low, high], count) = ([0, 1].map(|half| [x[half], y[half]]), y[0].as_constant());
        Ok(match (operator, count) {
            (And | Or | Xor, _) => [low, high].map(|pair| self.arithmetic(operator, 64, pair)),
            (Add | Subtract, _) => {
                let [low, carry] = self.checked(operator, Unsigned, 64, low);
                let high = self.arithmetic(operator, 64, high);
                [low, self.arithmetic(operator, 64, [high, carry])]
            }
            (Multiply, _) => {
                let mut high = self.arithmetic(MultiplyHigh(Unsigned), 64, low);
                for pair in [[x[0], y[1]], [x[1], y[0]]] {
                    let product = self.arithmetic(Multiply, 64, pair);
                    high = self.arithmetic(Add, 64, [high, product]);
                }
                [self.arithmetic(Multiply, 64, low), high]
            }
            (ShiftLeft, Some(count @ 64..)) => {
                [Operand::ZERO, self.with(operator, x[0], count - 64)]
            }
            (ShiftLeft, Some(count)) => {
                [self.with(operator, x[0], count), self.funnel(true, 64, [x[1], x[0], y[0]])]
            }
            (ShiftRight(sign), Some(count @ 64..)) => {
                [self.with(operator, x[1], count - 64), self.word_above(sign, x[1])]
            }
            (ShiftRight(_), Some(count)) => {
                [self.funnel(false, 64, [x[1], x[0], y[0]]), self.with(operator, x[1], count)]
            }
            _ => return Err(UNKNOWN),
        })
    }
}

impl<'a> Lowering<'a, '_> {
    fn halves(&mut self, operation: Operation<'a>, index: u32) -> Result<Halves> {
        self.lanes(operation.operand(index))?[..].try_into().map_err(|_| UNKNOWN)
    }

    /// Arithmetic or a conversion, whose result or operand is wide.
    pub(super) fn wide(&mut self, operation: Operation<'a>, opcode: LLVMOpcode) -> Result<Lanes> {
        let (source, result_type) = (operation.operand(0), operation.value().value_type());
        match opcode {
            LLVMTrunc if is_wide(source.value_type()) => {
                let [low, _] = self.halves(operation, 0)?;
                Ok(smallvec![self.body.cut(low, Scalar::of(result_type)?.bits)])
            }
            LLVMZExt | LLVMSExt if is_wide(result_type) => {
                let (sign, x) =
                    (if opcode == LLVMSExt { Signed } else { Unsigned }, self.scalar(source)?);
                let low = self.body.widen(sign, x, Scalar::of(source.value_type())?.bits);
                Ok(smallvec![low, self.body.word_above(sign, low)])
            }
            _ => {
                let operator = binary(opcode).ok_or(UNKNOWN)?;
                let (x, y) = (self.halves(operation, 0)?, self.halves(operation, 1)?);
                Ok(self.body.wide_arithmetic(operator, x, y)?[..].into())
            }
        }
    }
}
