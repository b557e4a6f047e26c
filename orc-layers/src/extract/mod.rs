//! Reading bitcode a global at a time, and copying some of its globals into a new module.
//!
//! This is the mechanism only. The caller decides what goes into a piece, and under which names.
//! A [`Draft`] joins pieces of several modules, and changes their functions.
//!
//! ```
//! use orc_layers::Module;
//! use orc_layers::extract::{DebugInfo, Form, Reader, Recipe};
//!
//! let mut module = Module::parse(
//!     "define i32 @outer() { %x = call i32 @inner()  ret i32 %x }
//!      define i32 @inner() { ret i32 1 }",
//! )?;
//! let reader = Reader::open("example".into(), module.to_bitcode()?, DebugInfo::Keep)?;
//! let outer = reader.outline()?.ids().next().unwrap();
//! let form = |id| if id == outer { Form::Definition } else { Form::Declaration };
//! let mut piece = reader.copy(&Recipe::new(&[outer], &form))?;
//! assert!(piece.to_text()?.contains("declare i32 @inner()"));
//! # Ok::<(), orc_core::Error>(())
//! ```

mod cpus;
mod draft;
mod edits;
mod meter;
mod outline;
mod tiers;

pub use draft::{Draft, Joiner};
pub use edits::{Constant, EditError};
use llvm_sys::prelude::LLVMTypeRef;
pub use meter::{Meter, Readings};
use orc_core::{Bytes, Name, Result};
pub use outline::{
    Call, Contents, Entry, GlobalId, GlobalKind, Inlining, Linkage, Note, NoteId, NoteKind,
    Outline, Strength, Structure,
};
pub use tiers::{Via, count_runs, reroute_calls};

use crate::llvm::Source;
use crate::{Context, Error, Module};

/// The named metadata that marks a module as one to compile in one piece.
pub(crate) const WHOLE: &std::ffi::CStr = c"orc.whole";

/// What becomes of a module's debug information.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DebugInfo {
    /// Each piece gets the part that describes it.
    #[default]
    Keep,
    /// Pieces have none, and compile several times faster.
    Strip,
}

/// Bitcode, open in a context of its own. Bodies are parsed as needed, and copying changes nothing.
///
/// Pieces share that context, so open one reader for each thread that is to compile them.
/// Methods that take a [`GlobalId`] panic if it is of a larger module.
pub struct Reader {
    pub(crate) name: Name,
    pub(crate) source: Source,
}

impl Reader {
    /// Reads all but the bodies. Errors, and the pieces, are called `name`.
    ///
    /// # Errors
    ///
    /// [`Error::Bitcode`], as with every other method.
    pub fn open(name: Name, bitcode: Bytes, debug_info: DebugInfo) -> Result<Self> {
        Self::of(&Module::unparsed(name, bitcode), debug_info)
    }

    /// The same for a module that is still bitcode, going on from what has been read of it.
    ///
    /// # Errors
    ///
    /// Also if it is not bitcode.
    pub fn of(module: &Module, debug_info: DebugInfo) -> Result<Self> {
        let name = module.name().clone();
        let _span = tracing::info_span!("parse", module = %name).entered();
        let other = || Error::Bitcode { message: "it does not start as bitcode does".into() };
        let opened = module.as_bitcode().ok_or_else(other).and_then(|bitcode| bitcode.open());
        match opened.and_then(|opened| Source::new(opened, debug_info)) {
            Ok(source) => Ok(Self { name, source }),
            Err(error) => Err(error.blame(name)),
        }
    }

    /// Ends the reader. If `module` is of the same bytes, it need not read again what this has.
    pub fn return_to(self, module: &Module) {
        if let Some((bitcode, opened)) = module.as_bitcode().zip(self.source.into_module()) {
            bitcode.keep(opened);
        }
    }

    /// Whether it can still be used, which it cannot after a fatal error in one of its pieces.
    pub fn is_sound(&self) -> bool {
        self.source.is_sound()
    }

    /// Whether any of its pieces, or their context, has yet to be compiled or dropped.
    pub fn has_pieces(&self) -> bool {
        self.source.has_pieces()
    }

    /// Lists the globals. Every reader of the same bitcode numbers them alike.
    pub fn outline(&self) -> Result<Outline> {
        let _span = tracing::info_span!("parse", module = %self.name).entered();
        self.source.outline().map_err(|error| error.blame(&self.name))
    }

    /// Parses a definition, and tells what is in it.
    pub fn contents(&self, global: GlobalId) -> Result<Contents> {
        let _span = tracing::info_span!("parse", module = %self.name).entered();
        self.source.contents(global).map_err(|error| error.blame(&self.name))
    }

    /// Frees a function's body, which is parsed again if it is needed. One whose blocks have their
    /// addresses taken stays, and so does the context's record of any debug information.
    pub fn unload(&self, function: GlobalId) -> Result<()> {
        self.source.unload(function).map_err(|error| error.blame(&self.name))
    }

