//! A view of a call, and of the attributes that say how its values are passed.

use std::marker::PhantomData;
use std::sync::LazyLock;

use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMAttributeRef, LLVMValueRef};
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMCallConv, LLVMTailCallKind};
use smallvec::SmallVec;

use super::{Attribute, Function, Type, Value};

/// A `call` instruction whose context this thread holds for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a>(LLVMValueRef, PhantomData<&'a ()>);

/// The result, or a parameter counted from zero.
#[derive(Clone, Copy)]
pub(crate) enum Position {
    Result,
    Parameter(u32),
}

impl Position {
    fn index(self) -> u32 {
        match self {
            Self::Result => 0,
            Self::Parameter(number) => number + 1,
        }
    }
}

/// How a value crosses a call.
#[derive(Clone, Copy)]
pub(crate) enum Passing<'a> {
    Plain,
    SignExtended,
    ZeroExtended,
    /// It points to a value, of which the callee gets a copy.
    Copied {
        pointee: Type<'a>,
        alignment: Option<u64>,
    },
    /// It points to room for the result.
    ResultPointer,
    Other,
}

type Attributes = SmallVec<[LLVMAttributeRef; 8]>;

/// # Safety
///
/// They are attributes, whose context this thread holds for `'a`.
unsafe fn passing<'a>(attributes: &[LLVMAttributeRef]) -> Passing<'a> {
    static KNOWN: LazyLock<[Attribute; 5]> =
        LazyLock::new(|| ["signext", "zeroext", "byval", "sret", "align"].map(Attribute::named));
    static OTHERS: LazyLock<[Attribute; 8]> = LazyLock::new(|| {
        [
            "inreg",
            "nest",
            "swiftself",
            "swiftasync",
            "swifterror",
            "inalloca",
            "preallocated",
            "alignstack",
        ]
        .map(Attribute::named)
    });
    // SAFETY: an attribute is asked for a kind only if it has one, and then for what that carries.
    unsafe {
        let kinds = attributes.iter().filter(|&&raw| LLVMIsStringAttribute(raw) == 0);
        let kinds: SmallVec<[_; 8]> =
            kinds.map(|&raw| (LLVMGetEnumAttributeKind(raw), raw)).collect();
        let find = |wanted: Attribute| kinds.iter().find(|it| it.0 == wanted.kind()).map(|it| it.1);
        match KNOWN.map(find) {
            _ if OTHERS.iter().copied().find_map(find).is_some() => Passing::Other,
            [Some(_), ..] => Passing::SignExtended,
            [_, Some(_), ..] => Passing::ZeroExtended,
            [_, _, Some(copied), _, alignment] => Passing::Copied {
                pointee: Type::new(LLVMGetTypeAttributeValue(copied)),
                alignment: alignment.map(|raw| LLVMGetEnumAttributeValue(raw)),
            },
            [_, _, _, Some(_), _] => Passing::ResultPointer,
            _ => Passing::Plain,
        }
    }
}

/// On the targets that we know, `fastcc` differs from C's only with options that we never set.
fn is_like_c(convention: u32) -> bool {
    [LLVMCallConv::LLVMCCallConv as u32, LLVMCallConv::LLVMFastCallConv as u32]
        .contains(&convention)
}

impl<'a> Function<'a> {
    pub(crate) fn is_called_like_c(self) -> bool {
        // SAFETY: this is a function.
        is_like_c(unsafe { LLVMGetFunctionCallConv(self.raw()) })
    }

    pub(crate) fn passing(self, position: Position) -> Passing<'a> {
        // SAFETY: they are this function's.
        unsafe { passing(&self.attributes_at(position)) }
    }

    fn attributes_at(self, position: Position) -> Attributes {
        // SAFETY: this is a function, and there is room for every attribute.
        unsafe {
            let count = LLVMGetAttributeCountAtIndex(self.raw(), position.index());
            let mut all = Attributes::from_elem(std::ptr::null_mut(), count as usize);
            LLVMGetAttributesAtIndex(self.raw(), position.index(), all.as_mut_ptr());
            all
        }
    }
}

impl<'a> Call<'a> {
    /// # Safety
    ///
    /// `raw` is a `call` instruction whose context this thread holds for `'a`.
    pub(super) unsafe fn new(raw: LLVMValueRef) -> Self {
        Self(raw, PhantomData)
    }

    pub(crate) fn callee(self) -> Value<'a> {
        // SAFETY: this is a call.
        unsafe { Value::new(LLVMGetCalledValue(self.0)) }
    }

    fn function(self) -> Option<Function<'a>> {
        // SAFETY: the cast gives null for anything but a function.
        unsafe {
            let function = LLVMIsAFunction(self.callee().raw());
            (!function.is_null()).then(|| Function::new(function))
        }
    }

    pub(crate) fn argument_count(self) -> u32 {
        // SAFETY: this is a call.
        unsafe { LLVMGetNumArgOperands(self.0) }
    }

    pub(crate) fn is_variadic(self) -> bool {
        // SAFETY: this is a call.
        unsafe { LLVMIsFunctionVarArg(LLVMGetCalledFunctionType(self.0)) != 0 }
    }

    /// Whether it has C's convention, no operand bundles, and no duty to be a tail call.
    pub(crate) fn is_ordinary(self) -> bool {
        // SAFETY: this is a call.
        unsafe {
            is_like_c(LLVMGetInstructionCallConv(self.0))
                && LLVMGetNumOperandBundles(self.0) == 0
                && LLVMGetTailCallKind(self.0) != LLVMTailCallKind::LLVMTailCallKindMustTail
        }
    }

    /// Whether the callee is known to use nothing in the caller's frame.
    pub(crate) fn is_marked_tail(self) -> bool {
        // SAFETY: this is a call.
        unsafe { LLVMIsTailCall(self.0) != 0 }
    }

    /// Whether the call or its callee has a function's attribute.
    pub(crate) fn has(self, attribute: Attribute) -> bool {
        // SAFETY: this is a call.
        let own = unsafe {
            LLVMGetCallSiteEnumAttribute(self.0, LLVMAttributeFunctionIndex, attribute.kind())
        };
        !own.is_null() || self.function().is_some_and(|function| function.has(attribute))
    }

    /// As the call or its callee says.
    pub(crate) fn passing(self, position: Position) -> Passing<'a> {
        // SAFETY: this is a call, and there is room for every attribute.
        unsafe {
            let count = LLVMGetCallSiteAttributeCount(self.0, position.index());
            let mut all = Attributes::from_elem(std::ptr::null_mut(), count as usize);
            LLVMGetCallSiteAttributes(self.0, position.index(), all.as_mut_ptr());
            let has_same_type = |function: &Function<'_>| {
                LLVMGlobalGetValueType(function.raw()) == LLVMGetCalledFunctionType(self.0)
            };
            let callee = self.function().filter(has_same_type);
            all.extend(callee.into_iter().flat_map(|function| function.attributes_at(position)));
            passing(&all)
        }
    }
}
