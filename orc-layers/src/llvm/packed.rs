//! Spelling out how a function is called, and building a wrapper that calls it so.

use std::fmt::Write;
use std::ptr::null_mut;
use std::sync::LazyLock;

use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMTypeRef, LLVMValueRef};
use llvm_sys::target::{LLVMABIAlignmentOfType, LLVMABISizeOfType, LLVMGetModuleDataLayout};
use llvm_sys::{LLVMAttributeReturnIndex, LLVMTypeKind};

use super::ir::list;
use super::{Attribute, Function, Ir, shim};

/// Named structures can nest so that a short module has a type too long to spell.
const LONGEST_PROTOTYPE: usize = 16 << 10;

/// The attributes that change how a value is passed, and have no argument.
const PLAIN: [&str; 6] = ["zeroext", "signext", "inreg", "nest", "swiftself", "swiftasync"];
/// Those whose argument a wrapper could not load from memory.
const UNCALLABLE: [&str; 3] = ["inalloca", "preallocated", "swifterror"];
/// Which registers a vector is passed in depends on these.
const VECTOR_SETTINGS: [&str; 3] = ["target-cpu", "target-features", "min-legal-vector-width"];

impl Function<'_> {
    /// A declaration that is called as this function is, and that needs nothing of its module.
    pub(crate) fn prototype(self) -> Option<String> {
        // SAFETY: this is a function, and its types and parameters are in the same context.
        unsafe {
            let mut text = format!("declare cc{}", LLVMGetFunctionCallConv(self.raw()));
            self.spell_attributes(LLVMAttributeReturnIndex, &mut text)?;
            text.push(' ');
            spell_type(LLVMGetReturnType(LLVMGlobalGetValueType(self.raw())), &mut text)?;
            text.push_str(" @f(");
            let mut separator = "";
            for (index, parameter) in
                (1..).zip(list(LLVMGetFirstParam(self.raw()), LLVMGetNextParam))
            {
                text.push_str(std::mem::replace(&mut separator, ", "));
                spell_type(LLVMTypeOf(parameter), &mut text)?;
                self.spell_attributes(index, &mut text)?;
            }
            if self.is_variadic() {
                write!(text, "{separator}...").ok()?;
            }
            text.push(')');
            let has_vector = text.contains('<');
            for key in VECTOR_SETTINGS.into_iter().filter(|_| has_vector) {
                let value = self.text_attribute(key);
                if !value.is_empty() {
                    let plain = str::from_utf8(value).ok().filter(|it| !it.contains(['"', '\\']));
                    write!(text, " \"{key}\"=\"{}\"", plain?).ok()?;
                }
            }
            Some(text)
        }
    }

    /// Appends the attributes of a parameter, counted from one, or of the result.
    fn spell_attributes(self, index: u32, text: &mut String) -> Option<()> {
        static KNOWN: LazyLock<([Attribute; 6], [Attribute; 3], [Attribute; 4])> =
            LazyLock::new(|| {
                let others = ["sret", "byval", "align", "alignstack"].map(Attribute::named);
                (PLAIN.map(Attribute::named), UNCALLABLE.map(Attribute::named), others)
            });
        let (plain, uncallable, [sret, byval, align, alignstack]) = *KNOWN;
        // SAFETY: this is a function. Each attribute is asked for the kind of value that it has, and
        // only a sized type is measured.
        unsafe {
            let find = |attribute: Attribute| {
                Some(LLVMGetEnumAttributeAtIndex(self.raw(), index, attribute.0))
                    .filter(|it| !it.is_null())
            };
            if uncallable.into_iter().any(|attribute| find(attribute).is_some()) {
                return None;
            }
            for (name, _) in PLAIN.into_iter().zip(plain).filter(|&(_, it)| find(it).is_some()) {
                write!(text, " {name}").ok()?;
            }
            if find(sret).is_some() {
                text.push_str(" sret(i8)");
            }
            if let Some(copied) = find(byval).map(|it| LLVMGetTypeAttributeValue(it)) {
                (LLVMTypeIsSized(copied) != 0).then_some(())?;
                let layout = LLVMGetModuleDataLayout(LLVMGetGlobalParent(self.raw()));
                // Unless the alignment is given, a copy on the stack has at least a word's.
                let natural = || u64::from(LLVMABIAlignmentOfType(layout, copied)).max(8);
                let align = find(align).map_or_else(natural, |it| LLVMGetEnumAttributeValue(it));
                let size = LLVMABISizeOfType(layout, copied);
                write!(text, " byval([{size} x i8]) align {align}").ok()?;
            }
            if let Some(attribute) = find(alignstack) {
                write!(text, " alignstack({})", LLVMGetEnumAttributeValue(attribute)).ok()?;
            }
        }
        Some(())
    }
}

