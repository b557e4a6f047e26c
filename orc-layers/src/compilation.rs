//! What listeners are told of each module that has been compiled.

use std::fmt;
use std::time::Duration;

use orc_core::{Name, Object};

use crate::Level;

/// Told of each [`Compilation`] of a [`Pipeline`](crate::Pipeline), on the thread that did it. It
/// must not wait for a lookup.
pub type CompileListener = dyn Fn(&Compilation) + Send + Sync;

/// A module, or a piece of one, that has become an object. It displays as a line for a log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compilation {
    /// The module.
    pub module: Name,
    /// The functions that it defined before any transform. In a piece, a suffix may follow a name.
    pub functions: Vec<Name>,
    /// The compiler's level, if it [tells](crate::Compiler::level).
    pub level: Option<Level>,
    /// The result.
    pub object: Object,
    /// The time spent parsing and verifying before the first transform.
    pub verify: Duration,
    /// The time of the IR transforms, LLVM's passes among them.
    pub optimize: Duration,
    /// The time of the compiler and the object transforms.
    pub codegen: Duration,
}

impl fmt::Display for Compilation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { module, functions, level, object, verify, optimize, codegen } = self;
        write!(f, "{module}")?;
        level.iter().try_for_each(|level| write!(f, " at {level:?}"))?;
        write!(f, ": verify {verify:.1?}, optimize {optimize:.1?}, codegen {codegen:.1?}")?;
        write!(f, ", {} bytes", object.bytes().len())?;
        let mut separators = [": "].into_iter().chain(std::iter::repeat(", "));
        functions.iter().zip(&mut separators).try_for_each(|(name, it)| write!(f, "{it}{name}"))
    }
}
