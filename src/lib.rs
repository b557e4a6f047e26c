#![cfg_attr(feature = "llvm", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "llvm"),
    doc = "A JIT toolkit, built without LLVM: it runs object files."
)]
#![warn(missing_debug_implementations)]

mod builder;
#[cfg(feature = "llvm")]
mod compiling;
#[cfg(feature = "llvm")]
pub mod conformance;
mod function;
mod input;
mod jit;
mod linking;
#[cfg(all(feature = "llvm", any(test, doctest)))]
mod manual;
#[cfg(feature = "llvm")]
mod modes;
mod observers;
#[cfg(feature = "llvm")]
mod packed;
mod program;
#[cfg(feature = "llvm")]
mod slots;
#[cfg(feature = "llvm")]
mod specialize;
mod stack;
mod stubs;
mod symbols;
mod tools;

pub use builder::Builder;
pub use function::{Abi, Function, FunctionError, FunctionPointer};
pub use input::{Input, InputError};
pub use jit::Jit;
pub use linking::BuildError;
#[cfg(feature = "llvm")]
pub use modes::Mode;
#[cfg(feature = "llvm")]
pub use orc_cod::{
    self, Argument, Callee, EditError, Expressions, Finalized, IrLibrary, IrLibraryError, Profile,
    Purity, Specialization, Variables,
};
pub use orc_core::{
    self, Absolute, Address, BoxError, Dylib, Error, FailureHandler, Name, Object, Redirectable,
    Result, Scope, Signature, Symbol, Tracker, ValueType,
};
#[cfg(feature = "llvm")]
pub use orc_layers::cache;
#[cfg(feature = "inkwell")]
pub use orc_layers::inkwell;
#[cfg(feature = "llvm")]
pub use orc_layers::{
    self, Artifact, CodeModel, Compilation, Context, Dump, Identified, Identity, Level, Module,
    Passes, Target, TargetOptions,
};
pub use orc_link::tools::Location;
pub use orc_link::{self, Archive, LinkedObject, MemoryUsage};
#[cfg(feature = "llvm")]
pub use packed::{PackError, PackedFunction};
pub use program::Program;
#[cfg(feature = "llvm")]
pub use slots::{Out, Pack, Slots};
#[cfg(feature = "llvm")]
pub use specialize::Specialized;
