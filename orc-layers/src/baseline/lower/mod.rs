//! From a function of LLVM IR to a [`Body`].

mod aggregates;
mod calls;
mod floats;
mod flow;
mod integers;
mod intrinsics;
mod memory;
mod wide;

use foldhash::HashMap;
use llvm_sys::LLVMOpcode::{self, *};
use smallvec::smallvec;

use self::calls::Caller;
use self::flow::Graph;
use super::constants::Output;
use super::lanes::{Lanes, Scalar, is_wide, lanes_of, member_count};
use super::ops::{Binary, Body, Op, Operand, Sign};
use super::{Declined, Result};
use crate::llvm::{Action, Function, Operation, Origin, Value};

const UNKNOWN: Declined = Declined("an instruction");

struct Lowering<'a, 'o> {
    function: Function<'a>,
    output: &'o mut Output<'a>,
    body: Body,
    /// Those of the arguments, and of the instructions so far. Many share their temporaries.
    values: HashMap<Value<'a>, Lanes>,
    graph: Graph<'a>,
    caller: Caller,
}

pub(super) fn lower<'a>(function: Function<'a>, output: &mut Output<'a>) -> Result<Body> {
    let (body, values, graph, caller) = Default::default();
    let mut lowering = Lowering { function, output, body, values, graph, caller };
    lowering.enter()?;
    lowering.blocks()?;
    Ok(lowering.body)
}

