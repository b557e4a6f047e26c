//! Typed handles to functions.

use std::ptr::NonNull;

use orc_core::{Address, Flags, Signature, Symbol, ValueType};

/// A function that can be called from any thread. It keeps its code alive, and all that the code
/// refers to, even after that has been removed and the JIT dropped.
#[derive(Clone, Debug)]
pub struct Function<F> {
    pointer: F,
    symbol: Symbol,
}

/// Why a symbol cannot be called as asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FunctionError {
    /// It is a variable, or has no address.
    #[error("not a function")]
    NotAFunction,
    /// The JIT's code runs in another process, so neither side can call the other's functions.
    #[error("the code runs in another process, which no function pointer reaches")]
    OtherProcess,
    /// It does not come from IR, or has a type that no wrapper can call.
    #[error("the function's type is not known")]
    UnknownSignature,
    /// Its definition has another type.
    #[error("the function's type is {defined}, not {requested}")]
    WrongSignature {
        /// The definition's.
        defined: Signature,
        /// The caller's.
        requested: Signature,
    },
}

/// The address of `symbol`, if it is a function that may have the `requested` type.
pub(crate) fn check(
    symbol: &Symbol,
    requested: impl FnOnce() -> Option<Signature>,
) -> Result<Address, FunctionError> {
    let address = symbol.address().filter(|address| *address != Address::NULL);
    let address = address.filter(|_| symbol.flags().contains(Flags::CALLABLE));
    let address = address.ok_or(FunctionError::NotAFunction)?;
    if let Some(defined) = symbol.signature()
        && let Some(requested) = requested().filter(|requested| requested.contradicts(defined))
    {
        return Err(FunctionError::WrongSignature { defined: defined.clone(), requested });
    }
    Ok(address)
}

impl<F: FunctionPointer> Function<F> {
    /// A handle to a symbol that is ready.
    ///
    /// # Safety
    ///
    /// The function must be in this process. See also [`Jit::function`](crate::Jit::function).
    pub unsafe fn new(symbol: Symbol) -> Result<Self, FunctionError> {
        let address = check(&symbol, F::signature)?;
        // SAFETY: the address is not null, and the caller vouches for the rest.
        Ok(Self { pointer: unsafe { F::from_address(address) }, symbol })
    }

    /// The bare function pointer.
    ///
    /// # Safety
    ///
    /// It must not be called once the code has been freed, which this handle prevents.
    pub unsafe fn as_raw(&self) -> F {
        self.pointer
    }

    /// The symbol.
    pub fn symbol(&self) -> &Symbol {
        &self.symbol
    }
}

/// A type that can be an argument or the result of a [`Function`].
///
/// For a `#[repr(C)]` type of your own, an empty `impl` will do. Signatures that mention it are
/// then not checked, since the C ABI may pass it in pieces.
///
/// References are not among these. A function that takes one is generic over its lifetime, which no
/// [`FunctionPointer`] can be, and `&'static T` is seldom what is meant. Pass a pointer.
pub trait Abi: 'static {
    /// What it is in a function's signature, if that is known.
    const TYPE: Option<ValueType> = None;
}

macro_rules! abi {
    ($type:expr => $($rust:ty),*) => {
        $(impl Abi for $rust {
            const TYPE: Option<ValueType> = Some($type);
        })*
    };
}

abi!(ValueType::Void => ());
abi!(ValueType::Integer(1) => bool);
abi!(ValueType::Integer(Self::BITS) => i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
abi!(ValueType::Float(32) => f32);
abi!(ValueType::Float(64) => f64);

impl Abi for i128 {}
impl Abi for u128 {}

macro_rules! pointer_abi {
    ($($rust:ty),*) => {
        $(impl<T: 'static> Abi for $rust {
            const TYPE: Option<ValueType> = Some(ValueType::Pointer);
        })*
    };
}

pointer_abi!(*const T, *mut T, NonNull<T>, Option<NonNull<T>>);

impl<F: FunctionPointer> Abi for F {
    const TYPE: Option<ValueType> = Some(ValueType::Pointer);
}

impl<F: FunctionPointer> Abi for Option<F> {
    const TYPE: Option<ValueType> = Some(ValueType::Pointer);
}

mod sealed {
    use super::{Address, Signature};

    pub trait Sealed {
        fn signature() -> Option<Signature>;
        fn address(self) -> Address;
        unsafe fn from_address(address: Address) -> Self;
    }
}

/// An `extern "C"` or `extern "C-unwind"` function pointer, safe or not, of up to twelve [`Abi`]
/// arguments. Exceptions and panics may leave only a `"C-unwind"` function.
pub trait FunctionPointer: sealed::Sealed + Copy + Send + Sync + 'static {}

macro_rules! function_pointer {
    ($abi:literal $($unsafe:ident)?; $($argument:ident: $type:ident),*) => {
        impl<R: Abi, $($type: Abi),*> FunctionPointer for $($unsafe)? extern $abi fn($($type),*) -> R {}

        impl<R: Abi, $($type: Abi),*> sealed::Sealed for $($unsafe)? extern $abi fn($($type),*) -> R {
            fn signature() -> Option<Signature> {
                Some(Signature::new([$($type::TYPE?),*], R::TYPE?, false))
            }

            fn address(self) -> Address {
                Address::from_ptr(self as *const ())
            }

            unsafe fn from_address(address: Address) -> Self {
                // SAFETY: the caller has the address of such a function.
                unsafe { std::mem::transmute::<*mut (), Self>(address.as_ptr()) }
            }
        }

        impl<R, $($type),*> Function<$($unsafe)? extern $abi fn($($type),*) -> R> {
            /// Calls the function.
            #[inline]
            #[allow(clippy::too_many_arguments, clippy::missing_safety_doc)]
            pub $($unsafe)? fn call(&self, $($argument: $type),*) -> R {
                // SAFETY: the code is alive, and the arguments are the caller's business.
                $($unsafe)? { (self.pointer)($($argument),*) }
            }
        }
    };
}

macro_rules! function_pointers {
    () => { function_pointers!(@each); };
    ($first:ident: $First:ident $(, $argument:ident: $type:ident)*) => {
        function_pointers!(@each $first: $First $(, $argument: $type)*);
        function_pointers!($($argument: $type),*);
    };
    (@each $($parameters:tt)*) => {
        function_pointer!("C"; $($parameters)*);
        function_pointer!("C" unsafe; $($parameters)*);
        function_pointer!("C-unwind"; $($parameters)*);
        function_pointer!("C-unwind" unsafe; $($parameters)*);
    };
}

function_pointers!(a: A, b: B, c: C, d: D, e: E, f: F, g: G, h: H, i: I, j: J, k: K, l: L);
