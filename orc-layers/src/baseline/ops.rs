//! The back end's own language: steps on words, each of which is a few machine instructions.
//!
//! A temporary is one 64-bit word. It holds an integer with zeros above it, or the bits of a float.

use object::write::SymbolId;
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Temp(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Label(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Base {
    Zero,
    Temp(Temp),
    /// A symbol that is sure to be defined by this object.
    Near(SymbolId),
    /// A symbol that may be anywhere, or absent.
    Far(SymbolId),
    /// The frame pointer. Variables are below it, and the caller's arguments above.
    Frame,
    /// The stack pointer, above which a callee's arguments go.
    Stack,
}

/// A sum that costs no step. Unless the base is zero, the offset is within [`Operand::REACH`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Operand {
    pub(super) base: Base,
    pub(super) offset: i64,
}

impl Operand {
    pub(super) const ZERO: Self = Self::constant(0);
    /// Small enough to add to a 32-bit displacement within an object.
    pub(super) const REACH: u64 = 1 << 24;

    pub(super) const fn constant(bits: u64) -> Self {
        Self { base: Base::Zero, offset: bits as i64 }
    }

    pub(super) fn as_constant(self) -> Option<u64> {
        (self.base == Base::Zero).then_some(self.offset as u64)
    }

    pub(super) fn displaced(self, by: u64) -> Option<Self> {
        let offset = self.offset.wrapping_add_unsigned(by);
        let fits = self.base == Base::Zero || offset.unsigned_abs() <= Self::REACH;
        fits.then_some(Self { offset, ..self })
    }
}

impl From<Base> for Operand {
    fn from(base: Base) -> Self {
        Self { base, offset: 0 }
    }
}

impl From<Temp> for Operand {
    fn from(temp: Temp) -> Self {
        Base::Temp(temp).into()
    }
}

/// How much of its operands a step reads: of an integer, or as a `float` or a `double`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Width {
    Half,
    Full,
}

