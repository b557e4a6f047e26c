//! For layers and commands that must keep LLVM safe when the process exits or crashes.

pub use crate::exit::guard_exit;
pub use crate::llvm::{abandon_after_crash, dispensable, should_skip_exit_handler};
