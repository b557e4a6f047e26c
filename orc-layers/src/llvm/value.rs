//! A view of a value: where it comes from, and what a constant holds.

use std::ffi::c_char;
use std::marker::PhantomData;

use llvm_sys::LLVMValueKind::*;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMValueRef;
use llvm_sys::target::{LLVMGetModuleDataLayout, LLVMPreferredAlignmentOfGlobal};

use super::{Global, Kind, Operation, Shape, Type, shim};

unsafe extern "C" {
    // llvm-sys declares the length as a number, and not as a place for one.
    #[link_name = "LLVMGetRawDataValues"]
    fn raw_data(constant: LLVMValueRef, length: *mut usize) -> *const c_char;
}

/// A value whose context this thread holds for `'a`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Value<'a>(LLVMValueRef, PhantomData<&'a ()>);

pub(crate) enum Origin<'a> {
    /// An instruction or an argument.
    Computed,
    Global(Global<'a>),
    /// The bits of an integer or a float, of at most 64.
    Bits(u64),
    /// Zero, or a value that is free to be.
    Zero,
    /// An array or a vector of numbers, in the host's byte order.
    Bytes(&'a [u8]),
    /// Any other constant that has [members](Value::member).
    Aggregate,
    Expression(Operation<'a>),
    Other,
}

impl<'a> Value<'a> {
    /// # Safety
    ///
    /// `raw` is a value whose context this thread holds for `'a`.
    pub(super) unsafe fn new(raw: LLVMValueRef) -> Self {
        Self(raw, PhantomData)
    }

    pub(super) fn raw(self) -> LLVMValueRef {
        self.0
    }

    pub(crate) fn value_type(self) -> Type<'a> {
        // SAFETY: this is a value.
        unsafe { Type::new(LLVMTypeOf(self.0)) }
    }

    pub(crate) fn origin(self) -> Origin<'a> {
        // SAFETY: each question is put only to the kind of value that it is for.
        unsafe {
            let global = |kind| Origin::Global(Global::new(self.0, kind));
            let bits_of_float = |bits| {
                let integer = LLVMIntTypeInContext(LLVMGetValueContext(self.0), bits);
                Origin::Bits(LLVMConstIntGetZExtValue(LLVMConstBitCast(self.0, integer)))
            };
            match LLVMGetValueKind(self.0) {
                LLVMInstructionValueKind | LLVMArgumentValueKind => Origin::Computed,
                LLVMFunctionValueKind => global(Kind::Function),
                LLVMGlobalVariableValueKind => global(Kind::Variable),
                LLVMGlobalAliasValueKind => global(Kind::Alias),
                LLVMGlobalIFuncValueKind => global(Kind::Indirect),
                LLVMConstantIntValueKind | LLVMConstantFPValueKind => {
                    match self.value_type().shape() {
                        Shape::Integer(..=64) => Origin::Bits(LLVMConstIntGetZExtValue(self.0)),
                        Shape::Float => bits_of_float(32),
                        Shape::Double => bits_of_float(64),
                        Shape::Vector(..) => Origin::Aggregate,
                        _ => Origin::Other,
                    }
                }
                LLVMUndefValueValueKind
                | LLVMPoisonValueKind
                | LLVMConstantAggregateZeroValueKind
                | LLVMConstantPointerNullValueKind => Origin::Zero,
                LLVMConstantDataArrayValueKind | LLVMConstantDataVectorValueKind => {
                    Origin::Bytes(shim::borrow(|length| raw_data(self.0, length)))
                }
                LLVMConstantArrayValueKind
                | LLVMConstantStructValueKind
                | LLVMConstantVectorValueKind => Origin::Aggregate,
                LLVMConstantExprValueKind => Origin::Expression(Operation::new(self.0)),
                _ => Origin::Other,
            }
        }
    }

    /// A field, element or lane of a constant, or half of an `i128`, the low one first.
    pub(crate) fn member(self, index: u64) -> Option<Self> {
        if let Shape::Integer(128) = self.value_type().shape() {
            return self.half(index);
        }
        let has_members = matches!(
            self.value_type().shape(),
            Shape::Array(..) | Shape::Struct(_) | Shape::Vector(..)
        );
        let index = index.try_into().ok().filter(|_| has_members)?;
        // SAFETY: only a constant with members is asked, and it gives null past the last.
        unsafe {
            let member =
                (LLVMIsConstant(self.0) != 0).then(|| LLVMGetAggregateElement(self.0, index));
            member.filter(|member| !member.is_null()).map(|member| Self::new(member))
        }
    }

    fn half(self, index: u64) -> Option<Self> {
        // SAFETY: given only constant integers, a builder folds them and adds no instruction.
        (index < 2 && unsafe { LLVMGetValueKind(self.0) } == LLVMConstantIntValueKind).then(
            || unsafe {
                let context = LLVMGetValueContext(self.0);
                let builder = LLVMCreateBuilderInContext(context);
                let count = LLVMConstInt(LLVMTypeOf(self.0), 64 * index, 0);
                let shifted = LLVMBuildLShr(builder, self.0, count, c"".as_ptr());
                LLVMDisposeBuilder(builder);
                Self::new(LLVMConstTrunc(shifted, LLVMInt64TypeInContext(context)))
            },
        )
    }

    pub(crate) fn has_one_use(self) -> bool {
        // SAFETY: this is a value, and only a use is asked for the next.
        unsafe {
            let first = LLVMGetFirstUse(self.0);
            !first.is_null() && LLVMGetNextUse(first).is_null()
        }
    }
}