impl Width {
    pub(super) fn holding(bits: u32) -> Self {
        if bits <= 32 { Self::Half } else { Self::Full }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Binary {
    Add,
    Subtract,
    Multiply,
    /// The upper word of the product.
    MultiplyHigh(Sign),
    Divide(Sign),
    Remainder(Sign),
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight(Sign),
    Compare(Relation),
    AddFloats,
    SubtractFloats,
    MultiplyFloats,
    DivideFloats,
    CompareFloats(FloatRelation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unary {
    Copy,
    /// Fills the word from its lowest so many bits.
    Extend(Sign, u32),
    SwapBytes,
    /// The position of the highest bit that is set. There must be one.
    HighestBit,
    LowestBit,
    /// Reads 1, 2, 4 or 8 bytes.
    Load(u32),
    SquareRoot(Width),
    /// From a signed word.
    ToFloat(Width),
    /// To a signed word, towards zero. Out of range, that is the most negative one.
    FromFloat(Width),
    /// From a float of this width to one of the other.
    ResizeFloat(Width),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    Unsigned,
    Signed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relation {
    Equal,
    NotEqual,
    Less(Sign),
    AtLeast(Sign),
}

impl Relation {
    pub(super) fn opposite(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less(sign) => Self::AtLeast(sign),
            Self::AtLeast(sign) => Self::Less(sign),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FloatRelation {
    Greater,
    AtLeast,
    EqualOrUnordered,
    Unordered,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Test {
    pub(super) relation: Relation,
    pub(super) width: Width,
    pub(super) operands: [Operand; 2],
}

/// What an atomic step does to memory. Its result is what was there.
#[derive(Clone, Copy, Debug)]
pub(super) enum Update {
    Replace,
    Add,
    ReplaceIf(Operand),
}

/// The values that cross a call in registers.
#[derive(Clone, Debug)]
pub(super) struct Registers<T> {
    pub(super) integers: SmallVec<[T; 2]>,
    pub(super) floats: SmallVec<[T; 2]>,
}

impl<T> Default for Registers<T> {
    fn default() -> Self {
        Self { integers: SmallVec::new(), floats: SmallVec::new() }
    }
}

impl<T: Copy> Registers<T> {
    fn all(&self) -> impl Iterator<Item = T> {
        self.integers.iter().chain(&self.floats).copied()
    }
}

#[derive(Debug)]
pub(super) struct Call {
    pub(super) callee: Operand,
    pub(super) arguments: Registers<Operand>,
    pub(super) is_variadic: bool,
    /// If there are none, the callee returns to our caller.
    pub(super) results: Option<Registers<Temp>>,
}

#[derive(Debug)]
pub(super) enum Op {
    /// Takes the arguments, and for a variadic function saves all of their registers as well.
    Enter {
        parameters: Box<Registers<Temp>>,
        save_area: Option<Operand>,
    },
    Unary {
        operator: Unary,
        to: Temp,
        operand: Operand,
    },
    Binary {
        operator: Binary,
        width: Width,
        to: Temp,
        operands: [Operand; 2],
    },
    /// The second operand unless the first is zero, and then the third.
    Select {
        to: Temp,
        operands: [Operand; 3],
    },
    Store {
        bytes: u32,
        address: Operand,
        value: Operand,
    },
    Atomic {
        update: Update,
        bytes: u32,
        to: Temp,
        address: Operand,
        value: Operand,
    },
    Fence,
    Call(Box<Call>),
    Return(Box<Registers<Operand>>),
    Label(Label),
    Jump(Label),
    JumpIf(Test, Label),
    /// The index must be in range.
    JumpAmong(Operand, Box<[Label]>),
    Trap,
}

impl Op {
    pub(super) fn for_each_read(&self, mut visit: impl FnMut(Temp)) {
        let mut read = |operand: Operand| {
            if let Base::Temp(temp) = operand.base {
                visit(temp);
            }
        };
        match self {
            Self::Unary { operand, .. } | Self::JumpAmong(operand, _) => read(*operand),
            Self::Binary { operands, .. } | Self::JumpIf(Test { operands, .. }, _) => {
                operands.iter().copied().for_each(read);
            }
            Self::Select { operands, .. } => operands.iter().copied().for_each(read),
            Self::Store { address, value, .. } | Self::Atomic { address, value, .. } => {
                [*address, *value].into_iter().for_each(&mut read);
                if let Self::Atomic { update: Update::ReplaceIf(expected), .. } = self {
                    read(*expected);
                }
            }
            Self::Call(call) => call.arguments.all().chain([call.callee]).for_each(read),
            Self::Return(results) => results.all().for_each(read),
            Self::Enter { .. } | Self::Fence | Self::Label(_) | Self::Jump(_) | Self::Trap => {}
        }
    }

    pub(super) fn for_each_written(&self, mut visit: impl FnMut(Temp)) {
        match self {
            Self::Unary { to, .. }
            | Self::Binary { to, .. }
            | Self::Select { to, .. }
            | Self::Atomic { to, .. } => visit(*to),
            Self::Enter { parameters, .. } => parameters.all().for_each(visit),
            Self::Call(call) => call.results.iter().flat_map(Registers::all).for_each(visit),
            _ => {}
        }
    }

    pub(super) fn destinations(&self) -> &[Label] {
        match self {
            Self::Jump(label) | Self::JumpIf(_, label) => std::slice::from_ref(label),
            Self::JumpAmong(_, labels) => labels,
            _ => &[],
        }
    }
}

/// One function. No step comes before one that dominates it.
#[derive(Default)]
pub(super) struct Body {
    pub(super) ops: Vec<Op>,
    pub(super) temps: u32,
    pub(super) labels: u32,
    /// The bytes in use below [`Base::Frame`].
    pub(super) variables: u64,
    /// The bytes in use above [`Base::Stack`].
    pub(super) outgoing: u64,
}

impl Body {
    pub(super) fn temp(&mut self) -> Temp {
        self.temps += 1;
        Temp(self.temps - 1)
    }

    pub(super) fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    /// Adds the step that `op` makes for a new temporary, which is the result.
    pub(super) fn compute(&mut self, op: impl FnOnce(Temp) -> Op) -> Operand {
        let to = self.temp();
        self.ops.push(op(to));
        to.into()
    }

    pub(super) fn unary(&mut self, operator: Unary, operand: Operand) -> Operand {
        self.compute(|to| Op::Unary { operator, to, operand })
    }

    pub(super) fn binary(
        &mut self,
        operator: Binary,
        width: Width,
        operands: [Operand; 2],
    ) -> Operand {
        self.compute(|to| Op::Binary { operator, width, to, operands })
    }

    pub(super) fn select(&mut self, condition: Operand, yes: Operand, no: Operand) -> Operand {
        self.compute(|to| Op::Select { to, operands: [condition, yes, no] })
    }
}
