//! What can be learnt of a module's globals. None of it refers to LLVM's memory.
//!
//! It is stored in caches: a change to it is one to their format.

use orc_core::Name;
use serde::{Deserialize, Serialize};

/// The number of a function, variable, alias or indirect function in its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GlobalId(pub(crate) u32);

impl GlobalId {
    /// Its place among [`Outline::entries`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A module, as far as it is known without reading a body.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outline {
    /// Every global.
    pub entries: Vec<Entry>,
    /// The module-level assembly.
    pub assembly: Vec<u8>,
    /// Whether pieces will have debug information.
    pub has_debug_info: bool,
    /// The target triple, which may be empty.
    pub triple: String,
    /// Whether the module has [asked](super::Draft::keep_whole) not to be compiled in pieces.
    pub is_whole: bool,
}

impl Outline {
    /// The number of every global, in order.
    pub fn ids(&self) -> impl Iterator<Item = GlobalId> + Clone + use<> {
        (0..self.entries.len() as u32).map(GlobalId)
    }

    /// How many bytes each function's body takes in `bitcode`, which this is the outline of, less
    /// its own metadata. No body is read. There are none if the bitcode is damaged.
    pub fn body_sizes(&self, bitcode: &[u8]) -> Vec<(GlobalId, usize)> {
        let has_body = |&id: &GlobalId| {
            self[id].kind == GlobalKind::Function && self[id].linkage != Linkage::Declared
        };
        let functions = self.ids().filter(has_body);
        let sizes = crate::bitcode::body_sizes(bitcode);
        let sizes = sizes.filter(|sizes| sizes.len() == functions.clone().count());
        functions.zip(sizes.into_iter().flatten()).collect()
    }
}

impl std::ops::Index<GlobalId> for Outline {
    type Output = Entry;

    fn index(&self, id: GlobalId) -> &Entry {
        &self.entries[id.index()]
    }
}

/// One global.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// Its name in the IR, which may be empty.
    pub name: Box<[u8]>,
    /// The same as lookups see it. A suffix to the one is a suffix to the other.
    pub symbol: Name,
    /// What it is.
    pub kind: GlobalKind,
    /// Who defines it, and who can see it.
    pub linkage: Linkage,
    /// Its claim to its name, if it is a definition that other modules can see.
    pub strength: Strength,
    /// The address space that it is in.
    pub address_space: u32,
    /// The first member of its COMDAT group, if it is in one.
    pub leader: Option<GlobalId>,
    /// The section that it asks for, which may be empty.
    pub section: Box<[u8]>,
    /// The alignment that it asks for, or zero.
    pub alignment: u32,
    /// Whether it is a function with data in front of it.
    pub has_prefix: bool,
    /// Whether it is a function that has no frame, and only assembly in it.
    pub is_naked: bool,
    /// What it says about being inlined.
    pub inlining: Inlining,
}

/// The kinds of global.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GlobalKind {
    /// A function.
    Function,
    /// A variable that never changes.
    Constant,
    /// Any other variable.
    Variable,
    /// Another name for a global, or for a place in one.
    Alias {
        /// The function, if this has exactly the address of one.
        of: Option<GlobalId>,
    },
    /// An indirect function.
    Indirect,
}

/// LLVM's linkages, as far as they differ for taking a module apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Linkage {
    /// Defined elsewhere.
    Declared,
    /// Defined elsewhere, with a copy here for the optimiser.
    Template,
    /// A table such as `llvm.used`, or other data that never becomes a symbol.
    Reserved,
    /// Defined for this module alone.
    Local,
    /// Defined for all. If another definition is used instead, it does the same.
    Exact,
    /// Defined for all, unless a different definition replaces it.
    Replaceable,
}

/// Of several definitions of a name, a linker takes the greatest, and the first of equals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Strength {
    /// It gives way to any other.
    Weak,
    /// A tentative definition of C.
    Common {
        /// In bytes.
        size: u64,
    },
    /// There must be no other like it.
    Strong,
}

/// A function's wish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Inlining {
    /// To be inlined at every level.
    Always,
    /// To be inlined if it is small, as a function of a header or generic code has.
    Expected,
    /// None.
    Allowed,
    /// Not to be inlined.
    Never,
}

/// What is in a definition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Contents {
    /// The size of a function.
    pub instructions: usize,
    /// How many of those do work that outlasts the first passes. Local variables, plain jumps and
    /// arithmetic on addresses do not, so this is much the same before and after optimisation.
    pub operations: usize,
    /// The globals that it mentions, once each.
    pub references: Vec<GlobalId>,
    /// Those that it calls by name, once each.
    pub calls: Vec<Call>,
    /// The functions of whose blocks it holds an address, and the globals that hold one of its own.
    pub ties: Vec<GlobalId>,
    /// Whether it has inline assembly, which may mention anything.
    pub has_assembly: bool,
    /// The text of that assembly.
    pub assembly: Vec<u8>,
}

/// A direct call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Call {
    /// What is called.
    pub callee: GlobalId,
    /// A guess, from 0 to 1, at how likely a run of the caller is to get there.
    pub chance: f32,
}

/// The number of a [`Note`] in its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NoteId(pub(crate) u32);

impl NoteId {
    /// Its place among [`Reader::notes`](super::Reader::notes).
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One entry of a module's named metadata, or of a table such as `llvm.used`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Note {
    /// What a [`Recipe`](super::Recipe) knows it by.
    pub id: NoteId,
    /// Where it is from.
    pub kind: NoteKind,
    /// The globals that it is about, if any.
    pub subjects: Vec<GlobalId>,
    /// The other globals that it mentions.
    pub references: Vec<GlobalId>,
}

/// The kinds of note.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoteKind {
    /// From named metadata, other than the module's flags and compile units.
    Metadata,
    /// From `llvm.used` or `llvm.compiler.used`.
    Used,
    /// From `llvm.global.annotations`.
    Annotation,
    /// A constructor or destructor. It refers to its function, and its subject is the variable that
    /// it is dropped with, if there is one.
    Initializer,
}

/// A named structure type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Structure {
    /// Its name, such as `struct.Row`.
    pub name: Name,
    /// The same for all types with the same fields, whatever their names. None if it is opaque.
    pub shape: Option<u64>,
}
