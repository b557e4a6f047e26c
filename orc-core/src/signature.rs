use std::fmt;
use std::sync::Arc;

/// The type of an argument or a result, as far as it matters to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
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
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Signature(Arc<Parts>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Parts {
    parameters: smallvec::SmallVec<[ValueType; 4]>,
    result: ValueType,
    variadic: bool,
    prototype: Option<Box<str>>,
}

impl Signature {
    /// A function of `parameters`, and of any further arguments if it is `variadic`.
    pub fn new(
        parameters: impl IntoIterator<Item = ValueType>,
        result: ValueType,
        variadic: bool,
    ) -> Self {
        let parameters = parameters.into_iter().collect();
        Self(Arc::new(Parts { parameters, result, variadic, prototype: None }))
    }

    /// The type of a function that only its `prototype` describes, such as one that takes a
    /// structure in pieces.
    pub fn opaque(prototype: &str) -> Self {
        Self::new([], ValueType::Other, false).with_prototype(prototype)
    }

    /// Adds the function's declaration in the compiler's own language, with all that a call depends
    /// on. For LLVM, that is like `declare i32 @f(i8 signext)`.
    #[must_use]
    pub fn with_prototype(mut self, prototype: &str) -> Self {
        Arc::make_mut(&mut self.0).prototype = Some(prototype.into());
        self
    }

    /// The declaration, which is given where the types do not say how to call the function.
    pub fn prototype(&self) -> Option<&str> {
        self.0.prototype.as_deref()
    }

    /// Whether its types say nothing.
    pub fn is_opaque(&self) -> bool {
        self.0.result == ValueType::Other && self.0.prototype.is_some()
    }

    /// Whether one function cannot have both types.
    pub fn contradicts(&self, other: &Self) -> bool {
        let types = [self, other].map(|it| (it.parameters(), it.result(), it.is_variadic()));
        !self.is_opaque() && !other.is_opaque() && types[0] != types[1]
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
        if let Some(prototype) = self.prototype().filter(|_| self.is_opaque()) {
            return f.write_str(prototype);
        }
        let mut parameters: Vec<_> = self.parameters().iter().map(ToString::to_string).collect();
        parameters.extend(self.is_variadic().then(|| "...".to_owned()));
        write!(f, "fn({}) -> {}", parameters.join(", "), self.result())
    }
}
