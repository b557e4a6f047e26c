//! A view of a type, and of how a module lays it out.

use std::marker::PhantomData;

use llvm_sys::LLVMTypeKind::*;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMTypeRef;
use llvm_sys::target::*;

use super::Ir;

/// A type whose context this thread holds for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Type<'a>(LLVMTypeRef, PhantomData<&'a ()>);

#[derive(Clone, Copy)]
pub(crate) enum Shape<'a> {
    Void,
    Integer(u32),
    Float,
    Double,
    /// In the default address space.
    Pointer,
    Vector(Type<'a>, u64),
    Array(Type<'a>, u64),
    Struct(u32),
    Other,
}

impl<'a> Type<'a> {
    /// # Safety
    ///
    /// `raw` is a type whose context this thread holds for `'a`.
    pub(super) unsafe fn new(raw: LLVMTypeRef) -> Self {
        Self(raw, PhantomData)
    }

    pub(crate) fn shape(self) -> Shape<'a> {
        // SAFETY: each question is put only to the kind of type that it is for.
        unsafe {
            let element = || Self::new(LLVMGetElementType(self.0));
            match LLVMGetTypeKind(self.0) {
                LLVMVoidTypeKind => Shape::Void,
                LLVMIntegerTypeKind => Shape::Integer(LLVMGetIntTypeWidth(self.0)),
                LLVMFloatTypeKind => Shape::Float,
                LLVMDoubleTypeKind => Shape::Double,
                LLVMPointerTypeKind if LLVMGetPointerAddressSpace(self.0) == 0 => Shape::Pointer,
                LLVMVectorTypeKind => Shape::Vector(element(), LLVMGetVectorSize(self.0).into()),
                LLVMArrayTypeKind => Shape::Array(element(), LLVMGetArrayLength2(self.0)),
                LLVMStructTypeKind => Shape::Struct(LLVMCountStructElementTypes(self.0)),
                _ => Shape::Other,
            }
        }
    }
}

/// A module's data layout.
#[derive(Clone, Copy)]
pub(crate) struct Layout<'a>(LLVMTargetDataRef, PhantomData<&'a ()>);

impl<'a> Layout<'a> {
    pub(crate) fn of(ir: Ir<'a>) -> Self {
        // SAFETY: the module is ours to use, and owns its layout.
        Self(unsafe { LLVMGetModuleDataLayout(ir.raw()) }, PhantomData)
    }

    /// The bytes from one element of an array to the next, or zero if the type has no size.
    pub(crate) fn stride(self, of: Type<'a>) -> u64 {
        // SAFETY: only a sized type is measured.
        unsafe { if LLVMTypeIsSized(of.0) == 0 { 0 } else { LLVMABISizeOfType(self.0, of.0) } }
    }

    /// One, if the type has no size.
    pub(crate) fn alignment(self, of: Type<'a>) -> u64 {
        // SAFETY: only a sized type is measured.
        unsafe {
            if LLVMTypeIsSized(of.0) == 0 { 1 } else { LLVMABIAlignmentOfType(self.0, of.0).into() }
        }
    }

    /// The type and the offset of a field, element or lane, or of half of an `i128`.
    pub(crate) fn member(self, of: Type<'a>, index: u64) -> Option<(Type<'a>, u64)> {
        match of.shape() {
            // SAFETY: this is a type.
            Shape::Integer(128) => unsafe {
                Some((Type::new(LLVMInt64TypeInContext(LLVMGetTypeContext(of.0))), 8 * index))
            },
            Shape::Array(element, _) => Some((element, self.stride(element).wrapping_mul(index))),
            // SAFETY: the lanes of a vector have a size.
            Shape::Vector(lane, _) => unsafe {
                // Lanes are packed bit to bit.
                let is_whole_bytes = LLVMSizeOfTypeInBits(self.0, lane.0) == 8 * self.stride(lane);
                is_whole_bytes.then(|| (lane, self.stride(lane).wrapping_mul(index)))
            },
            // SAFETY: the structure has a size, and the field.
            Shape::Struct(count) => unsafe {
                (index < count.into() && LLVMTypeIsSized(of.0) != 0).then(|| {
                    let field = Type::new(LLVMStructGetTypeAtIndex(of.0, index as u32));
                    (field, LLVMOffsetOfElement(self.0, of.0, index as u32))
                })
            },
            _ => None,
        }
    }
}