impl<'a> Lowering<'a, '_> {
    fn lanes(&mut self, value: Value<'a>) -> Result<Lanes> {
        if let Some(known) = self.values.get(&value) {
            return Ok(Lanes::from_slice(known));
        }
        let Some(count) = member_count(value.value_type()) else {
            return Ok(smallvec![self.output.constant(value)?]);
        };
        let mut lanes: Lanes =
            smallvec![Operand::ZERO; lanes_of(self.output.layout, value.value_type())?.len()];
        if !matches!(value.origin(), Origin::Zero) {
            lanes.clear();
            for index in 0..count {
                lanes.extend(
                    self.lanes(value.member(index).ok_or(Declined("a constant expression"))?)?,
                );
            }
        }
        Ok(lanes)
    }

    fn scalar(&mut self, value: Value<'a>) -> Result<Operand> {
        match self.lanes(value)?[..] {
            [only] => Ok(only),
            _ => Err(Declined("a vector in place of a scalar")),
        }
    }

    /// Applies `step` to the first `N` operands lane by lane, telling it the first one's type.
    fn lanewise<const N: usize>(
        &mut self,
        operation: Operation<'a>,
        mut step: impl FnMut(&mut Body, Scalar, [Operand; N]) -> Operand,
    ) -> Result<Lanes> {
        let scalar = Scalar::of(operation.operand(0).value_type())?;
        let mut operands = [const { Lanes::new_const() }; N];
        for (index, lanes) in (0..).zip(&mut operands) {
            *lanes = self.lanes(operation.operand(index))?;
        }
        let count = operands.iter().map(Lanes::len).max().unwrap_or(0);
        let lane = |index| operands.each_ref().map(|lanes| lane_or_only(lanes, index));
        Ok((0..count).map(|index| step(&mut self.body, scalar, lane(index))).collect())
    }

    /// Lowers an instruction that is neither a `phi` nor a terminator, and returns its value.
    fn operation(&mut self, operation: Operation<'a>) -> Result<Lanes> {
        match operation.action() {
            Action::Plain(opcode) => self.plain(operation, opcode),
            Action::Compare(predicate) => self.lanewise(operation, |body, scalar, operands| {
                body.satisfy(predicate, scalar.bits, operands)
            }),
            Action::CompareFloats(predicate) => self
                .lanewise(operation, |body, scalar, operands| {
                    body.floats_satisfy(predicate, scalar.width(), operands)
                }),
            Action::Address(pointee) => self.address(operation, pointee),
            Action::Allocate { element, alignment } => self.allocate(operation, element, alignment),
            Action::Atomic { opcode, is_sequential, alignment } => {
                self.atomic(operation, opcode, is_sequential, alignment)
            }
            Action::Modify { operator, alignment } => self.modify(operation, operator, alignment),
            Action::Shuffle(mask) => self.shuffle(operation, &mask),
            Action::ExtractMember(path) => self.extract_member(operation, path),
            Action::InsertMember(path) => self.insert_member(operation, path),
            Action::Call(call) => match call.callee().origin() {
                Origin::Global(global) if global.is_intrinsic() => {
                    self.intrinsic(operation, global.name())
                }
                Origin::Other => Err(Declined("inline assembly")),
                _ => self.call(operation, call),
            },
        }
    }

    fn plain(&mut self, operation: Operation<'a>, opcode: LLVMOpcode) -> Result<Lanes> {
        match opcode {
            LLVMLoad => self.load(operation),
            LLVMStore => self.store(operation),
            LLVMFreeze => self.lanes(operation.operand(0)),
            LLVMSelect => self.select(operation),
            LLVMBitCast => self.reinterpret(operation),
            LLVMExtractElement => self.extract_lane(operation),
            LLVMInsertElement => self.insert_lane(operation),
            LLVMFRem => self.float_remainder(operation),
            LLVMFNeg => self.lanewise(operation, |body, scalar, [x]| body.negate_float(scalar, x)),
            _ if operation.operand_count() == 0 => Err(UNKNOWN),
            _ if [operation.value(), operation.operand(0)]
                .iter()
                .any(|it| is_wide(it.value_type())) =>
            {
                self.wide(operation, opcode)
            }
            _ => match binary(opcode) {
                Some(operator) => self.lanewise(operation, |body, scalar, operands| {
                    body.arithmetic(operator, scalar.bits, operands)
                }),
                None => self.convert(operation, opcode),
            },
        }
    }

    fn convert(&mut self, operation: Operation<'a>, opcode: LLVMOpcode) -> Result<Lanes> {
        let step: fn(&mut Body, Scalar, Scalar, Operand) -> Operand = match opcode {
            LLVMTrunc | LLVMZExt | LLVMPtrToInt | LLVMPtrToAddr | LLVMIntToPtr => {
                |body, from, to, x| if to.bits < from.bits { body.cut(x, to.bits) } else { x }
            }
            LLVMSExt => |body, from, to, x| {
                let word = body.spread_sign(x, from.bits);
                body.cut(word, to.bits)
            },
            LLVMSIToFP => |body, from, to, x| body.integer_to_float(Sign::Signed, from, to, x),
            LLVMUIToFP => |body, from, to, x| body.integer_to_float(Sign::Unsigned, from, to, x),
            LLVMFPToSI => |body, from, to, x| body.float_to_integer(Sign::Signed, from, to, x),
            LLVMFPToUI => |body, from, to, x| body.float_to_integer(Sign::Unsigned, from, to, x),
            LLVMFPExt | LLVMFPTrunc => |body, from, _, x| body.resize_float(from, x),
            _ => return Err(UNKNOWN),
        };
        let to = Scalar::of(operation.value().value_type())?;
        self.lanewise(operation, |body, from, [x]| step(body, from, to, x))
    }

    fn push(&mut self, op: Op) {
        self.body.ops.push(op);
    }
}

/// A scalar that is used with vectors stands for each of their lanes.
fn lane_or_only(lanes: &Lanes, index: usize) -> Operand {
    lanes[if lanes.len() == 1 { 0 } else { index }]
}

fn binary(opcode: LLVMOpcode) -> Option<Binary> {
    Some(match opcode {
        LLVMAdd => Binary::Add,
        LLVMSub => Binary::Subtract,
        LLVMMul => Binary::Multiply,
        LLVMUDiv => Binary::Divide(Sign::Unsigned),
        LLVMSDiv => Binary::Divide(Sign::Signed),
        LLVMURem => Binary::Remainder(Sign::Unsigned),
        LLVMSRem => Binary::Remainder(Sign::Signed),
        LLVMAnd => Binary::And,
        LLVMOr => Binary::Or,
        LLVMXor => Binary::Xor,
        LLVMShl => Binary::ShiftLeft,
        LLVMLShr => Binary::ShiftRight(Sign::Unsigned),
        LLVMAShr => Binary::ShiftRight(Sign::Signed),
        LLVMFAdd => Binary::AddFloats,
        LLVMFSub => Binary::SubtractFloats,
        LLVMFMul => Binary::MultiplyFloats,
        LLVMFDiv => Binary::DivideFloats,
        _ => return None,
    })
}