    /// Frees functions and variables for good, even ones that cannot be unloaded. To this reader they
    /// are declarations from now on. With any of them must go its [ties](Contents::ties).
    pub fn forget(&self, globals: &[GlobalId]) -> Result<()> {
        self.source.forget(globals).map_err(|error| error.blame(&self.name))
    }

    /// Lists the notes. Every reader of the same bitcode numbers them alike.
    pub fn notes(&self) -> Result<Vec<Note>> {
        self.source.notes().map_err(|error| error.blame(&self.name))
    }

    /// Lists the named structure types.
    pub fn structures(&self) -> Result<Vec<Structure>> {
        self.source.structures().map_err(|error| error.blame(&self.name))
    }

    /// The like of a named structure type in `context`, or none if the module has no such type.
    ///
    /// A type that the context already has is used again, if it has the same name and fields.
    pub fn structure_in(&self, name: &Name, context: &Context) -> Result<Option<LLVMTypeRef>> {
        self.source.structure_in(name, context).map_err(|error| error.blame(&self.name))
    }

    /// Declares a function in `module`, with its calling convention and attributes, unless it is
    /// there already.
    ///
    /// # Errors
    ///
    /// [`EditError::NameTaken`] if the module has something else of that name.
    pub fn declare_in(&self, function: GlobalId, module: &mut Module) -> Result<()> {
        let declared = self.source.declare_in(function, module)?;
        declared.map_err(|cause| orc_core::Error::failed(module.name(), cause))
    }

    /// Makes a piece, in time proportional to its own size.
    ///
    /// # Errors
    ///
    /// If a body cannot be read, or the piece has the address of a label without its function.
    pub fn copy(&self, recipe: &Recipe<'_>) -> Result<Module> {
        let _span = tracing::info_span!("extract", module = %self.name).entered();
        let piece = self.source.copy(recipe).map_err(|error| error.blame(&self.name))?;
        Ok(Module::from_owned(self.name.clone(), piece))
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Reader").field(&self.name).finish()
    }
}

/// What to put in a piece. Its functions must not panic: they are called from inside LLVM.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Recipe<'a> {
    /// The globals to start from. With any of them must come its [ties](Contents::ties).
    pub roots: &'a [GlobalId],
    /// The form of each root, and of each definition that the piece comes to mention.
    pub form: &'a dyn Fn(GlobalId) -> Form,
    /// What follows a global's own name in its *common name*, which other pieces know it by.
    pub suffix: &'a dyn Fn(GlobalId) -> String,
    /// Whether a variable that the piece does not define may be reached without the GOT. That
    /// compiles and runs faster, but the piece then links only within 2 GiB of the variable.
    pub is_near: &'a dyn Fn(GlobalId) -> bool,
    /// Whether the piece gets what a module has only once: its assembly, and the debug information
    /// that belongs to no function.
    pub is_principal: bool,
    /// IR text that the piece starts with. Its globals stand in for declarations of their names.
    pub prelude: &'a str,
    /// Whether the piece is to be used without the rest of its module. It then gets the assembly,
    /// and its compile units list the variables that it defines.
    pub stands_alone: bool,
    /// The notes that it gets, in order.
    pub notes: &'a [NoteId],
    /// Whether the piece must have the same bytes each time that the reader is asked for it. Bodies
    /// with debug information then stay in memory.
    pub is_repeatable: bool,
}

impl<'a> Recipe<'a> {
    /// A piece that is not the principal, in which every global keeps its name.
    pub fn new(roots: &'a [GlobalId], form: &'a dyn Fn(GlobalId) -> Form) -> Self {
        Self {
            roots,
            form,
            suffix: &|_| String::new(),
            is_near: &|_| false,
            is_principal: false,
            prelude: "",
            stands_alone: false,
            notes: &[],
            is_repeatable: false,
        }
    }
}

/// How a definition appears in a piece.
///
/// What is shared with other pieces has default visibility and is not `dso_local`, so that the
/// pieces link at any distance, but for what is [near](Recipe::is_near).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// Declared, under its common name.
    Declaration,
    /// The same, with its contents for the optimiser to see: `available_externally`.
    Template,
    /// Defined as it was.
    Definition,
    /// Defined under its common name, with external linkage.
    Exported,
    /// Defined as it was, with its common name as an external alias.
    Aliased,
    /// Declared, but for the aliases and indirect functions that need a definition. Those get a
    /// private one, as they do from a linker when a weak definition gives way.
    Displaced,
    /// A function that is defined under a name of its own, and whose address is another's: that of
    /// the declaration with its common name.
    Body {
        /// What follows the function's own name.
        suffix: String,
        /// Whether the piece's calls go to the body, and not to the declaration.
        is_called_directly: bool,
    },
}

impl std::fmt::Debug for Recipe<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recipe").finish_non_exhaustive()
    }
}
