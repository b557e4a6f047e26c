//! Making a module's types and declarations again in another context.

use std::ffi::{CString, c_void};
use std::hash::BuildHasher;
use std::ptr;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use llvm_sys::LLVMAttributeFunctionIndex;
use llvm_sys::LLVMTypeKind::*;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMAttributeRef, LLVMContextRef, LLVMTypeRef, LLVMValueRef};
use orc_core::Name;

use super::{Context, Ir, Kind, Source, shim};
use crate::extract::{EditError, GlobalId, Structure};
use crate::{Error, Module};

impl Source {
    pub(crate) fn structures(&self) -> Result<Vec<Structure>, Error> {
        unsafe extern "C" fn collect(types: *mut c_void, structure: LLVMTypeRef) {
            // SAFETY: the shim passes back the pointer below.
            unsafe { (*types.cast::<Vec<LLVMTypeRef>>()).push(structure) };
        }
        // SAFETY: the module is locked, and the types are its structures.
        self.module.enter(|ir| unsafe {
            let (mut types, mut shapes) = (Vec::<LLVMTypeRef>::new(), Shapes::default());
            shim::orc_visit_structures(ir.raw(), collect, (&raw mut types).cast());
            types.retain(|&it| !LLVMGetStructName(it).is_null());
            let describe = |it| Structure {
                name: Name::new(shim::borrow_c_string(LLVMGetStructName(it))),
                shape: (LLVMIsOpaqueStruct(it) == 0).then(|| shapes.of(it)),
            };
            Ok(types.into_iter().map(describe).collect())
        })
    }

    pub(crate) fn structure_in(
        &self,
        name: &Name,
        context: &Context,
    ) -> Result<Option<LLVMTypeRef>, Error> {
        // SAFETY: the context is locked.
        context.enter(|context| unsafe { self.structure_in_raw(name, context) })
    }

    /// # Safety
    ///
    /// No other thread is using `context`.
    pub(super) unsafe fn structure_in_raw(
        &self,
        name: &Name,
        context: LLVMContextRef,
    ) -> Result<Option<LLVMTypeRef>, Error> {
        let Ok(name) = CString::new(name.as_bytes()) else { return Ok(None) };
        // SAFETY: both contexts are ours to use.
        self.module.enter(|ir| unsafe {
            let found = LLVMGetTypeByName2(LLVMGetModuleContext(ir.raw()), name.as_ptr());
            Ok((!found.is_null()).then(|| Translator::new(context).translate(found)))
        })
    }

    pub(crate) fn declare_in(
        &self,
        id: GlobalId,
        module: &mut Module,
    ) -> orc_core::Result<Result<(), EditError>> {
        // SAFETY: the module is locked meanwhile.
        let declared = module.with_raw(|raw| self.declare_in_ir(id, unsafe { Ir::new(raw) }))?;
        declared.map(|it| it.map(drop)).map_err(|error| error.blame(module.name()))
    }

    /// Gives the function, which `into` may have had already.
    pub(crate) fn declare_in_ir(
        &self,
        id: GlobalId,
        into: Ir<'_>,
    ) -> Result<Result<LLVMValueRef, EditError>, Error> {
        // SAFETY: both modules are ours to use, and each value is cast before it is asked anything.
        self.module.enter(|from| unsafe {
            let global = self.global(from, id);
            let (name, like) = (global.name(), LLVMGlobalGetValueType(global.raw()));
            if LLVMGetTypeKind(like) != LLVMFunctionTypeKind {
                return Ok(Err(EditError::NoFunction { name: Name::new(name) }));
            }
            let mut translator = Translator::new(LLVMGetModuleContext(into.raw()));
            if let Some(known) = into.find(name) {
                let shapes = [like, LLVMGlobalGetValueType(known.raw())];
                let [wanted, found] = shapes.map(|it| translator.shapes.of(it));
                let fits = known.kind() == Kind::Function && wanted == found;
                let taken = || EditError::NameTaken { name: Name::new(name) };
                return Ok(fits.then_some(known.raw()).ok_or_else(taken));
            }
            let made = LLVMAddFunction(into.raw(), c"".as_ptr(), translator.translate(like));
            LLVMSetValueName2(made, name.as_ptr().cast(), name.len());
            let original = global.as_function().map(|it| it.raw());
            if let Some(original) = original.filter(|&it| LLVMGlobalGetValueType(it) == like) {
                LLVMSetFunctionCallConv(made, LLVMGetFunctionCallConv(original));
                for at in (0..=LLVMCountParams(made)).chain([LLVMAttributeFunctionIndex]) {
                    let count = LLVMGetAttributeCountAtIndex(original, at);
                    let mut all = vec![ptr::null_mut(); count as usize];
                    LLVMGetAttributesAtIndex(original, at, all.as_mut_ptr());
                    for attribute in all.into_iter().filter_map(|it| translator.attribute(it)) {
                        LLVMAddAttributeAtIndex(made, at, attribute);
                    }
                }
            }
            Ok(Ok(made))
        })
    }
}

