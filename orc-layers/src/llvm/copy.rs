//! Copying globals into a new module, in time proportional to what is copied.

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::mem::take;

use foldhash::HashMap;
use llvm_sys::LLVMLinkage::*;
use llvm_sys::LLVMVisibility::LLVMDefaultVisibility;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMMetadataRef, LLVMValueRef};

use super::ir::list;
use super::notes::Site;
use super::owned::blame_bitcode;
use super::{Global, Ir, Kind, OwnedModule, Source, shim};
use crate::Error;
use crate::extract::{Form, GlobalId, Recipe};

pub(super) const UNITS: &CStr = c"llvm.dbg.cu";
pub(super) const FLAGS: &CStr = c"llvm.module.flags";

impl Source {
    /// The new module is in this one's context, and has not been verified.
    pub(crate) fn copy(&self, recipe: &Recipe<'_>) -> Result<OwnedModule, Error> {
        let piece = OwnedModule::empty_in(self.module.context().clone())?;
        if !recipe.prelude.is_empty() {
            piece.fill(recipe.prelude.as_bytes())?;
        }
        let copied = self.module.enter(|from| {
            // SAFETY: the piece is in the context that is locked.
            let into = unsafe { Ir::new(piece.raw()) };
            Copier { source: self, recipe, from, into, made: RefCell::default() }.run()
        });
        copied.map_err(blame_bitcode).map(|()| piece)
    }
}

struct Copier<'a> {
    source: &'a Source,
    recipe: &'a Recipe<'a>,
    from: Ir<'a>,
    into: Ir<'a>,
    made: RefCell<Made>,
}

#[derive(Default)]
struct Made {
    counterparts: HashMap<GlobalId, LLVMValueRef>,
    /// Definitions that have no contents yet.
    hollow: Vec<(GlobalId, LLVMValueRef)>,
    /// Each [`Form::Body`] or [`Form::Displaced`], and whether calls go to it directly.
    bodies: Vec<(GlobalId, LLVMValueRef, bool)>,
}

struct Mapping(*mut shim::Mapping);

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { shim::orc_dispose_mapping(self.0) };
    }
}

