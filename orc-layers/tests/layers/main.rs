//! The crate's behaviour, seen through its public API and judged by LLVM's and the system's tools.

mod arrays;
mod compile;
mod failures;
#[cfg(feature = "inkwell")]
mod inkwell;
mod interface;
mod modules;
mod process;
mod stack;
mod support;
