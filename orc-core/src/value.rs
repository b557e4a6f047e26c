//! What a symbol stands for, and how it takes part in linking.

use crate::Address;

bitflags::bitflags! {
    /// How a symbol takes part in lookups and in conflicts between definitions.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Flags: u8 {
        /// Found from other dylibs, and not only from its own.
        const EXPORTED = 1;
        /// Gives way to any other definition of the name.
        const WEAK = 1 << 1;
        /// A tentative definition: it gives way to a strong or a larger one, and displaces a weak.
        const COMMON = 1 << 2;
        /// A function.
        const CALLABLE = 1 << 3;
        /// Has no value. Looking it up only materializes its unit.
        const SIDE_EFFECTS_ONLY = 1 << 4;
        /// A function whose address, even to its own unit, is that of a stub: the next definition of
        /// its name in the search order.
        const STUBBED = 1 << 5;
    }
}

/// The value of a resolved symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// A function or a variable.
    Address(Address),
    /// A variable of which every thread has its own copy.
    ThreadLocal(ThreadLocal),
    /// An indirect function: the address of a resolver, which returns the implementation.
    Indirect(Address),
}

impl Value {
    /// The address, if the symbol has just one.
    pub fn address(self) -> Option<Address> {
        match self {
            Self::Address(address) => Some(address),
            Self::ThreadLocal(_) | Self::Indirect(_) => None,
        }
    }
}

impl From<Address> for Value {
    fn from(address: Address) -> Self {
        Self::Address(address)
    }
}

/// Where a thread-local variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadLocal {
    /// The [`Executor`](crate::Executor)'s number for a block of variables, the host's or a JIT's.
    pub block: u32,
    /// The variable's offset in every thread's copy of the block.
    pub offset: u32,
}

/// A symbol whose value is already known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Absolute {
    /// The value.
    pub value: Value,
    /// The flags.
    pub flags: Flags,
}

impl Absolute {
    /// An exported function.
    pub fn function(address: Address) -> Self {
        Self { value: address.into(), flags: Flags::EXPORTED | Flags::CALLABLE }
    }

    /// An exported variable.
    pub fn data(address: Address) -> Self {
        Self { value: address.into(), flags: Flags::EXPORTED }
    }
}
