//! Where the time of one specialisation went.

use std::fmt;
use std::time::Duration;

/// The times and sizes of one specialisation. A step that has not run, or need not, leaves zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// Parsing and copying what was needed of the library.
    pub load: Duration,
    /// Adding generated modules, changing functions, internalising and verifying.
    pub prepare: Duration,
    /// LLVM's IR passes.
    pub optimize: Duration,
    /// LLVM's code generator.
    pub compile: Duration,
    /// The rest of the wait for the code: linking, a cache, other transforms and constructors.
    pub link: Duration,
    /// The size of the generated functions and the clones.
    pub generated_instructions: usize,
    /// The size of the whole module, before it was optimised.
    pub module_instructions: usize,
    /// Its size afterwards.
    pub optimized_instructions: usize,
    /// The size of that module as bitcode, before it was optimised.
    pub bitcode_bytes: usize,
    /// The size of its object file.
    pub object_bytes: usize,
    /// Whether the code was that of an earlier request.
    pub is_reused: bool,
}

impl Profile {
    /// The sum of the times.
    pub fn total(&self) -> Duration {
        self.load + self.prepare + self.optimize + self.compile + self.link
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { load, prepare, optimize, compile, link, .. } = self;
        write!(
            f,
            "load {load:.2?}, prepare {prepare:.2?}, optimize {optimize:.2?}, \
             compile {compile:.2?}, link {link:.2?}; \
             instructions: {} generated, {} in all, {} optimized; object {} bytes{}",
            self.generated_instructions,
            self.module_instructions,
            self.optimized_instructions,
            self.object_bytes,
            if self.is_reused { " (reused)" } else { "" },
        )
    }
}
