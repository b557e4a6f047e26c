#![doc = include_str!("../README.md")]
//!
//! ## Failures
//!
//! LLVM runs on a large stack of its own, so any thread can call in. What it would print or exit
//! on comes back as an [`Error`], fatal errors included. Those of LLVM's other users in the process
//! reach their own handler, except that on systems other than Linux a handler is lost once we have
//! displaced it. Damaged bitcode or metadata can crash LLVM unless it is [screened](Module::screen).
//!
//! ## Timing
//!
//! Work is recorded in `tracing` spans named `parse`, `extract`, `verify`, `optimize` and
//! `codegen`, at the info level. They do not nest, and each has a `module` field. An event named
//! `object` tells the number of `functions` in each object, and their `level`.

#![warn(missing_debug_implementations)]
#![deny(unsafe_code)]

mod assembly;
mod baseline;
mod bitcode;
pub mod cache;
mod census;
mod compilation;
mod compile;
mod cpu_override;
mod dump;
mod error;
mod exit;
pub mod extract;
mod identity;
mod levels;
#[allow(unsafe_code)]
mod llvm;
mod machines;
#[allow(unsafe_code)]
mod module;
mod packed;
mod pipeline;
mod pool;
mod prepare;
pub mod process;
mod summary;
mod target;
mod text;
mod transform;

pub use baseline::BaselineCompiler;
pub use bitcode::is_bitcode;
pub use compilation::{Compilation, CompileListener};
pub use compile::{CompileLayer, Compiler, LlvmCompiler};
pub use cpu_override::CpuOverride;
pub use dump::{Artifact, Dump, DumpError};
pub use error::Error;
pub use identity::{Identified, Identity};
#[cfg(feature = "inkwell")]
pub use inkwell;
pub use levels::{LevelRule, LevelSelector, MarkedLevel};
pub use llvm::{Context, LlvmVersion};
pub use llvm_sys;
pub use module::Module;
pub use packed::PackedWrapper;
pub use pipeline::{ObjectTransform, Pipeline};
pub use pool::{Pool, PoolOptions, PoolOrder, Pooled};
pub use target::{CodeModel, Level, Target, TargetOptions};
pub use transform::{Optimizer, Passes, Transform, TransformLayer};
