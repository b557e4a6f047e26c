#![doc = include_str!("../README.md")]
//!
//! ## The layers
//!
//! - [`SplitLayer`] compiles all of a large module at once, on several threads.
//! - [`LazyLayer`] puts a stub in place of every function, and compiles it when it is first called.
//!   A [`Partitioner`] says what is compiled with it, idle threads compile what may be called next,
//!   and with [`Tiers`] a function is compiled again, better, once it has run enough.
//!
//! An [`IrLibrary`] of precompiled IR is taken apart by the same means: into the
//! [closure](IrLibrary::closure) of some entry points, or for a [`Specialization`], which a
//! [`Specializer`] compiles.
//!
//! ## Caching
//!
//! Directly over a [`CacheLayer`](orc_layers::cache::CacheLayer), the layers keep their plans in its cache
//! with the objects, and parse nothing of a module that it holds.
//!
//! ## Accounting
//!
//! Each piece of a [`LazyLayer`] is told of in `tracing` events named `piece`, at the info level,
//! with the number of `functions`, their `tier` and the `reason` for compiling them.

#![warn(missing_debug_implementations)]
#![deny(unsafe_code)]

mod anatomy;
mod closure;
mod groups;
mod handlers;
mod layout;
#[allow(unsafe_code)]
mod lazy;
mod lease;
mod library;
mod names;
mod piece;
mod plausible;
mod policy;
mod recording;
mod source;
#[allow(unsafe_code)]
mod specialize;
mod split;
mod worn;

pub use closure::Variables;
pub use lazy::{LazyLayer, LazyOptions, Tiers};
pub use library::{IrLibrary, IrLibraryError};
pub use orc_layers::extract::{DebugInfo, EditError};
pub use policy::{
    Alone, BreakEven, LazyFunction, LikelyCallees, MoveUp, Partition, Partitioner, Request,
    TierPolicy, WholeModule,
};
pub use specialize::{
    Argument, Callee, Expressions, Finalized, Profile, Purity, Specialization, Specialized,
    Specializer,
};
pub use split::{SplitLayer, SplitOptions};
