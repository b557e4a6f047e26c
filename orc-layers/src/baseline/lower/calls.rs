//! Calls, parameters and results, by the System V convention for x86-64.
//!
//! The front end has lowered C's structures already. What is left is to deal each lane to the next
//! register of its kind, or else to the next word of the stack.

use std::mem::discriminant;
use std::sync::LazyLock;

use llvm_sys::LLVMOpcode::LLVMRet;
use smallvec::{SmallVec, smallvec};

use super::Lowering;
use crate::baseline::lanes::{Lanes, Scalar, lanes_of};
use crate::baseline::ops::{self, Base, Body, Op, Operand, Registers, Temp};
use crate::baseline::{Declined, Result, require};
use crate::llvm::{Attribute, Call, Operation, Passing, Position, Type};

/// How many integer and float registers carry arguments, and results.
const ARGUMENT_REGISTERS: [usize; 2] = [6, 8];
const RESULT_REGISTERS: [usize; 2] = [2, 2];
/// The saved frame pointer and the return address lie below the arguments.
const FIRST_INCOMING: i64 = 16;
/// Each argument register, as `va_arg` finds it: the integers, and then the floats at 16 bytes each.
const SAVED_INTEGERS: usize = 8 * ARGUMENT_REGISTERS[0];
const SAVE_AREA: usize = SAVED_INTEGERS + 16 * ARGUMENT_REGISTERS[1];
pub(super) const VA_LIST: u64 = 24;
/// Copying takes steps in proportion to it.
const LARGEST_COPIED: u64 = 1024;

const UNUSUAL: Declined = Declined("a way of passing a value");

/// What the function being lowered has had from its caller.
#[derive(Default)]
pub(super) struct Caller {
    /// It has to be returned.
    result_pointer: Option<Operand>,
    /// The four fields that `va_start` fills in.
    variadic: Option<[Operand; 4]>,
}

impl<T> Registers<T> {
    /// Those of the kind that `scalar` needs, unless all of the `limits` are taken.
    fn with_room(&mut self, scalar: Scalar, limits: [usize; 2]) -> Option<&mut SmallVec<[T; 2]>> {
        let kind = if scalar.is_float { &mut self.floats } else { &mut self.integers };
        (kind.len() < limits[usize::from(scalar.is_float)]).then_some(kind)
    }
}

/// The part of the stack that holds arguments.
struct Overflow {
    start: Operand,
    size: u64,
}

impl Overflow {
    fn take(&mut self, size: u64, alignment: u64) -> Result<Operand> {
        require(size <= LARGEST_COPIED && alignment <= 16, "a large argument")?;
        let offset = self.size.next_multiple_of(alignment.max(8));
        self.size = offset + size.max(1).next_multiple_of(8);
        self.start.displaced(offset).ok_or(UNUSUAL)
    }
}

impl Body {
    pub(super) fn call_routine(
        &mut self,
        callee: Operand,
        arguments: Registers<Operand>,
        results: Registers<Temp>,
    ) {
        let call = ops::Call { callee, arguments, is_variadic: false, results: Some(results) };
        self.ops.push(Op::Call(Box::new(call)));
    }
}

