use std::fmt;

use orc_core::{Architecture, BoxError, ExecutorError, Name};

use crate::relocation::Misfit;

pub(crate) type Result<T, E = LinkError> = std::result::Result<T, E>;

/// Why an object or an archive could not be linked.
///
/// It reaches users inside an [`orc_core::Error`], which adds the name of the file, and whose
/// [`cause`](orc_core::Error::cause) gives it back.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LinkError {
    /// The bytes are in no format that the linker reads.
    #[error("not an object file")]
    UnknownFormat,
    /// The file is truncated or damaged.
    #[error("truncated or damaged file: {0}")]
    Malformed(String),
    /// The file is valid, but is or uses something that cannot be linked.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The object is for another processor.
    #[error("the object is for another architecture, {found}, and the code will run on {expected}")]
    WrongArchitecture {
        /// The object's.
        found: String,
        /// The executor's.
        expected: Architecture,
    },
    /// A size or a count is past one of the [`limits`](crate::limits).
    #[error("{what} is {found}, past the limit of {limit}")]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// The file's figure.
        found: u64,
        /// The limit.
        limit: u64,
    },
    /// A relocation has a type that the linker does not know.
    #[error("unknown relocation type {number} in section {section}")]
    UnknownRelocation {
        /// The type.
        number: u32,
        /// The section that it applies to.
        section: Name,
    },
    /// A relocation cannot be applied.
    #[error("{site}: {problem}")]
    Relocation {
        /// Which one.
        site: Box<Site>,
        /// Why not.
        problem: Problem,
    },
    /// The symbols for its start and its end cannot enclose all contributions to a section.
    #[error(
        "the contributions to section {section} do not lie side by side: it holds code, has \
         outgrown its room, comes from inline assembly in IR, or was in use before the code that \
         refers to its bounds was added"
    )]
    ScatteredSection {
        /// The section.
        section: Name,
    },
    /// A member of a thin archive cannot be read.
    #[error("cannot read the member {}: {cause}", path.display())]
    Member {
        /// The file that the archive refers to.
        path: std::path::PathBuf,
        /// The system's answer.
        cause: std::io::Error,
    },
    /// The executing process refused something.
    #[error(transparent)]
    Executor(#[from] ExecutorError),
    /// A [`Hook`](crate::Hook) refused the link.
    #[error(transparent)]
    Hook(BoxError),
}

/// One relocation of an object.
#[derive(Debug)]
#[non_exhaustive]
pub struct Site {
    /// Its type, as the ABI names it.
    pub relocation: &'static str,
    /// The symbol that it refers to, or else that symbol's section.
    pub symbol: Name,
    /// The section that it applies to.
    pub section: Name,
    /// Where in that section.
    pub offset: u64,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { relocation, symbol, section, offset } = self;
        write!(f, "{relocation} against `{symbol}` at {section}+{offset:#x}")
    }
}

/// Why a relocation cannot be applied.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// The value does not fit.
    #[error("the symbol is too far away for this reference; recompile with -fPIC")]
    OutOfRange,
    /// The stub or the GOT entry, which follows the object's code, is itself out of reach.
    #[error(
        "the object has too much code for this instruction to reach its stub or GOT entry; split \
         the object, or recompile with -fPIC and a larger code model"
    )]
    TooMuchCode,
    /// The instruction counts in units of this many bytes.
    #[error("the instruction needs its target aligned to {0} bytes, and it is not")]
    Misaligned(u8),
    /// The code needs a thread-local variable at a fixed offset, and there is none to be had.
    #[error("{0}; recompile with -fPIC")]
    NoStaticThreadLocal(ExecutorError),
    /// One of the reference and the definition is thread-local, and the other is not.
    #[error("the reference and the definition disagree on whether the symbol is thread-local")]
    ThreadLocalMismatch,
    /// The symbol is in a section that is not loaded, or lost to another copy of it.
    #[error("the symbol is in a discarded section")]
    Discarded,
    /// The relocation points outside its section.
    #[error("the relocation lies outside the section; the file is damaged")]
    OutsideSection,
    /// The executing process refused something.
    #[error(transparent)]
    Executor(#[from] ExecutorError),
}

impl Problem {
    /// For a reference to something that the linker has appended to the object.
    pub(crate) fn of_appended(misfit: Misfit) -> Self {
        if misfit == Misfit::Range { Self::TooMuchCode } else { misfit.into() }
    }
}

impl From<Misfit> for Problem {
    fn from(misfit: Misfit) -> Self {
        match misfit {
            Misfit::Range => Self::OutOfRange,
            Misfit::Alignment(align) => Self::Misaligned(align),
        }
    }
}

impl LinkError {
    pub(crate) fn malformed(reason: impl ToString) -> Self {
        Self::Malformed(reason.to_string())
    }
}

impl From<object::Error> for LinkError {
    fn from(error: object::Error) -> Self {
        Self::malformed(error)
    }
}

impl From<gimli::Error> for LinkError {
    fn from(error: gimli::Error) -> Self {
        Self::Malformed(format!("unwind information: {error}"))
    }
}

impl From<gimli::write::Error> for LinkError {
    fn from(error: gimli::write::Error) -> Self {
        Self::Malformed(format!("unwind information: {error}"))
    }
}