/// # Safety
///
/// `whole` is a type whose context this thread holds.
unsafe fn parts(whole: LLVMTypeRef) -> Vec<LLVMTypeRef> {
    // SAFETY: there is room for every part.
    unsafe {
        let mut parts = vec![ptr::null_mut(); LLVMGetNumContainedTypes(whole) as usize];
        LLVMGetSubtypes(whole, parts.as_mut_ptr());
        parts
    }
}

/// Hashes of types that leave out the names of structures, and are the same in every context.
#[derive(Default)]
struct Shapes(HashMap<LLVMTypeRef, u64>);

impl Shapes {
    /// # Safety
    ///
    /// As for [`parts`].
    unsafe fn of(&mut self, whole: LLVMTypeRef) -> u64 {
        if let Some(&known) = self.0.get(&whole) {
            return known;
        }
        // SAFETY: each question is put only to the kind of type that it applies to.
        let shape = unsafe {
            let own = match LLVMGetTypeKind(whole) {
                LLVMStructTypeKind => {
                    format!("{{{}{}", LLVMIsPackedStruct(whole), LLVMIsOpaqueStruct(whole))
                }
                LLVMArrayTypeKind => format!("[{}", LLVMGetArrayLength2(whole)),
                LLVMFunctionTypeKind => format!("({}", LLVMIsFunctionVarArg(whole)),
                _ => shim::take_message(LLVMPrintTypeToString(whole)).unwrap_or_default(),
            };
            let parts: Vec<_> = parts(whole).into_iter().map(|part| self.of(part)).collect();
            FixedState::default().hash_one((own, parts))
        };
        self.0.insert(whole, shape);
        shape
    }
}

/// Its methods take what is in another context than `into`. This thread holds both.
struct Translator {
    into: LLVMContextRef,
    shapes: Shapes,
    made: HashMap<LLVMTypeRef, LLVMTypeRef>,
}

impl Translator {
    fn new(into: LLVMContextRef) -> Self {
        Self { into, shapes: Shapes::default(), made: HashMap::default() }
    }

    unsafe fn translate(&mut self, like: LLVMTypeRef) -> LLVMTypeRef {
        if let Some(&known) = self.made.get(&like) {
            return known;
        }
        // SAFETY: each question is put only to the kind of type that it applies to.
        let made = unsafe {
            let mut parts: Vec<_> = parts(like).into_iter().map(|it| self.translate(it)).collect();
            let (into, start, count) = (self.into, parts.as_mut_ptr(), parts.len() as u32);
            match LLVMGetTypeKind(like) {
                LLVMStructTypeKind if LLVMIsLiteralStruct(like) != 0 => {
                    LLVMStructTypeInContext(into, start, count, LLVMIsPackedStruct(like))
                }
                LLVMStructTypeKind => self.named_structure(like, &mut parts),
                LLVMArrayTypeKind => LLVMArrayType2(*start, LLVMGetArrayLength2(like)),
                LLVMVectorTypeKind => LLVMVectorType(*start, LLVMGetVectorSize(like)),
                LLVMScalableVectorTypeKind => {
                    LLVMScalableVectorType(*start, LLVMGetVectorSize(like))
                }
                LLVMFunctionTypeKind => {
                    LLVMFunctionType(*start, start.add(1), count - 1, LLVMIsFunctionVarArg(like))
                }
                LLVMIntegerTypeKind => LLVMIntTypeInContext(into, LLVMGetIntTypeWidth(like)),
                LLVMPointerTypeKind => {
                    LLVMPointerTypeInContext(into, LLVMGetPointerAddressSpace(like))
                }
                LLVMTargetExtTypeKind => {
                    let numbers = 0..LLVMGetTargetExtTypeNumIntParams(like);
                    let numbers = numbers.map(|at| LLVMGetTargetExtTypeIntParam(like, at));
                    let mut numbers: Vec<_> = numbers.collect();
                    let (name, length) = (LLVMGetTargetExtTypeName(like), numbers.len() as u32);
                    LLVMTargetExtTypeInContext(
                        into,
                        name,
                        start,
                        count,
                        numbers.as_mut_ptr(),
                        length,
                    )
                }
                _ => shim::orc_primitive_like(like, into),
            }
        };
        self.made.insert(like, made);
        made
    }

