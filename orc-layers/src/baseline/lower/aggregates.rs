//! Rearranging the lanes of vectors, arrays and structures, which mostly takes no steps at all.

use std::ops::Range;

use smallvec::smallvec;

use super::{Lowering, lane_or_only};
use crate::baseline::lanes::{Lanes, Scalar, lanes_of, member_count};
use crate::baseline::ops::{Binary, Operand, Relation, Sign};
use crate::baseline::{Declined, Result};
use crate::llvm::Operation;

impl<'a> Lowering<'a, '_> {
    pub(super) fn select(&mut self, operation: Operation<'a>) -> Result<Lanes> {
        let conditions = self.lanes(operation.operand(0))?;
        let pairs =
            self.lanes(operation.operand(1))?.into_iter().zip(self.lanes(operation.operand(2))?);
        let choose =
            |(index, (yes, no))| self.body.select(lane_or_only(&conditions, index), yes, no);
        Ok(pairs.enumerate().map(choose).collect())
    }

    pub(super) fn shuffle(
        &mut self,
        operation: Operation<'a>,
        mask: &[Option<usize>],
    ) -> Result<Lanes> {
        lanes_of(self.output.layout, operation.value().value_type())?;
        let mut both = self.lanes(operation.operand(0))?;
        both.extend(self.lanes(operation.operand(1))?);
        Ok(mask.iter().map(|index| index.map_or(Operand::ZERO, |index| both[index])).collect())
    }

    /// `yes` if `index` is `wanted`, or else `no`.
    fn if_index(&mut self, index: Operand, wanted: u64, yes: Operand, no: Operand) -> Operand {
        if let Some(known) = index.as_constant() {
            return if known == wanted { yes } else { no };
        }
        let matches = self.body.compare(Relation::Equal, 64, [index, Operand::constant(wanted)]);
        self.body.select(matches, yes, no)
    }

    pub(super) fn extract_lane(&mut self, operation: Operation<'a>) -> Result<Lanes> {
        let (lanes, index) =
            (self.lanes(operation.operand(0))?, self.scalar(operation.operand(1))?);
        let choose = |chosen, (position, lane)| self.if_index(index, position, lane, chosen);
        Ok(smallvec![(0..).zip(lanes).fold(Operand::ZERO, choose)])
    }

    pub(super) fn insert_lane(&mut self, operation: Operation<'a>) -> Result<Lanes> {
        let (new, index) = (self.scalar(operation.operand(1))?, self.scalar(operation.operand(2))?);
        let lanes = (0..).zip(self.lanes(operation.operand(0))?);
        Ok(lanes.map(|(position, old)| self.if_index(index, position, new, old)).collect())
    }

    /// Which lanes of the first operand belong to the member that `path` leads to.
    fn member_lanes(&self, operation: Operation<'a>, path: &[u32]) -> Result<Range<usize>> {
        let layout = self.output.layout;
        let member = |of, index| layout.member(of, index).ok_or(Declined("a type with no size"));
        let (mut whole, mut start) = (operation.operand(0).value_type(), 0);
        for &index in path {
            for earlier in 0..index.into() {
                start += lanes_of(layout, member(whole, earlier)?.0)?.len();
            }
            whole = member(whole, index.into())?.0;
        }
        Ok(start..start + lanes_of(layout, whole)?.len())
    }

    pub(super) fn extract_member(
        &mut self,
        operation: Operation<'a>,
        path: &[u32],
    ) -> Result<Lanes> {
        Ok(self.lanes(operation.operand(0))?[self.member_lanes(operation, path)?].into())
    }

    pub(super) fn insert_member(
        &mut self,
        operation: Operation<'a>,
        path: &[u32],
    ) -> Result<Lanes> {
        let (mut whole, member) =
            (self.lanes(operation.operand(0))?, self.lanes(operation.operand(1))?);
        whole[self.member_lanes(operation, path)?].copy_from_slice(&member);
        Ok(whole)
    }

    /// Cuts the same run of bits into lanes of another size. The first lane has the lowest.
    pub(super) fn reinterpret(&mut self, operation: Operation<'a>) -> Result<Lanes> {
        let (source, result_type) = (operation.operand(0), operation.value().value_type());
        let (from, to) = (Scalar::of(source.value_type())?.bits, Scalar::of(result_type)?.bits);
        let lanes = self.lanes(source)?;
        if from == to {
            return Ok(lanes);
        }
        lanes_of(self.output.layout, result_type)?;
        let gather = |index: u64| {
            let (start, mut joined) = (index as u32 * to, Operand::ZERO);
            for position in start / from..(start + to).div_ceil(from) {
                let is_above = position * from >= start;
                let shift =
                    if is_above { Binary::ShiftLeft } else { Binary::ShiftRight(Sign::Unsigned) };
                let part = self.body.with(
                    shift,
                    lanes[position as usize],
                    start.abs_diff(position * from).into(),
                );
                joined = self.body.arithmetic(Binary::Or, 64, [part, joined]);
            }
            self.body.cut(joined, to)
        };
        Ok((0..member_count(result_type).unwrap_or(1)).map(gather).collect())
    }
}
