//! The intrinsics that front ends and optimisers commonly use.

use smallvec::{SmallVec, smallvec};

use super::Lowering;
use super::calls::VA_LIST;
use crate::baseline::lanes::{Lanes, Scalar};
use crate::baseline::ops::Binary::{self, *};
use crate::baseline::ops::Sign::{self, Signed, Unsigned};
use crate::baseline::ops::{Body, Op, Operand, Registers, Relation, Unary};
use crate::baseline::{Declined, Result, require};
use crate::llvm::Operation;

/// Longer runs of memory are left to the C library.
const LONGEST_INLINE: u64 = 64;
const UNKNOWN: Declined = Declined("an intrinsic");

/// How two integers are made one.
#[derive(Clone, Copy)]
enum Combination {
    Arithmetic(Binary),
    Preference(Relation),
}

impl Combination {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "add" => Self::Arithmetic(Add),
            "mul" => Self::Arithmetic(Multiply),
            "and" => Self::Arithmetic(And),
            "or" => Self::Arithmetic(Or),
            "xor" => Self::Arithmetic(Xor),
            "umin" => Self::Preference(Relation::Less(Unsigned)),
            "smin" => Self::Preference(Relation::Less(Signed)),
            "umax" => Self::Preference(Relation::AtLeast(Unsigned)),
            "smax" => Self::Preference(Relation::AtLeast(Signed)),
            _ => return None,
        })
    }

    fn apply(self, body: &mut Body, bits: u32, operands: [Operand; 2]) -> Operand {
        match self {
            Self::Arithmetic(operator) => body.arithmetic(operator, bits, operands),
            Self::Preference(relation) => body.prefer(relation, bits, operands),
        }
    }
}

