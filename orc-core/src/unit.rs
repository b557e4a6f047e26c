//! Definitions that are made on demand.

use smallvec::SmallVec;

use crate::{Flags, Name, Responsibility, Signature};

/// Something that can produce a set of symbols when one of them is first needed.
pub trait Unit: Send + 'static {
    /// Produces the symbols that `responsibility` lists, now or later, on any thread.
    ///
    /// A `fork` on another thread waits for this call, so it must not wait for that thread.
    fn materialize(self: Box<Self>, responsibility: Responsibility);

    /// Says that `name` will not be asked of this unit: it lost to another definition, or was
    /// removed. Called before [`materialize`](Self::materialize), which may never follow.
    ///
    /// It must not wait for a lookup: the work that would answer it may be behind this call.
    fn discard(&mut self, name: &Name) {
        let _ = name;
    }

    /// How long materializing takes.
    fn cost(&self) -> Cost {
        Cost::Heavy
    }
}

impl<F: FnOnce(Responsibility) + Send + 'static> Unit for F {
    fn materialize(self: Box<Self>, responsibility: Responsibility) {
        self(responsibility);
    }
}

impl Unit for Box<dyn Unit> {
    fn materialize(self: Box<Self>, responsibility: Responsibility) {
        (*self).materialize(responsibility);
    }

    fn discard(&mut self, name: &Name) {
        (**self).discard(name);
    }

    fn cost(&self) -> Cost {
        (**self).cost()
    }
}

/// Whether a piece of work is worth waking another thread for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cost {
    /// Microseconds, like linking.
    Light,
    /// Longer, like compiling.
    Heavy,
}

/// One symbol that a unit promises.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Declaration {
    /// The name, as the linker sees it.
    pub name: Name,
    /// The flags.
    pub flags: Flags,
    /// The size in bytes, which decides between two [`Flags::COMMON`] definitions.
    pub size: u64,
    /// The type, if this is a function and its definition tells.
    pub signature: Option<Signature>,
}

impl Declaration {
    /// A symbol of unknown size and type.
    pub fn new(name: impl Into<Name>, flags: Flags) -> Self {
        Self { name: name.into(), flags, size: 0, signature: None }
    }

    /// Sets the size.
    #[must_use]
    pub fn with_size(self, size: u64) -> Self {
        Self { size, ..self }
    }
}

/// What a unit promises, known before it is materialized.
#[derive(Clone, Debug)]
pub struct Interface {
    pub(crate) origin: Name,
    pub(crate) symbols: SmallVec<[Declaration; 1]>,
    pub(crate) sets: Vec<Set>,
}

impl Interface {
    /// An interface with no symbols yet. Errors call the unit `origin`, typically a file name.
    pub fn new(origin: impl Into<Name>) -> Self {
        Self { origin: origin.into(), symbols: SmallVec::new(), sets: Vec::new() }
    }

    /// Promises one more symbol.
    pub fn declare(&mut self, declaration: Declaration) {
        self.symbols.push(declaration);
    }

    /// Promises one more symbol, in a chain of calls.
    #[must_use]
    pub fn with(mut self, name: impl Into<Name>, flags: Flags) -> Self {
        self.declare(Declaration::new(name, flags));
        self
    }

    /// Makes the unit a member of `set` in the dylib that it is defined in.
    pub fn join(&mut self, set: Set) {
        if !self.sets.contains(&set) {
            self.sets.push(set);
        }
    }

    /// What errors call the unit.
    pub fn origin(&self) -> &Name {
        &self.origin
    }

    /// The symbols promised.
    pub fn symbols(&self) -> &[Declaration] {
        &self.symbols
    }

    /// The sets joined.
    pub fn sets(&self) -> &[Set] {
        &self.sets
    }
}

/// Units of one dylib that matter even if nothing refers to their symbols.
///
/// [`Lookup::with_members`](crate::Lookup::with_members) materializes them all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Set {
    /// Units with constructors or destructors. They leave the set once they have been started.
    Initializers,
    /// Units that contribute to a table that is collected across units, such as a named section.
    Named(Name),
    /// Units that refer to the whole of the table of this name.
    Readers(Name),
}

#[cfg(feature = "serde")]
impl serde::Serialize for Flags {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        bitflags::serde::serialize(self, serializer)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Flags {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        bitflags::serde::deserialize(deserializer)
    }
}
