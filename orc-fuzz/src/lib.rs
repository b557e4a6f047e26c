//! What the fuzz targets share. `cargo xtask fuzz` builds and runs them.
//!
//! A target ignores errors, since those are the right answer to nearly every input. libFuzzer's
//! panic hook aborts, so it also sees the panics that a session would turn into errors.

pub mod conversation;
mod linking;
#[cfg(feature = "llvm")]
pub mod warm_start;

pub use linking::link_file;