fn signed_operator(name: &str) -> Result<(Binary, Sign)> {
    Ok(match name {
        "uadd" => (Add, Unsigned),
        "sadd" => (Add, Signed),
        "usub" => (Subtract, Unsigned),
        "ssub" => (Subtract, Signed),
        "umul" => (Multiply, Unsigned),
        "smul" => (Multiply, Signed),
        _ => return Err(UNKNOWN),
    })
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn intrinsic(&mut self, call: Operation<'a>, name: &[u8]) -> Result<Lanes> {
        let words: SmallVec<[_; 6]> =
            str::from_utf8(name).map_err(|_| UNKNOWN)?.split('.').skip(1).collect();
        // The last word is a type. Matching the number of words keeps `fabs` apart from `fabs.new`.
        match words[..] {
            ["assume" | "donothing" | "sideeffect"]
            | ["prefetch" | "va_end", _]
            | ["lifetime", _, _]
            | ["experimental", "noalias", "scope", "decl"] => {}
            ["trap"] => self.push(Op::Trap),
            ["va_start", _] => {
                let list = self.scalar(call.operand(0))?;
                self.start_variadic(list)?;
            }
            ["va_copy", _] => {
                let (to, from) = (self.scalar(call.operand(0))?, self.scalar(call.operand(1))?);
                self.body.copy_memory(to, from, VA_LIST);
            }
            ["memcpy", "p0", "p0", _] => self.move_memory(call, "memcpy")?,
            ["memmove", "p0", "p0", _] => self.move_memory(call, "memmove")?,
            ["memset", "p0", _] => self.move_memory(call, "memset")?,
            _ => return self.valued_intrinsic(call, &words),
        }
        Ok(Lanes::new())
    }

    fn valued_intrinsic(&mut self, call: Operation<'a>, words: &[&str]) -> Result<Lanes> {
        match *words {
            ["expect", _] => self.lanes(call.operand(0)),
            ["abs", _] => self.lanewise(call, |body, it, [x]| body.magnitude(x, it.bits)),
            ["bswap", _] => self.lanewise(call, |body, it, [x]| body.swap_bytes(x, it.bits)),
            ["ctlz", _] => self.lanewise(call, |body, it, [x]| body.leading_zeros(x, it.bits)),
            ["cttz", _] => self.lanewise(call, |body, it, [x]| body.trailing_zeros(x, it.bits)),
            ["ctpop", _] => self.lanewise(call, |body, _, [x]| body.count_ones(x)),
            [name @ ("fshl" | "fshr"), _] => {
                self.lanewise(call, |body, it, all| body.funnel(name == "fshl", it.bits, all))
            }
            [name @ ("umin" | "smin" | "umax" | "smax"), _] => {
                let choice = Combination::named(name).ok_or(UNKNOWN)?;
                self.lanewise(call, |body, it, both| choice.apply(body, it.bits, both))
            }
            [name @ ("ucmp" | "scmp"), _, _] => {
                let (sign, result) =
                    (if name == "scmp" { Signed } else { Unsigned }, call.value().value_type());
                let bits = Scalar::of(result)?.bits;
                self.lanewise(call, |body, it, both| {
                    let order = body.order(sign, it.bits, both);
                    body.cut(order, bits)
                })
            }
            [name, "sat", _] => {
                let (operator, sign) = signed_operator(name)?;
                self.lanewise(call, |body, it, both| body.saturating(operator, sign, it.bits, both))
            }
            [name, "with", "overflow", _] => {
                let ((operator, sign), mut flags) = (signed_operator(name)?, Lanes::new());
                let mut results = self.lanewise(call, |body, it, both| {
                    let [result, overflows] = body.checked(operator, sign, it.bits, both);
                    flags.push(overflows);
                    result
                })?;
                results.extend(flags);
                Ok(results)
            }
            ["vector", "reduce", name, _] => {
                let (combination, vector) =
                    (Combination::named(name).ok_or(UNKNOWN)?, call.operand(0));
                let (bits, lanes) = (Scalar::of(vector.value_type())?.bits, self.lanes(vector)?);
                let combine = |x, y| combination.apply(&mut self.body, bits, [x, y]);
                Ok(lanes.into_iter().reduce(combine).into_iter().collect())
            }
            ["load", "relative", _] => self.load_relative(call),
            ["fabs", _] => self.lanewise(call, |body, it, [x]| body.float_magnitude(it, x)),
            ["copysign", _] => self.lanewise(call, Body::copy_sign),
            ["sqrt", _] => {
                self.lanewise(call, |body, it, [x]| body.unary(Unary::SquareRoot(it.width()), x))
            }
            ["fmuladd", _] => self.multiply_and_add(call),
            _ => Err(UNKNOWN),
        }
    }

    /// One of C's three functions, which all take a destination, a source and a length.
    fn move_memory(&mut self, call: Operation<'a>, routine: &'static str) -> Result<()> {
        let [to, from, length] = [0, 1, 2].map(|index| self.scalar(call.operand(index)));
        let (to, from, length) = (to?, from?, length?);
        match (routine, from.as_constant(), length.as_constant()) {
            ("memcpy", _, Some(length @ ..=LONGEST_INLINE)) => {
                self.body.copy_memory(to, from, length)
            }
            ("memset", Some(byte), Some(length @ ..=LONGEST_INLINE)) => {
                self.body.fill_memory(to, byte as u8, length)
            }
            _ => {
                let arguments =
                    Registers { integers: smallvec![to, from, length], ..Default::default() };
                let routine = self.output.routine(routine)?;
                self.body.call_routine(routine, arguments, Registers::default());
            }
        }
        Ok(())
    }

    fn load_relative(&mut self, call: Operation<'a>) -> Result<Lanes> {
        let bits = Scalar::of(call.operand(1).value_type())?.bits;
        self.lanewise(call, |body, _, [table, offset]| {
            let offset = body.spread_sign(offset, bits);
            let entry = body.arithmetic(Add, 64, [table, offset]);
            let distance = body.unary(Unary::Load(4), entry);
            let distance = body.spread_sign(distance, 32);
            body.arithmetic(Add, 64, [table, distance])
        })
    }

    /// A function's results must not change when it moves up a tier, where LLVM fuses if it can.
    fn multiply_and_add(&mut self, call: Operation<'a>) -> Result<Lanes> {
        let [cpu, features] =
            ["target-cpu", "target-features"].map(|key| self.function.text_attribute(key));
        let can_fuse =
            |switch: &[u8]| switch.starts_with(b"+fma") || switch.starts_with(b"+avx512");
        let is_basic = matches!(cpu, b"x86-64" | b"x86-64-v2") && !features.is_empty();
        require(
            is_basic && !features.split(|&byte| byte == b',').any(can_fuse),
            "a fused multiplication",
        )?;
        self.lanewise(call, |body, it, [x, y, z]| {
            let product = body.binary(MultiplyFloats, it.width(), [x, y]);
            body.binary(AddFloats, it.width(), [product, z])
        })
    }
}