impl Copier<'_> {
    fn run(&self) -> Result<(), Error> {
        // SAFETY: both modules are ours to use and share a context. The mapping goes before `self`.
        unsafe {
            shim::orc_copy_header(self.from.raw(), self.into.raw());
            let mapping = Mapping(shim::orc_create_mapping(Self::ask, (&raw const *self).cast()));
            let units = self.from.named_metadata(UNITS);
            if self.recipe.is_principal || self.recipe.stands_alone {
                self.into.set_assembly(&self.from.assembly());
            }
            if !self.recipe.is_principal {
                units.iter().for_each(|&unit| shim::orc_omit_unit_lists(mapping.0, unit));
            }
            self.recipe.roots.iter().for_each(|&root| _ = self.counterpart(root));
            self.fill(&mapping)?;
            // The profile of the call graph names every function.
            for (flag, _) in self.from.flags().filter(|&(_, key)| key != Some(b"CG Profile")) {
                self.add_metadata(&mapping, FLAGS, flag);
            }
            self.add_notes(&mapping);
            if let Some(&unit) = units.first().filter(|_| self.recipe.stands_alone) {
                shim::orc_list_variables(mapping.0, self.into.raw(), unit);
            }
            // Last, since only the units that something has mentioned are wanted.
            for unit in units {
                if self.recipe.is_principal || shim::orc_has_mapped(mapping.0, unit) {
                    self.add_metadata(&mapping, UNITS, unit);
                }
            }
            self.fill(&mapping)?;
            drop(mapping);
            for (id, body, is_called_directly) in take(&mut self.made.borrow_mut().bodies) {
                if !LLVMGetFirstUse(body).is_null() {
                    let users =
                        list(LLVMGetFirstUse(body), LLVMGetNextUse).map(|it| LLVMGetUser(it));
                    let is_displaced = LLVMGetLinkage(body) == LLVMPrivateLinkage;
                    let aliases = users.filter(|&user| {
                        is_displaced
                            && !(LLVMIsAGlobalAlias(user).is_null()
                                && LLVMIsAGlobalIFunc(user).is_null())
                    });
                    let aliases: Vec<_> = aliases.collect();
                    shim::orc_replace_uses(body, self.declare(id), !is_called_directly);
                    aliases.into_iter().for_each(|alias| LLVMSetOperand(alias, 0, body));
                }
            }
        }
        Ok(())
    }

    /// Gives every definition its contents, which may bring in more.
    fn fill(&self, mapping: &Mapping) -> Result<(), Error> {
        // A body that was moved is read again, with new types in its debug information. LLVM takes
        // the declarations of C++ methods for those that it has already, which keep the old types.
        let must_stay = self.recipe.is_repeatable && self.from.has_named_metadata("llvm.dbg.cu");
        loop {
            let hollow = take(&mut self.made.borrow_mut().hollow);
            if hollow.is_empty() {
                return Ok(());
            }
            let pairs = hollow.iter().map(|&(id, copy)| (self.original(id), copy));
            // So that a failure leaves no copy that still uses the source's values.
            pairs.clone().try_for_each(|(original, _)| Source::load(original))?;
            // SAFETY: each copy is of its original's kind, and empty.
            unsafe {
                // All blocks come first, because any of the definitions may hold the address of one.
                for (original, copy) in pairs.clone().filter(|it| it.0.kind() == Kind::Function) {
                    // Moving is quicker, but a template is likely to be wanted again.
                    let may_move =
                        !must_stay && LLVMGetLinkage(copy) != LLVMAvailableExternallyLinkage;
                    for at in (0..LLVMCountParams(copy)).filter(|_| must_stay) {
                        let parameter = LLVMGetParam(original.raw(), at);
                        let name = shim::borrow(|length| LLVMGetValueName2(parameter, length));
                        LLVMSetValueName2(LLVMGetParam(copy, at), name.as_ptr().cast(), name.len());
                    }
                    shim::orc_copy_blocks(mapping.0, original.raw(), copy, may_move);
                }
                pairs.for_each(|(from, to)| shim::orc_complete_copy(mapping.0, from.raw(), to));
            }
        }
    }

    unsafe extern "C" fn ask(copier: *const c_void, global: LLVMValueRef) -> LLVMValueRef {
        // SAFETY: the shim passes back the pointer that it was given, and a global of the source.
        unsafe {
            let copier = &*copier.cast::<Copier<'_>>();
            match copier.source.id_of(global) {
                Some(id) => copier.counterpart(id),
                None => {
                    let name = shim::borrow(|length| LLVMGetValueName2(global, length));
                    shim::orc_declare_like(global, copier.into.raw(), name.into())
                }
            }
        }
    }

    fn original(&self, id: GlobalId) -> Global<'_> {
        self.source.global(self.from, id)
    }

    fn name(&self, id: GlobalId, suffix: &str) -> Vec<u8> {
        [self.original(id).name(), suffix.as_bytes()].concat()
    }

    fn common_name(&self, id: GlobalId) -> Vec<u8> {
        self.name(id, &(self.recipe.suffix)(id))
    }

    fn counterpart(&self, id: GlobalId) -> LLVMValueRef {
        if let Some(&known) = self.made.borrow().counterparts.get(&id) {
            return known;
        }
        let original = self.original(id);
        let has_contents =
            original.is_emitted() || original.linkage() == LLVMAvailableExternallyLinkage;
        let form = if has_contents { (self.recipe.form)(id) } else { Form::Declaration };
        let is_stranger = has_contents && matches!(form, Form::Declaration | Form::Template);
        let counterpart = self.create(id, form);
        if is_stranger && (self.recipe.is_near)(id) {
            // SAFETY: it is a global of the piece, which is locked.
            unsafe { Global::of(counterpart) }.into_iter().for_each(Global::mark_near);
        }
        self.made.borrow_mut().counterparts.insert(id, counterpart);
        counterpart
    }

    fn declare(&self, id: GlobalId) -> LLVMValueRef {
        let name = self.common_name(id);
        // SAFETY: the global and the module share a context.
        unsafe {
            let into = self.into.raw();
            let of_prelude = [LLVMGetNamedFunctionWithLength, LLVMGetNamedGlobalWithLength]
                .map(|find| find(into, name.as_ptr().cast(), name.len()));
            (of_prelude.into_iter().find(|found| !found.is_null())).unwrap_or_else(|| {
                shim::orc_declare_like(self.original(id).raw(), into, (&name).into())
            })
        }
    }

    fn create(&self, id: GlobalId, form: Form) -> LLVMValueRef {
        let original = self.original(id);
        let is_object = matches!(original.kind(), Kind::Function | Kind::Variable);
        let name = match form {
            Form::Template if is_object => self.common_name(id),
            Form::Declaration | Form::Template => return self.declare(id),
            Form::Definition | Form::Aliased => self.name(id, ""),
            Form::Exported => self.common_name(id),
            Form::Displaced => self.name(id, ".displaced"),
            Form::Body { ref suffix, .. } => self.name(id, suffix),
        };
        // SAFETY: the global and the module share a context, and only globals are given a linkage.
        unsafe {
            let copy = shim::orc_create_like(original.raw(), self.into.raw(), (&name).into());
            let open = |global, linkage| {
                LLVMSetLinkage(global, linkage);
                LLVMSetVisibility(global, LLVMDefaultVisibility);
                shim::orc_set_dso_local(global, false);
            };
            match form {
                Form::Template => open(copy, LLVMAvailableExternallyLinkage),
                Form::Exported | Form::Body { .. } => open(copy, LLVMExternalLinkage),
                Form::Displaced => LLVMSetLinkage(copy, LLVMPrivateLinkage),
                Form::Aliased => {
                    let space = LLVMGetPointerAddressSpace(LLVMTypeOf(copy));
                    let value_type = LLVMGlobalGetValueType(copy);
                    let alias =
                        LLVMAddAlias2(self.into.raw(), value_type, space, copy, c"".as_ptr());
                    let name = self.common_name(id);
                    LLVMSetValueName2(alias, name.as_ptr().cast(), name.len());
                    shim::orc_copy_thread_local_mode(copy, alias);
                }
                Form::Declaration | Form::Definition => {}
            }
            let made = &mut *self.made.borrow_mut();
            match form {
                Form::Template => {}
                Form::Displaced => made.bodies.push((id, copy, false)),
                Form::Body { is_called_directly, .. } => {
                    made.bodies.push((id, copy, is_called_directly));
                }
                _ => shim::orc_copy_group(original.raw(), copy),
            }
            made.hollow.push((id, copy));
            copy
        }
    }

    /// Adds the recipe's notes, each to the metadata or table that it came from.
    fn add_notes(&self, mapping: &Mapping) {
        let mut tables: Vec<(LLVMValueRef, Vec<LLVMValueRef>)> = Vec::new();
        // SAFETY: the sites are the source's, and each table's elements are of its own type.
        unsafe {
            for note in self.recipe.notes {
                match &self.source.sites(self.from)[note.index()] {
                    Site::Metadata { name, node } => self.add_metadata(mapping, name, *node),
                    &Site::Element { table, value, .. } => {
                        let value = shim::orc_map_constant(mapping.0, value);
                        match tables.iter_mut().find(|it| it.0 == table) {
                            Some((_, values)) => values.push(value),
                            None => tables.push((table, vec![value])),
                        }
                    }
                }
            }
            for (table, mut values) in tables {
                let (start, count) = (values.as_mut_ptr(), values.len() as u64);
                let array = LLVMConstArray2(LLVMTypeOf(*start), start, count);
                let space = LLVMGetPointerAddressSpace(LLVMTypeOf(table));
                let (into, unnamed) = (self.into.raw(), c"".as_ptr());
                let copy = LLVMAddGlobalInAddressSpace(into, LLVMTypeOf(array), unnamed, space);
                let name = shim::borrow(|length| LLVMGetValueName2(table, length));
                LLVMSetValueName2(copy, name.as_ptr().cast(), name.len());
                LLVMSetInitializer(copy, array);
                LLVMSetLinkage(copy, LLVMAppendingLinkage);
                let section = LLVMGetSection(table);
                if !section.is_null() {
                    LLVMSetSection(copy, section);
                }
            }
        }
    }

    /// # Safety
    ///
    /// `node` is a node of the source.
    unsafe fn add_metadata(&self, mapping: &Mapping, name: &CStr, node: LLVMMetadataRef) {
        // SAFETY: a node maps to a node, in the same context.
        unsafe {
            let node = shim::orc_map_metadata(mapping.0, node);
            let node = LLVMMetadataAsValue(LLVMGetModuleContext(self.into.raw()), node);
            LLVMAddNamedMetadataOperand(self.into.raw(), name.as_ptr(), node);
        }
    }
}