    unsafe fn named_structure(
        &mut self,
        like: LLVMTypeRef,
        fields: &mut [LLVMTypeRef],
    ) -> LLVMTypeRef {
        // SAFETY: both types are structures, and only an opaque one is given fields.
        unsafe {
            let name = LLVMGetStructName(like);
            let name = if name.is_null() { c"".as_ptr() } else { name };
            let is_opaque = |structure| LLVMIsOpaqueStruct(structure) != 0;
            let known = Some(LLVMGetTypeByName2(self.into, name)).filter(|&known| {
                !known.is_null()
                    && (is_opaque(known)
                        || is_opaque(like)
                        || self.shapes.of(known) == self.shapes.of(like))
            });
            let made = known.unwrap_or_else(|| LLVMStructCreateNamed(self.into, name));
            if is_opaque(made) && !is_opaque(like) {
                let count = fields.len() as u32;
                LLVMStructSetBody(made, fields.as_mut_ptr(), count, LLVMIsPackedStruct(like));
            }
            made
        }
    }

    /// None for those that a call can do without: ranges, and text for the code generator.
    unsafe fn attribute(&mut self, like: LLVMAttributeRef) -> Option<LLVMAttributeRef> {
        // SAFETY: each question is put only to the kind of attribute that it applies to.
        unsafe {
            if LLVMIsTypeAttribute(like) != 0 {
                let value = self.translate(LLVMGetTypeAttributeValue(like));
                return Some(LLVMCreateTypeAttribute(
                    self.into,
                    LLVMGetEnumAttributeKind(like),
                    value,
                ));
            }
            (LLVMIsEnumAttribute(like) != 0).then(|| {
                let (kind, value) =
                    (LLVMGetEnumAttributeKind(like), LLVMGetEnumAttributeValue(like));
                LLVMCreateEnumAttribute(self.into, kind, value)
            })
        }
    }
}

#[cfg(feature = "inkwell")]
mod with_inkwell {
    use inkwell::context::AsContextRef;
    use inkwell::module::Module;
    use inkwell::types::StructType;
    use inkwell::values::FunctionValue;
    use orc_core::{Error, Name, Result};

    use crate::extract::{GlobalId, Reader};
    use crate::llvm::Ir;

    impl Reader {
        /// [`declare_in`](Self::declare_in), for a module of inkwell's.
        pub fn declare_in_inkwell<'c>(
            &self,
            function: GlobalId,
            module: &Module<'c>,
        ) -> Result<FunctionValue<'c>> {
            // SAFETY: no other thread can reach the context of a module that this one has borrowed.
            let into = unsafe { Ir::new(module.as_mut_ptr()) };
            let declared = self.source.declare_in_ir(function, into);
            let declared = declared.map_err(|error| error.blame(&self.name))?;
            let declared = declared.map_err(|cause| Error::failed(into.identifier(), cause))?;
            // SAFETY: it is a function of the module.
            Ok(unsafe { FunctionValue::new(declared) }.expect("a function is never null"))
        }

        /// [`structure_in`](Self::structure_in), for the context of a module of inkwell's.
        pub fn structure_in_inkwell<'c>(
            &self,
            name: &Name,
            module: &Module<'c>,
        ) -> Result<Option<StructType<'c>>> {
            // SAFETY: as above, and the result is a structure of that context.
            unsafe {
                let made = self.source.structure_in_raw(name, module.get_context().as_ctx_ref());
                Ok(made.map_err(|error| error.blame(&self.name))?.map(|it| StructType::new(it)))
            }
        }
    }
}
