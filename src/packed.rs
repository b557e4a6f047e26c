//! Calling functions whose types are known only at run time.

use std::ffi::c_void;

use orc_core::{Absolute, Dylib, Error, Flags, Name, Result, Signature, Symbol};
use orc_layers::PackedWrapper;

use crate::{Function, FunctionError, Jit, Pack, Slots};

type Wrapper = unsafe extern "C-unwind" fn(*mut *mut c_void);

/// A function behind a wrapper of the type `void (void **)`, which takes a pointer to each argument
/// and then one to room for the result. Like a [`Function`], it keeps the code alive.
///
/// The arguments are those of the IR, so an `sret` or `byval` parameter is a pointer.
#[derive(Clone, Debug)]
pub struct PackedFunction {
    wrapper: Function<Wrapper>,
    arguments: Vec<usize>,
    result: Option<usize>,
}

/// Why the slots of a packed call do not fit the function. It has not been called.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PackError {
    /// There are too many or too few.
    #[error("the function's arguments and result take {expected} slots, not {given}")]
    Count {
        /// The function's.
        expected: usize,
        /// The caller's.
        given: usize,
    },
    /// One is of another size than its type.
    #[error("slot {index} must have {expected} bytes, not {given}")]
    Size {
        /// Which, counted from zero.
        index: usize,
        /// The function's.
        expected: usize,
        /// The caller's.
        given: usize,
    },
    /// An argument stands where the result should, or the other way round.
    #[error("slot {index} must be {}", if *is_result { "the result" } else { "an argument" })]
    Direction {
        /// Which, counted from zero.
        index: usize,
        /// Whether it should have been the result.
        is_result: bool,
    },
}

impl PackedFunction {
    /// Calls the function, as in `add.call((2, 3, Out(&mut sum)))`.
    ///
    /// # Safety
    ///
    /// Only sizes are checked. Each argument must be a value of its parameter's type, the result
    /// must be one of the type that receives it, and the call must be sound.
    pub unsafe fn call<'a>(&self, arguments: impl Pack<'a>) -> Result<(), PackError> {
        let mut slots = Slots::default();
        arguments.pack(&mut slots);
        self.check(&slots)?;
        // SAFETY: each slot has the size that the wrapper takes it for. The rest is the caller's.
        unsafe { self.wrapper.call(slots.pointers().as_mut_ptr()) };
        Ok(())
    }

    fn check(&self, Slots { slots, .. }: &Slots<'_>) -> Result<(), PackError> {
        let (expected, given) = (self.arguments.len() + self.result.iter().len(), slots.len());
        if given != expected {
            return Err(PackError::Count { expected, given });
        }
        let sizes = self.arguments.iter().chain(&self.result);
        for (index, (slot, &expected)) in slots.iter().zip(sizes).enumerate() {
            let is_result = index == self.arguments.len();
            if slot.is_result() != is_result {
                return Err(PackError::Direction { index, is_result });
            } else if slot.size != expected {
                return Err(PackError::Size { index, expected, given: slot.size });
            }
        }
        Ok(())
    }

    /// The size in bytes of each argument.
    pub fn argument_sizes(&self) -> &[usize] {
        &self.arguments
    }

    /// That of the result, unless the function returns nothing.
    pub fn result_size(&self) -> Option<usize> {
        self.result
    }

    /// The wrapper, for an array of your own making. What that points to need not be aligned.
    pub fn wrapper(&self) -> &Function<unsafe extern "C-unwind" fn(*mut *mut c_void)> {
        &self.wrapper
    }
}

impl Jit {
    /// [Looks up](Self::lookup) a function that comes from IR, and compiles a wrapper for it. That
    /// takes as long as a tiny module does, so keep the handle.
    pub fn packed(&self, name: impl Into<Name>) -> Result<PackedFunction> {
        self.wrap(name.into(), None)
    }

    /// The same for a function whose type the JIT does not know: the host's, or an object's. If it
    /// does know, another `signature` is an error.
    ///
    /// # Safety
    ///
    /// This [adds](Self#safety-of-adding-code) the wrapper, so the JIT's linker and hooks must be
    /// sound. For [`packed`](Self::packed), whoever added the IR has vouched for them.
    pub unsafe fn packed_as(
        &self,
        name: impl Into<Name>,
        signature: &Signature,
    ) -> Result<PackedFunction> {
        self.wrap(name.into(), Some(signature))
    }

    fn wrap(&self, name: Name, requested: Option<&Signature>) -> Result<PackedFunction> {
        self.require_this_process(&name)?;
        let blame = |cause| Error::failed(&name, cause);
        let callee = self.lookup(&name)?;
        crate::function::check(&callee, || requested.cloned()).map_err(blame)?;
        let defined = callee.signature().filter(|it| requested.is_none() || !it.is_opaque());
        let signature =
            defined.or(requested).ok_or(FunctionError::UnknownSignature).map_err(blame)?;
        let PackedWrapper { object, arguments, result, .. } =
            PackedWrapper::compile(self.target(), signature)?;

        // A dylib for the moment, so that the wrapper needs no name of its own and goes with its handle.
        let dylib = self.session().create_dylib(&name);
        let wrapper = self.link_wrapper(&dylib, object, &callee);
        dylib.remove();
        // SAFETY: that is the wrapper's type, and it is an `unsafe fn`.
        let wrapper = unsafe { Function::new(wrapper?) }.map_err(blame)?;
        Ok(PackedFunction { wrapper, arguments, result })
    }

    fn link_wrapper(
        &self,
        dylib: &Dylib,
        object: crate::Object,
        callee: &Symbol,
    ) -> Result<Symbol> {
        let (interface, unit) = std::sync::Arc::clone(&self.stack.linkers.chosen).unit(object)?;
        let absolute = callee.value().map(|value| Absolute { value, flags: Flags::CALLABLE });
        let import = absolute.map(|it| (Name::new(PackedWrapper::CALLEE), it));
        // SAFETY: the wrapper has no constructors, the linker has been vouched for, and the wrapper
        // keeps the callee's code alive. It may call `memcpy`, whatever added code may use.
        unsafe {
            dylib.add_generator(orc_core::LibraryGenerator::new(self.executor.process()))?;
            dylib.define_absolutes(import, callee.code())?;
            dylib.define(interface, unit)?;
        }
        dylib.lookup(PackedWrapper::NAME)
    }
}
