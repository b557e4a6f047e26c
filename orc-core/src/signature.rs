use std::fmt;
use std::sync::Arc;

/// The type of an argument or a result, as far as it matters to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ValueType {
    /// No result.
    Void,
    /// An integer of this many bits, signed or not. A boolean has one.
    Integer(u32),
    /// A floating-point number of this many bits.
    Float(u32),
    /// A pointer to anything.
    Pointer,
    /// A vector, an aggregate or anything else.
    Other,
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Void => f.write_str("()"),
            Self::Integer(bits) => write!(f, "i{bits}"),
            Self::Float(bits) => write!(f, "f{bits}"),
            Self::Pointer => f.write_str("ptr"),
            Self::Other => f.write_str("_"),
        }
    }
}

/// The type of a function, where its definition tells it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature(Arc<Parts>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Parts {
    parameters: smallvec::SmallVec<[ValueType; 4]>,
    result: ValueType,
    variadic: bool,
}

impl Signature {
    /// A function of `parameters`, and of any further arguments if it is `variadic`.
    pub fn new(
        parameters: impl IntoIterator<Item = ValueType>,
        result: ValueType,
        variadic: bool,
    ) -> Self {
        Self(Arc::new(Parts { parameters: parameters.into_iter().collect(), result, variadic }))
    }

    /// The fixed parameters.
    pub fn parameters(&self) -> &[ValueType] {
        &self.0.parameters
    }

    /// The result.
    pub fn result(&self) -> ValueType {
        self.0.result
    }

    /// Whether more arguments may follow the fixed ones.
    pub fn is_variadic(&self) -> bool {
        self.0.variadic
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parameters: Vec<_> = self.parameters().iter().map(ToString::to_string).collect();
        parameters.extend(self.is_variadic().then(|| "...".to_owned()));
        write!(f, "fn({}) -> {}", parameters.join(", "), self.result())
    }
}
