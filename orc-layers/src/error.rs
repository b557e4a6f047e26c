//! What can go wrong between IR and an object.

use orc_core::Name;

/// Why a module could not be read, transformed or compiled.
///
/// It reaches callers inside an [`orc_core::Error`], which adds the name of the module. Get it
/// back with [`orc_core::Error::cause`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not LLVM IR.
    #[error("line {line}, column {column}: {message}")]
    Syntax {
        /// The line, counted from one.
        line: u32,
        /// The byte in that line, counted from one.
        column: u32,
        /// What the parser expected.
        message: String,
    },
    /// The bitcode is truncated, damaged or from a newer LLVM.
    #[error("truncated or damaged bitcode: {message}")]
    Bitcode {
        /// What the reader met.
        message: String,
    },
    /// The module breaks a rule of LLVM IR.
    #[error("invalid IR: {report}")]
    Invalid {
        /// The start of the verifier's report.
        report: String,
    },
    /// The module was made for another architecture or object format.
    #[error("the module is for {module}, but the target is {target}")]
    WrongTarget {
        /// The module's triple, or its data layout if that is what does not fit.
        module: String,
        /// The target's.
        target: String,
    },
    /// This build of LLVM cannot write objects for the triple.
    #[error("LLVM cannot generate code for `{triple}`")]
    UnknownTarget {
        /// The triple.
        triple: String,
    },
    /// The target's architecture has no such CPU.
    #[error("unknown CPU `{name}`")]
    UnknownCpu {
        /// The name.
        name: String,
    },
    /// The target's architecture has no such feature, or its sign is missing.
    #[error("unknown CPU feature `{switch}`: expected `+` or `-` and the name of a feature")]
    UnknownFeature {
        /// The item of the list.
        switch: String,
    },
    /// A module or function asks for a level that there is not.
    #[error("invalid level `{}`: the levels are 0 to 3", mark.escape_debug())]
    Level {
        /// The value of its flag or attribute.
        mark: String,
    },
    /// A signature does not say how to call its function.
    #[error(
        "the signature needs a prototype, which declares one function whose types all have a size"
    )]
    NoPrototype,
    /// The text is not a pipeline of LLVM passes.
    #[error("invalid pass pipeline: {message}")]
    Passes {
        /// What LLVM made of it.
        message: String,
    },
    /// LLVM reported an error and carried on, as it does for bad inline assembly.
    #[error("{message}")]
    Diagnostic {
        /// The first such error.
        message: String,
    },
    /// LLVM gave up, as it does on an instruction that the target lacks.
    ///
    /// The module's context is abandoned, and its memory is not freed.
    #[error("fatal error in LLVM: {reason}")]
    Fatal {
        /// LLVM's reason.
        reason: String,
    },
    /// An earlier fatal error left the module's context in an unknown state.
    #[error("its LLVM context was abandoned after a fatal error")]
    ContextAbandoned,
    /// The module was built in another context than the one that was lent for it.
    #[error("the module belongs to another LLVM context")]
    ForeignContext,
    /// The system refused a resource.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's reason.
        cause: std::io::ErrorKind,
    },
}

impl Error {
    pub(crate) fn blame(self, origin: impl Into<Name>) -> orc_core::Error {
        orc_core::Error::failed(origin, self)
    }
}

/// The start of one of LLVM's messages. They can quote whole functions, and any byte of the input.
pub(crate) fn excerpt(message: &str) -> String {
    const MAX_LINES: usize = 6;
    const MAX_WIDTH: usize = 240;
    let printable =
        |c: char| if c.is_control() && c != '\t' { char::REPLACEMENT_CHARACTER } else { c };
    let lines = message.trim_end().lines().take(MAX_LINES);
    let lines = lines.map(|line| line.chars().take(MAX_WIDTH).map(printable).collect());
    lines.collect::<Vec<String>>().join("\n")
}
