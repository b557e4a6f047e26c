//! Addresses, variables, loads, stores and atomics.

use llvm_sys::LLVMAtomicRMWBinOp::{self, *};
use llvm_sys::LLVMOpcode::{self, LLVMFence, LLVMLoad, LLVMStore};
use smallvec::smallvec;

use super::{Lowering, lane_or_only};
use crate::baseline::constants::{Term, terms};
use crate::baseline::lanes::{Lanes, Scalar, lanes_of, member_count};
use crate::baseline::ops::Binary::*;
use crate::baseline::ops::{Base, Body, Op, Operand, Relation, Sign, Unary, Update};
use crate::baseline::{Declined, Result, require};
use crate::llvm::{Operation, Type};

/// That of the frame pointer.
const STACK_ALIGNMENT: u64 = 16;
const PACKED: Declined = Declined("a vector of bits in memory");

/// The offsets and sizes of the fewest accesses that cover `length` bytes.
fn chunks(length: u64) -> impl Iterator<Item = (u64, u32)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let size = 1 << (length - offset).min(8).checked_ilog2()?;
        offset += u64::from(size);
        Some((offset - u64::from(size), size))
    })
}

impl Body {
    /// Makes room in the frame, and returns its address.
    pub(super) fn variable(&mut self, size: u64, alignment: u64) -> Result<Operand> {
        require(alignment <= STACK_ALIGNMENT, "a variable that is aligned beyond the stack")?;
        require(self.variables.saturating_add(size) <= Operand::REACH, "a huge frame")?;
        self.variables = (self.variables + size.max(1)).next_multiple_of(alignment);
        Ok(Operand { base: Base::Frame, offset: -(self.variables as i64) })
    }

    pub(super) fn load(&mut self, address: Operand, offset: u64, scalar: Scalar) -> Operand {
        let mut joined = Operand::ZERO;
        for (within, size) in chunks(scalar.bytes().into()) {
            let address = self.with(Add, address, offset + within);
            let part = self.unary(Unary::Load(size), address);
            let part = self.with(ShiftLeft, part, 8 * within);
            joined = self.arithmetic(Or, 64, [part, joined]);
        }
        if scalar.bits.is_multiple_of(8) { joined } else { self.cut(joined, scalar.bits) }
    }

    pub(super) fn store(&mut self, address: Operand, offset: u64, bytes: u32, value: Operand) {
        for (within, bytes) in chunks(bytes.into()) {
            let address = self.with(Add, address, offset + within);
            let value = self.with(ShiftRight(Sign::Unsigned), value, 8 * within);
            self.ops.push(Op::Store { bytes, address, value });
        }
    }

    /// Takes steps in proportion to `length`. The two must be the same or not overlap.
    pub(super) fn copy_memory(&mut self, to: Operand, from: Operand, length: u64) {
        for (offset, size) in chunks(length) {
            let value = self.load(from, offset, Scalar { bits: 8 * size, is_float: false });
            self.store(to, offset, size, value);
        }
    }

    pub(super) fn fill_memory(&mut self, to: Operand, byte: u8, length: u64) {
        let word = Operand::constant(u64::from_ne_bytes([byte; 8]));
        chunks(length).for_each(|(offset, size)| self.store(to, offset, size, word));
    }

    fn update(
        &mut self,
        update: Update,
        scalar: Scalar,
        address: Operand,
        value: Operand,
    ) -> Operand {
        let bytes = scalar.bytes();
        let old = self.compute(|to| Op::Atomic { update, bytes, to, address, value });
        self.cut(old, scalar.bits)
    }
}

