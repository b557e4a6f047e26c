//! Symbol tables and materialization for JIT compilers.

mod address;
mod code;
mod error;
mod executor;
pub mod fork;
mod layer;
mod memory;
mod name;
mod signature;
mod unit;
mod value;

pub use address::Address;
pub use bytes::Bytes;
pub use code::{Code, Resource, WeakCode};
pub use error::{Error, Result};
pub use executor::*;
pub use layer::{Layer, LayerUnit, Linker, Object};
pub use memory::*;
pub use name::Name;
pub use signature::{Signature, ValueType};
pub use unit::{Cost, Declaration, Interface, Set, Unit};
pub use value::{Absolute, Flags, ThreadLocal, Value};

mod startup {
    pub(crate) struct Startup;
}
/// Being written.
pub struct Responsibility;
