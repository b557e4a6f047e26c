//! The entries of named metadata and of LLVM's own tables, and which globals each is about.

use std::ffi::{CStr, CString};

use foldhash::HashSet;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMMetadataRef, LLVMValueRef};

use super::copy::{FLAGS, UNITS};
use super::ir::list;
use super::{Ir, Kind, Source, shim};
use crate::Error;
use crate::extract::{Note, NoteId, NoteKind};

const TABLES: [(&str, NoteKind); 5] = [
    ("llvm.used", NoteKind::Used),
    ("llvm.compiler.used", NoteKind::Used),
    ("llvm.global.annotations", NoteKind::Annotation),
    ("llvm.global_ctors", NoteKind::Initializer),
    ("llvm.global_dtors", NoteKind::Initializer),
];

/// Where a note is in its module.
pub(super) enum Site {
    Metadata { name: CString, node: LLVMMetadataRef },
    Element { table: LLVMValueRef, kind: NoteKind, value: LLVMValueRef },
}

impl Ir<'_> {
    pub(super) fn named_metadata(self, name: &CStr) -> Vec<LLVMMetadataRef> {
        // SAFETY: the module is ours to use, and there is room for every operand.
        unsafe {
            let count = LLVMGetNamedMetadataNumOperands(self.raw(), name.as_ptr());
            let mut nodes = vec![std::ptr::null_mut(); count as usize];
            LLVMGetNamedMetadataOperands(self.raw(), name.as_ptr(), nodes.as_mut_ptr());
            nodes.into_iter().map(|node| LLVMValueAsMetadata(node)).collect()
        }
    }

    /// Makes sure that the module has named metadata called `name`, if only with no entries.
    pub(crate) fn mark(self, name: &CStr) {
        // SAFETY: the module is ours to use.
        unsafe { LLVMGetOrInsertNamedMetadata(self.raw(), name.as_ptr(), name.count_bytes()) };
    }

    fn find_sites(self) -> Vec<Site> {
        let mut sites = Vec::new();
        // SAFETY: the module is ours to use, and only a variable is asked for its initializer.
        unsafe {
            for named in list(LLVMGetFirstNamedMetadata(self.raw()), LLVMGetNextNamedMetadata) {
                let name = shim::borrow(|length| LLVMGetNamedMetadataName(named, length));
                let Ok(name) = CString::new(name) else { continue };
                if ![UNITS, FLAGS].contains(&&*name) {
                    let nodes = self.named_metadata(&name).into_iter();
                    sites.extend(nodes.map(|node| Site::Metadata { name: name.clone(), node }));
                }
            }
            for (name, kind) in TABLES {
                let table = self.find(name.as_bytes());
                let table = table.filter(|it| it.kind() == Kind::Variable && it.is_emitted());
                let Some(table) = table.map(|it| it.raw()) else { continue };
                let values = operands(LLVMGetInitializer(table));
                sites.extend(values.map(|value| Site::Element { table, kind, value }));
            }
        }
        sites
    }
}

impl Source {
    /// `ir` is the module, locked.
    pub(super) fn sites(&self, ir: Ir<'_>) -> &[Site] {
        self.sites.get_or_init(|| ir.find_sites())
    }

    pub(crate) fn notes(&self) -> Result<Vec<Note>, Error> {
        self.module.enter(|ir| {
            // SAFETY: the sites are of the module, which is locked.
            let describe = |(site, id): (&Site, u32)| unsafe {
                let (kind, subjects, rest) = match *site {
                    Site::Metadata { node, .. } => {
                        (NoteKind::Metadata, values_in(ir, node), vec![])
                    }
                    Site::Element { kind: NoteKind::Used, value, .. } => {
                        (NoteKind::Used, vec![value], vec![])
                    }
                    Site::Element { kind, value, .. } => {
                        let mut fields: Vec<_> = operands(value).collect();
                        let at = if kind == NoteKind::Annotation { 0 } else { 2 };
                        let subject = (at < fields.len()).then(|| fields.remove(at));
                        (kind, Vec::from_iter(subject), fields)
                    }
                };
                let [subjects, references] = [subjects, rest].map(|it| self.globals_in(&it));
                Note { id: NoteId(id), kind, subjects, references }
            };
            Ok(self.sites(ir).iter().zip(0..).map(describe).collect())
        })
    }
}

/// # Safety
///
/// `user` is a constant, an instruction or a node, whose context this thread holds meanwhile.
pub(super) unsafe fn operands(user: LLVMValueRef) -> impl Iterator<Item = LLVMValueRef> {
    // SAFETY: the operands are in range.
    unsafe { (0..LLVMGetNumOperands(user).unsigned_abs()).map(move |at| LLVMGetOperand(user, at)) }
}

/// The constants in `node` and its tuples. Debug information is not about what it mentions.
///
/// # Safety
///
/// `node` is a node of `ir`.
unsafe fn values_in(ir: Ir<'_>, node: LLVMMetadataRef) -> Vec<LLVMValueRef> {
    let (mut values, mut seen) = (Vec::new(), HashSet::default());
    // SAFETY: only a tuple is asked for operands, which are null, constants or metadata.
    unsafe {
        let mut pending = vec![LLVMMetadataAsValue(LLVMGetModuleContext(ir.raw()), node)];
        while let Some(value) = pending.pop() {
            if value.is_null() || !seen.insert(value) {
                continue;
            }
            if !LLVMIsAConstant(value).is_null() {
                values.push(value);
            } else if shim::orc_is_tuple(LLVMValueAsMetadata(value))
                // The C API shows a tuple of one constant as that constant's metadata.
                || !LLVMIsAValueAsMetadata(value).is_null()
            {
                pending.extend(operands(value));
            }
        }
    }
    values
}