impl<'a> Lowering<'a, '_> {
    fn scalars(&self, passed: Type<'a>, passing: Passing<'a>) -> Result<SmallVec<[Scalar; 2]>> {
        let lanes = lanes_of(self.output.layout, passed)?;
        require(!lanes.iter().any(|lane| lane.is_fragment), "a large value that crosses a call")?;
        require(!matches!(passing, Passing::Other), UNUSUAL.0)?;
        Ok(lanes.iter().map(|lane| lane.scalar).collect())
    }

    fn take_copy(
        &self,
        stack: &mut Overflow,
        pointee: Type<'a>,
        alignment: Option<u64>,
    ) -> Result<Operand> {
        let layout = self.output.layout;
        // Left to itself, LLVM aligns the copy as its type, and to at least a word.
        stack.take(layout.stride(pointee), alignment.unwrap_or_else(|| layout.alignment(pointee)))
    }

    pub(super) fn enter(&mut self) -> Result<()> {
        let mut parameters = Registers::default();
        let mut stack =
            Overflow { start: Operand { base: Base::Frame, offset: FIRST_INCOMING }, size: 0 };
        for (number, argument) in (0..).zip(self.function.arguments()) {
            let passing = self.function.passing(Position::Parameter(number));
            let mut lanes = Lanes::new();
            for scalar in self.scalars(argument.value_type(), passing)? {
                lanes.push(if let Passing::Copied { pointee, alignment } = passing {
                    self.take_copy(&mut stack, pointee, alignment)?
                } else if let Some(registers) = parameters.with_room(scalar, ARGUMENT_REGISTERS) {
                    let temp = self.body.temp();
                    registers.push(temp);
                    self.body.cut(temp.into(), scalar.bits)
                } else {
                    self.body.load(stack.take(8, 8)?, 0, scalar)
                });
            }
            if let Passing::ResultPointer = passing {
                self.caller.result_pointer = lanes.first().copied();
            }
            self.values.insert(argument, lanes);
        }
        let save_area =
            self.function.is_variadic().then(|| self.body.variable(SAVE_AREA as u64, 16));
        let save_area = save_area.transpose()?;
        if let Some(save_area) = save_area {
            let offsets =
                [8 * parameters.integers.len(), SAVED_INTEGERS + 16 * parameters.floats.len()];
            let [integers, floats] = offsets.map(|offset| Operand::constant(offset as u64));
            self.caller.variadic = Some([integers, floats, stack.take(8, 8)?, save_area]);
        }
        self.body.ops.insert(0, Op::Enter { parameters: Box::new(parameters), save_area });
        Ok(())
    }

    pub(super) fn start_variadic(&mut self, list: Operand) -> Result<()> {
        let fields = self.caller.variadic.ok_or(UNUSUAL)?;
        for (value, (offset, bytes)) in fields.into_iter().zip([(0, 4), (4, 4), (8, 8), (16, 8)]) {
            self.body.store(list, offset, bytes, value);
        }
        Ok(())
    }

    fn extended(&mut self, lane: Operand, scalar: Scalar, passing: Passing<'a>) -> Operand {
        if let Passing::SignExtended = passing {
            self.body.spread_sign(lane, scalar.bits)
        } else {
            lane
        }
    }

    pub(super) fn leave(&mut self, operation: Operation<'a>) -> Result<()> {
        if matches!(self.body.ops.last(), Some(Op::Call(call)) if call.results.is_none()) {
            return Ok(());
        }
        let mut results = Registers::default();
        results.integers.extend(self.caller.result_pointer);
        if operation.operand_count() == 1 {
            let (value, passing) = (operation.operand(0), self.function.passing(Position::Result));
            for (scalar, lane) in
                self.scalars(value.value_type(), passing)?.into_iter().zip(self.lanes(value)?)
            {
                let lane = self.extended(lane, scalar, passing);
                results.with_room(scalar, RESULT_REGISTERS).ok_or(UNUSUAL)?.push(lane);
            }
        }
        self.push(Op::Return(Box::new(results)));
        Ok(())
    }

    pub(super) fn call(&mut self, operation: Operation<'a>, call: Call<'a>) -> Result<Lanes> {
        static RETURNS_TWICE: LazyLock<Attribute> =
            LazyLock::new(|| Attribute::named("returns_twice"));
        // On the second return, a slot may have gone to another temporary.
        require(call.is_ordinary() && !call.has(*RETURNS_TWICE), "a kind of call")?;
        let (callee, is_variadic) = (self.scalar(call.callee())?, call.is_variadic());
        let (arguments, stack_size) = self.pass_arguments(operation, call)?;
        self.body.outgoing = self.body.outgoing.max(stack_size);

        let scalars =
            self.scalars(operation.value().value_type(), call.passing(Position::Result))?;
        let (mut results, mut temps) = (Registers::default(), SmallVec::<[Temp; 2]>::new());
        for &scalar in &scalars {
            temps.push(self.body.temp());
            results
                .with_room(scalar, RESULT_REGISTERS)
                .ok_or(UNUSUAL)?
                .extend(temps.last().copied());
        }
        let is_last = stack_size == 0 && self.can_take_our_place(operation, call);
        let results = (!is_last).then_some(results);
        self.push(Op::Call(Box::new(ops::Call { callee, arguments, is_variadic, results })));
        if is_last {
            return Ok(smallvec![]);
        }
        Ok(temps
            .into_iter()
            .zip(scalars)
            .map(|(temp, scalar)| self.body.cut(temp.into(), scalar.bits))
            .collect())
    }

    /// Stores the arguments that go on the stack. Returns the others, and the room that those take.
    fn pass_arguments(
        &mut self,
        operation: Operation<'a>,
        call: Call<'a>,
    ) -> Result<(Registers<Operand>, u64)> {
        let mut arguments = Registers::default();
        let mut stack = Overflow { start: Base::Stack.into(), size: 0 };
        for number in 0..call.argument_count() {
            let (value, passing) =
                (operation.operand(number), call.passing(Position::Parameter(number)));
            for (scalar, lane) in
                self.scalars(value.value_type(), passing)?.into_iter().zip(self.lanes(value)?)
            {
                let lane = self.extended(lane, scalar, passing);
                if let Passing::Copied { pointee, alignment } = passing {
                    let copy = self.take_copy(&mut stack, pointee, alignment)?;
                    self.body.copy_memory(copy, lane, self.output.layout.stride(pointee));
                } else if let Some(registers) = arguments.with_room(scalar, ARGUMENT_REGISTERS) {
                    registers.push(lane);
                } else {
                    self.body.store(stack.take(8, 8)?, 0, 8, lane);
                }
            }
        }
        Ok((arguments, stack.size))
    }

    /// Optimised programs count on such calls to use no stack, as they do with LLVM at level 0.
    fn can_take_our_place(&self, operation: Operation<'a>, call: Call<'a>) -> bool {
        let returns_it = |exit: Operation<'a>| {
            exit.opcode() == LLVMRet
                && (exit.operand_count() == 0 || exit.operand(0) == operation.value())
        };
        let extension = |passing: Passing<'a>| discriminant(&passing);
        call.is_marked_tail()
            && operation.next().is_some_and(returns_it)
            && self.caller.result_pointer.is_none()
            && extension(call.passing(Position::Result))
                == extension(self.function.passing(Position::Result))
    }
}
