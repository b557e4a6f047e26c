#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod address;
mod address_cache;
#[allow(unsafe_code)]
mod address_names;
mod alias;
#[allow(unsafe_code)]
mod annex;
#[allow(unsafe_code)]
mod code;
mod countdown;
mod cycles;
#[allow(unsafe_code)]
mod dispatch;
#[allow(unsafe_code)]
mod dylib;
mod error;
#[allow(unsafe_code)]
mod executor;
#[allow(unsafe_code)]
pub mod fork;
mod generator;
#[allow(unsafe_code)]
mod huge_pages;
mod layer;
#[allow(unsafe_code)]
mod lazy;
mod lookup;
mod mailbox;
#[allow(unsafe_code)]
mod memory;
mod name;
pub mod process;
#[allow(unsafe_code)]
mod redirect;
#[allow(unsafe_code)]
mod residence;
mod responsibility;
mod session;
mod signature;
mod startup;
mod state;
#[allow(unsafe_code)]
mod stubs;
mod symbol;
mod sync;
mod table;
#[allow(unsafe_code)]
mod tracker;
mod unit;
mod value;

pub use address::Address;
pub use address_names::AddressNames;
pub use alias::{Alias, ReexportGenerator};
pub use annex::{Annex, Bindings};
pub use bytes::Bytes;
pub use code::{Code, Resource, WeakCode};
pub use countdown::{Countdown, OnZero};
pub use dispatch::{Dispatcher, InPlace, Task, ThreadPool, Urgency, Work};
pub use dylib::{Dylib, Scope};
pub use error::{BoxError, Error, Result};
pub use executor::*;
pub use generator::{Generation, Generator, GeneratorId, LibraryGenerator, NameFilter};
pub use layer::{Layer, LayerUnit, Linker, Object};
pub use lazy::LazyUnit;
pub use lookup::{Lookup, PendingLookup};
pub use memory::*;
pub use name::Name;
pub use redirect::Redirectable;
pub use responsibility::{Resolved, Responsibility, Unresolved};
pub use session::Session;
pub use signature::{Signature, ValueType};
pub use startup::StartOrder;
pub use stubs::{FailureHandler, FirstCall, Landing, Stubs};
pub use symbol::{Symbol, SymbolState, WeakSymbol};
pub use table::TableBound;
pub use tracker::{ResourceManager, Tracker, TrackerId};
pub use unit::{Cost, Declaration, Interface, Set, Unit};
pub use value::{Absolute, Flags, ThreadLocal, Value};