/// The type of an atomic access, if the processor can make it in one instruction.
fn indivisible(value_type: Type<'_>, alignment: u64) -> Result<Scalar> {
    let scalar = Scalar::of(value_type)?;
    let is_aligned = alignment >= scalar.bytes().into();
    require(
        is_aligned && member_count(value_type).is_none(),
        "an atomic access that needs a library",
    )?;
    Ok(scalar)
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn allocate(
        &mut self,
        operation: Operation<'a>,
        element: Type<'a>,
        alignment: u64,
    ) -> Result<Lanes> {
        Scalar::of(operation.value().value_type())?;
        let count =
            self.scalar(operation.operand(0))?.as_constant().filter(|_| self.graph.is_at_entry());
        let count = count.ok_or(Declined("a frame that grows"))?;
        let size = self.output.layout.stride(element).saturating_mul(count);
        Ok(smallvec![self.body.variable(size, alignment)?])
    }

    pub(super) fn address(&mut self, operation: Operation<'a>, pointee: Type<'a>) -> Result<Lanes> {
        let layout = self.output.layout;
        let starts = self.lanes(operation.operand(0))?;
        let count = lanes_of(layout, operation.value().value_type())?.len();
        let mut sums: Lanes = (0..count).map(|lane| lane_or_only(&starts, lane)).collect();
        let mut fixed = 0_u64;
        for term in terms(layout, operation, pointee) {
            match term? {
                Term::Fixed(bytes) => fixed = fixed.wrapping_add(bytes),
                Term::Scaled(index, stride) => {
                    let (bits, indices) =
                        (Scalar::of(index.value_type())?.bits, self.lanes(index)?);
                    for (lane, sum) in sums.iter_mut().enumerate() {
                        let index = self.body.spread_sign(lane_or_only(&indices, lane), bits);
                        let bytes = self.body.with(Multiply, index, stride);
                        *sum = self.body.arithmetic(Add, 64, [*sum, bytes]);
                    }
                }
            }
        }
        Ok(sums.into_iter().map(|sum| self.body.with(Add, sum, fixed)).collect())
    }

    pub(super) fn load(&mut self, operation: Operation<'a>) -> Result<Lanes> {
        let address = self.scalar(operation.operand(0))?;
        let lanes = lanes_of(self.output.layout, operation.value().value_type())?;
        lanes
            .iter()
            .map(|lane| Ok(self.body.load(address, lane.offset.ok_or(PACKED)?, lane.scalar)))
            .collect()
    }

    pub(super) fn store(&mut self, operation: Operation<'a>) -> Result<Lanes> {
        let (value, address) = (operation.operand(0), self.scalar(operation.operand(1))?);
        for (lane, value) in
            lanes_of(self.output.layout, value.value_type())?.iter().zip(self.lanes(value)?)
        {
            self.body.store(address, lane.offset.ok_or(PACKED)?, lane.scalar.bytes(), value);
        }
        Ok(Lanes::new())
    }

    /// Steps stay in order, and x86-64 reorders only a store with a later load.
    pub(super) fn atomic(
        &mut self,
        operation: Operation<'a>,
        opcode: LLVMOpcode,
        is_sequential: bool,
        alignment: u64,
    ) -> Result<Lanes> {
        match opcode {
            LLVMLoad => {
                indivisible(operation.value().value_type(), alignment)?;
                return self.load(operation);
            }
            LLVMStore => {
                indivisible(operation.operand(0).value_type(), alignment)?;
                self.store(operation)?;
            }
            LLVMFence => {}
            _ => return self.compare_and_exchange(operation, alignment),
        }
        self.body.ops.extend(is_sequential.then_some(Op::Fence));
        Ok(Lanes::new())
    }

    fn compare_and_exchange(&mut self, operation: Operation<'a>, alignment: u64) -> Result<Lanes> {
        let scalar = indivisible(operation.operand(1).value_type(), alignment)?;
        let [address, expected, new] = [0, 1, 2].map(|index| self.scalar(operation.operand(index)));
        let expected = expected?;
        let old = self.body.update(Update::ReplaceIf(expected), scalar, address?, new?);
        Ok(smallvec![old, self.body.compare(Relation::Equal, 64, [old, expected])])
    }

    pub(super) fn modify(
        &mut self,
        operation: Operation<'a>,
        operator: LLVMAtomicRMWBinOp,
        alignment: u64,
    ) -> Result<Lanes> {
        let scalar = indivisible(operation.value().value_type(), alignment)?;
        let (address, value) =
            (self.scalar(operation.operand(0))?, self.scalar(operation.operand(1))?);
        let (update, value) = match operator {
            LLVMAtomicRMWBinOpXchg => (Update::Replace, value),
            LLVMAtomicRMWBinOpAdd => (Update::Add, value),
            LLVMAtomicRMWBinOpSub => {
                (Update::Add, self.body.arithmetic(Subtract, 64, [Operand::ZERO, value]))
            }
            _ => return Err(Declined("an atomic operation that needs a loop")),
        };
        Ok(smallvec![self.body.update(update, scalar, address, value)])
    }
}
