//! Run-time constants.

use orc_core::{Address, Name};

/// What [`fix_argument`](crate::Specialization::fix_argument) fixes an argument to. Rust's numbers
/// and raw pointers convert to it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Argument {
    /// An integer, which must fit the parameter as a signed or an unsigned number.
    Integer(i128),
    /// A floating-point number, which is rounded to the parameter's type.
    Float(f64),
    /// A pointer in the process that runs the code. Unless it is null, it is bound when the code is
    /// linked, so the IR is the same for every address and a cache can serve it.
    Pointer(Address),
    /// A pointer that is written into the IR as a number, for code that no JIT will link.
    LiteralPointer(u64),
    /// A pointer to a function of the library or of the specialisation, which can then be inlined.
    Function(Name),
}

macro_rules! numbers {
    ($variant:ident: $($type:ty),*) => {
        $(impl From<$type> for Argument {
            fn from(number: $type) -> Self {
                Self::$variant(number as _)
            }
        })*
    };
}

numbers!(Integer: bool, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, usize);
numbers!(Float: f32, f64);

impl From<Address> for Argument {
    fn from(address: Address) -> Self {
        Self::Pointer(address)
    }
}

impl<T> From<*const T> for Argument {
    fn from(pointer: *const T) -> Self {
        Address::from_ptr(pointer).into()
    }
}

impl<T> From<*mut T> for Argument {
    fn from(pointer: *mut T) -> Self {
        pointer.cast_const().into()
    }
}
