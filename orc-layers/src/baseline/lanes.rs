//! Every value is taken apart into lanes, the numbers and pointers in it, which are handled singly.

use smallvec::SmallVec;

use super::ops::{Operand, Width};
use super::{Declined, Result, require};
use crate::llvm::{Layout, Shape, Type};

/// Larger values are better served by real vector instructions.
const MAX_LANES: usize = 64;

/// A value. A scalar has one lane.
pub(super) type Lanes = SmallVec<[Operand; 1]>;

/// The type of a lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Scalar {
    pub(super) bits: u32,
    pub(super) is_float: bool,
}

impl Scalar {
    pub(super) const WORD: Self = Self { bits: 64, is_float: false };

    /// That of a scalar, or of each lane of a vector.
    pub(super) fn of(value_type: Type<'_>) -> Result<Self> {
        match value_type.shape() {
            Shape::Integer(bits @ ..=64) => Ok(Self { bits, is_float: false }),
            Shape::Pointer => Ok(Self::WORD),
            Shape::Float => Ok(Self { bits: 32, is_float: true }),
            Shape::Double => Ok(Self { bits: 64, is_float: true }),
            Shape::Vector(lane, _) => Self::of(lane),
            _ => Err(Declined("a type that fits no register")),
        }
    }

    pub(super) fn width(self) -> Width {
        Width::holding(self.bits)
    }

    pub(super) fn bytes(self) -> u32 {
        self.bits.div_ceil(8)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Lane {
    pub(super) scalar: Scalar,
    /// Where it is when the value is in memory, unless that is in the middle of a byte.
    pub(super) offset: Option<u64>,
    /// Whether it is part of a vector or a wide integer, which calls pass as a whole.
    pub(super) is_fragment: bool,
}

pub(super) fn is_wide(value_type: Type<'_>) -> bool {
    matches!(value_type.shape(), Shape::Integer(128))
}

/// How many fields, elements, lanes or halves the type has, unless it is a scalar.
pub(super) fn member_count(value_type: Type<'_>) -> Option<u64> {
    match value_type.shape() {
        Shape::Void => Some(0),
        Shape::Integer(128) => Some(2),
        Shape::Vector(_, count) | Shape::Array(_, count) => Some(count),
        Shape::Struct(count) => Some(count.into()),
        _ => None,
    }
}

pub(super) fn lanes_of<'a>(layout: Layout<'a>, whole: Type<'a>) -> Result<SmallVec<[Lane; 2]>> {
    let mut lanes = SmallVec::new();
    let mut pending: SmallVec<[_; 4]> = smallvec::smallvec![(whole, Some(0), false)];
    // Empty members make no lanes, and so need a limit of their own.
    for _ in 0..4 * MAX_LANES {
        let Some((part, offset, is_fragment)) = pending.pop() else { break };
        let Some(count) = member_count(part) else {
            lanes.push(Lane { scalar: Scalar::of(part)?, offset, is_fragment });
            continue;
        };
        require(!is_fragment, "a vector of wide integers")?;
        require(count <= MAX_LANES as u64, "a large value")?;
        for index in (0..count).rev() {
            let member = layout.member(part, index);
            let start = member.zip(offset).map(|((_, within), offset)| offset + within);
            pending.push(match part.shape() {
                Shape::Vector(lane, _) => (lane, start, true),
                _ => (member.ok_or(Declined("a type with no size"))?.0, start, is_wide(part)),
            });
        }
    }
    require(pending.is_empty() && lanes.len() <= MAX_LANES, "a large value")?;
    Ok(lanes)
}
