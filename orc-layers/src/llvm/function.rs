//! A view of a function's type and attributes.

use std::marker::PhantomData;

use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMContextRef, LLVMTypeRef, LLVMValueRef};
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMCallConv, LLVMTypeKind};
use orc_core::ValueType;
use smallvec::SmallVec;

use super::ir::list;
use super::shim;

/// One of the attributes that LLVM has a number for.
#[derive(Clone, Copy)]
pub(crate) struct Attribute(pub(super) u32);

impl Attribute {
    /// The name must be one that this version of LLVM knows.
    pub(crate) fn named(name: &str) -> Self {
        // SAFETY: LLVM only reads the name.
        let number = unsafe { LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()) };
        assert_ne!(number, 0, "LLVM has no attribute `{name}`");
        Self(number)
    }

    pub(super) fn kind(self) -> u32 {
        self.0
    }
}

/// A function that this thread may read and change for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Function<'a>(LLVMValueRef, PhantomData<&'a ()>);

impl<'a> Function<'a> {
    /// # Safety
    ///
    /// `raw` is a function whose context this thread holds for `'a`.
    pub(super) unsafe fn new(raw: LLVMValueRef) -> Self {
        Self(raw, PhantomData)
    }

    pub(super) fn raw(self) -> LLVMValueRef {
        self.0
    }

    pub(super) fn context(self) -> LLVMContextRef {
        // SAFETY: this is a value.
        unsafe { LLVMGetValueContext(self.0) }
    }

    pub(crate) fn has_body(self) -> bool {
        // SAFETY: this is a global.
        unsafe { LLVMIsDeclaration(self.0) == 0 }
    }

    pub(crate) fn has_c_convention(self) -> bool {
        // SAFETY: this is a function.
        unsafe { LLVMGetFunctionCallConv(self.0) == LLVMCallConv::LLVMCCallConv as u32 }
    }

    pub(crate) fn is_variadic(self) -> bool {
        // SAFETY: a function's value type is a function type.
        unsafe { LLVMIsFunctionVarArg(LLVMGlobalGetValueType(self.0)) != 0 }
    }

    pub(crate) fn result(self) -> ValueType {
        // SAFETY: a function's value type is a function type.
        unsafe { value_type(LLVMGetReturnType(LLVMGlobalGetValueType(self.0))) }
    }

    pub(crate) fn parameters(self) -> impl Iterator<Item = ValueType> {
        // SAFETY: this is a function, and its parameters stay.
        unsafe {
            list(LLVMGetFirstParam(self.0), LLVMGetNextParam)
                .map(|parameter| value_type(LLVMTypeOf(parameter)))
        }
    }

    pub(crate) fn any_parameter_has(self, attribute: Attribute) -> bool {
        // SAFETY: this is a function. Attributes count parameters from one.
        unsafe {
            (1..=LLVMCountParams(self.0))
                .any(|index| !LLVMGetEnumAttributeAtIndex(self.0, index, attribute.0).is_null())
        }
    }

    /// Adds an attribute that takes a number.
    pub(crate) fn add(self, attribute: Attribute, value: u64) {
        // SAFETY: this is a function, and the attribute is made in its context.
        unsafe {
            let added = LLVMCreateEnumAttribute(self.context(), attribute.0, value);
            LLVMAddAttributeAtIndex(self.0, LLVMAttributeFunctionIndex, added);
        }
    }

    /// The value of a string attribute, which is empty if the function lacks it.
    pub(crate) fn text_attribute(self, key: &str) -> &'a [u8] {
        // SAFETY: this is a function, and its context keeps every attribute ever made.
        unsafe {
            let (start, length) = (key.as_ptr().cast(), key.len() as u32);
            let found =
                LLVMGetStringAttributeAtIndex(self.0, LLVMAttributeFunctionIndex, start, length);
            if found.is_null() {
                &[]
            } else {
                shim::borrow(|length| LLVMGetStringAttributeValue(found, length))
            }
        }
    }

    pub(crate) fn set_text_attribute(self, key: &str, value: &[u8]) {
        // SAFETY: this is a function, and the attribute is made in its context.
        unsafe {
            let attribute = LLVMCreateStringAttribute(
                self.context(),
                key.as_ptr().cast(),
                key.len() as u32,
                value.as_ptr().cast(),
                value.len() as u32,
            );
            LLVMAddAttributeAtIndex(self.0, LLVMAttributeFunctionIndex, attribute);
        }
    }

    pub(crate) fn remove_text_attribute(self, key: &str) {
        let (start, length) = (key.as_ptr().cast(), key.len() as u32);
        // SAFETY: this is a function.
        unsafe {
            LLVMRemoveStringAttributeAtIndex(self.0, LLVMAttributeFunctionIndex, start, length)
        };
    }

    pub(crate) fn has(self, attribute: Attribute) -> bool {
        // SAFETY: this is a function.
        !unsafe { LLVMGetEnumAttributeAtIndex(self.0, LLVMAttributeFunctionIndex, attribute.0) }
            .is_null()
    }

    pub(crate) fn text_attribute_keys(self) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: there is room for every attribute, and the context keeps them all.
        unsafe {
            let count = LLVMGetAttributeCountAtIndex(self.0, LLVMAttributeFunctionIndex);
            let mut all = SmallVec::<[_; 16]>::from_elem(std::ptr::null_mut(), count as usize);
            LLVMGetAttributesAtIndex(self.0, LLVMAttributeFunctionIndex, all.as_mut_ptr());
            all.into_iter().filter(|&attribute| LLVMIsStringAttribute(attribute) != 0).map(
                |attribute| shim::borrow(|length| LLVMGetStringAttributeKind(attribute, length)),
            )
        }
    }

    pub(crate) fn has_metadata(self) -> bool {
        let mut count = 0;
        // SAFETY: this is a function, and the copy is ours to free.
        unsafe { LLVMDisposeValueMetadataEntries(LLVMGlobalCopyAllMetadata(self.0, &mut count)) };
        count > 0
    }
}

/// # Safety
///
/// `raw` is a type whose context this thread holds.
unsafe fn value_type(raw: LLVMTypeRef) -> ValueType {
    // SAFETY: the caller vouches for the type, and only an integer is asked its width.
    unsafe {
        match LLVMGetTypeKind(raw) {
            LLVMTypeKind::LLVMVoidTypeKind => ValueType::Void,
            LLVMTypeKind::LLVMIntegerTypeKind => ValueType::Integer(LLVMGetIntTypeWidth(raw)),
            LLVMTypeKind::LLVMHalfTypeKind => ValueType::Float(16),
            LLVMTypeKind::LLVMFloatTypeKind => ValueType::Float(32),
            LLVMTypeKind::LLVMDoubleTypeKind => ValueType::Float(64),
            LLVMTypeKind::LLVMX86_FP80TypeKind => ValueType::Float(80),
            LLVMTypeKind::LLVMFP128TypeKind => ValueType::Float(128),
            LLVMTypeKind::LLVMPointerTypeKind => ValueType::Pointer,
            _ => ValueType::Other,
        }
    }
}
