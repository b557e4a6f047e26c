//! Safe wrappers around LLVM. They hold the crate's `unsafe` code, and leave decisions to the rest.

mod arguments;
mod body;
mod calls;
mod child;
mod contents;
mod context;
mod copies;
mod copy;
mod declare;
mod enter;
mod exit;
mod fatal;
mod function;
mod global;
#[cfg(feature = "inkwell")]
mod inkwell;
mod ir;
mod join;
mod machine;
mod marks;
mod notes;
mod owned;
mod packed;
mod shim;
mod source;
mod symbols;
mod variables;
mod version;

pub(crate) use body::Constructs;
pub(crate) use child::in_child;
pub use context::Context;
pub use enter::abandon_after_crash;
pub(crate) use enter::enter;
pub use exit::{dispensable, guard_exit};
pub(crate) use function::{Attribute, Function};
pub(crate) use global::{Global, Kind};
pub(crate) use ir::Ir;
pub(crate) use join::Mover;
pub(crate) use machine::{Machine, Platform, Spec};
pub(crate) use owned::{LazyModule, OwnedModule};
pub(crate) use source::Source;
pub use version::LlvmVersion;
