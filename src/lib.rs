#![cfg_attr(feature = "llvm", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "llvm"),
    doc = "A JIT toolkit, built without LLVM: it runs object files."
)]

mod builder;
#[cfg(feature = "llvm")]
mod compiling;
#[cfg(feature = "llvm")]
pub mod conformance;
mod function;
mod input;
mod jit;
#[cfg(feature = "llvm")]
mod modes;
mod program;
mod stack;
mod stubs;
mod tools;

pub use builder::Builder;
pub use function::{Abi, Function, FunctionError, FunctionPointer};
pub use input::{Input, InputError};
pub use jit::Jit;
#[cfg(feature = "llvm")]
pub use modes::Mode;
#[cfg(feature = "llvm")]
pub use orc_cod;
pub use orc_core::{
    self, Address, Dylib, Error, FailureHandler, Name, Object, Redirectable, Result, Symbol,
    Tracker,
};
#[cfg(feature = "inkwell")]
pub use orc_layers::inkwell;
#[cfg(feature = "llvm")]
pub use orc_layers::{
    self, CodeModel, Context, Identified, Identity, Level, Module, Passes, Target, TargetOptions,
};
pub use orc_link::tools::Location;
pub use orc_link::{self, Archive};
