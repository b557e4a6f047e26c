//! A JIT linker: from object files to running code.

mod library_search;
mod process;

pub use library_search::{LibrarySearchError, expand_linker_script, find_library};
pub use process::InProcess;