/// Appends a type, with the members of each named structure in place of its name.
///
/// # Safety
///
/// `raw` is a type whose context this thread holds.
unsafe fn spell_type(raw: LLVMTypeRef, text: &mut String) -> Option<()> {
    (text.len() <= LONGEST_PROTOTYPE).then_some(())?;
    // SAFETY: the caller vouches for the type, which is asked only what its kind has.
    unsafe {
        match LLVMGetTypeKind(raw) {
            LLVMTypeKind::LLVMStructTypeKind => {
                (LLVMIsOpaqueStruct(raw) == 0).then_some(())?;
                let is_packed = LLVMIsPackedStruct(raw) != 0;
                text.push_str(if is_packed { "<{" } else { "{" });
                for index in 0..LLVMCountStructElementTypes(raw) {
                    text.push_str(if index == 0 { "" } else { ", " });
                    spell_type(LLVMStructGetTypeAtIndex(raw, index), text)?;
                }
                text.push_str(if is_packed { "}>" } else { "}" });
            }
            LLVMTypeKind::LLVMArrayTypeKind => {
                write!(text, "[{} x ", LLVMGetArrayLength2(raw)).ok()?;
                spell_type(LLVMGetElementType(raw), text)?;
                text.push(']');
            }
            // Its size is not known until the program runs.
            LLVMTypeKind::LLVMScalableVectorTypeKind => return None,
            _ => text.push_str(&shim::take_message(LLVMPrintTypeToString(raw))?),
        }
    }
    Some(())
}

impl<'a> Ir<'a> {
    /// Renames the declaration `callee`, and defines a `void (ptr)` that calls it with what an array
    /// points to. Returns the sizes of the arguments and of the result, unless one has none.
    pub(crate) fn add_packed_wrapper(
        self,
        callee: Function<'a>,
        callee_name: &str,
        name: &str,
    ) -> Option<(Vec<usize>, Option<usize>)> {
        // SAFETY: the module is ours to use, and every value and type is made in its context.
        unsafe {
            let (context, raw) = (LLVMGetModuleContext(self.raw()), callee.raw());
            let (void, mut pointer) =
                (LLVMVoidTypeInContext(context), LLVMPointerTypeInContext(context, 0));
            let size = |it| {
                let is_fixed = LLVMGetTypeKind(it) != LLVMTypeKind::LLVMScalableVectorTypeKind;
                (is_fixed && LLVMTypeIsSized(it) != 0)
                    .then(|| LLVMABISizeOfType(LLVMGetModuleDataLayout(self.raw()), it) as usize)
            };
            let callee_type = LLVMGlobalGetValueType(raw);
            let types: Vec<_> =
                list(LLVMGetFirstParam(raw), LLVMGetNextParam).map(|it| LLVMTypeOf(it)).collect();
            let sizes = types.iter().map(|&it| size(it)).collect::<Option<Vec<_>>>()?;
            let result = match LLVMGetReturnType(callee_type) {
                result if result == void => None,
                result => Some(size(result)?),
            };

            let wrapper_type = LLVMFunctionType(void, &mut pointer, 1, 0);
            let wrapper = LLVMAddFunction(self.raw(), c"".as_ptr(), wrapper_type);
            LLVMSetValueName2(raw, callee_name.as_ptr().cast(), callee_name.len());
            LLVMSetValueName2(wrapper, name.as_ptr().cast(), name.len());
            for key in
                VECTOR_SETTINGS.into_iter().filter(|key| !callee.text_attribute(key).is_empty())
            {
                Function::new(wrapper).set_text_attribute(key, callee.text_attribute(key));
            }
            let (builder, unnamed) = (LLVMCreateBuilderInContext(context), c"".as_ptr());
            LLVMPositionBuilderAtEnd(
                builder,
                LLVMAppendBasicBlockInContext(context, wrapper, unnamed),
            );
            let slot = |index: usize| {
                let mut index = LLVMConstInt(LLVMInt64TypeInContext(context), index as u64, 0);
                let place = LLVMBuildGEP2(
                    builder,
                    pointer,
                    LLVMGetParam(wrapper, 0),
                    &mut index,
                    1,
                    unnamed,
                );
                LLVMBuildLoad2(builder, pointer, place, unnamed)
            };
            let unaligned = |access: LLVMValueRef| {
                LLVMSetAlignment(access, 1);
                access
            };
            let load = |(index, &it)| unaligned(LLVMBuildLoad2(builder, it, slot(index), unnamed));
            let mut arguments: Vec<_> = types.iter().enumerate().map(load).collect();
            let count = arguments.len() as u32;
            let call =
                LLVMBuildCall2(builder, callee_type, raw, arguments.as_mut_ptr(), count, unnamed);
            LLVMSetInstructionCallConv(call, LLVMGetFunctionCallConv(raw));
            for index in LLVMAttributeReturnIndex..=count {
                let mut attributes =
                    vec![null_mut(); LLVMGetAttributeCountAtIndex(raw, index) as usize];
                LLVMGetAttributesAtIndex(raw, index, attributes.as_mut_ptr());
                attributes.into_iter().for_each(|it| LLVMAddCallSiteAttribute(call, index, it));
            }
            if result.is_some() {
                unaligned(LLVMBuildStore(builder, call, slot(types.len())));
            }
            LLVMBuildRetVoid(builder);
            LLVMDisposeBuilder(builder);
            Some((sizes, result))
        }
    }
}