/// What a variable starts as.
pub(crate) struct Initial<'a> {
    pub(crate) value: Value<'a>,
    pub(crate) is_constant: bool,
    /// Whether nothing may rely on its address being its own.
    pub(crate) is_anonymous: bool,
}

impl<'a> Global<'a> {
    pub(crate) fn value(self) -> Value<'a> {
        // SAFETY: a global is a value.
        unsafe { Value::new(self.raw()) }
    }

    pub(crate) fn initial(self) -> Option<Initial<'a>> {
        // SAFETY: only a variable is asked, and one that is emitted has an initializer.
        (self.kind() == Kind::Variable && self.is_emitted()).then(|| unsafe {
            let value = Value::new(LLVMGetInitializer(self.raw()));
            let is_anonymous = LLVMGetUnnamedAddress(self.raw())
                == llvm_sys::LLVMUnnamedAddr::LLVMGlobalUnnamedAddr;
            Initial { value, is_constant: LLVMIsGlobalConstant(self.raw()) != 0, is_anonymous }
        })
    }

    /// Whether it is a function that LLVM knows, whose type the verifier has therefore checked.
    pub(crate) fn is_intrinsic(self) -> bool {
        // SAFETY: only a function is asked.
        self.kind() == Kind::Function && unsafe { LLVMGetIntrinsicID(self.raw()) } != 0
    }

    /// Whether an attribute may choose its section, as `#pragma clang section` has it.
    pub(crate) fn has_implicit_section(self) -> bool {
        // SAFETY: only a variable is asked.
        self.kind() == Kind::Variable && unsafe { shim::orc_has_implicit_section(self.raw()) }
    }

    pub(crate) fn is_thread_local_variable(self) -> bool {
        // SAFETY: only a variable is asked.
        self.kind() == Kind::Variable && unsafe { LLVMIsThreadLocal(self.raw()) } != 0
    }

    /// What LLVM's code generator would align a definition to, at the least.
    pub(crate) fn preferred_alignment(self) -> u64 {
        // SAFETY: each question is put only to the kind of global that it is for.
        unsafe {
            let layout = LLVMGetModuleDataLayout(LLVMGetGlobalParent(self.raw()));
            match self.kind() {
                Kind::Variable if self.is_emitted() => {
                    LLVMPreferredAlignmentOfGlobal(layout, self.raw()).into()
                }
                Kind::Function => LLVMGetAlignment(self.raw()).max(1).into(),
                _ => 1,
            }
        }
    }
}
