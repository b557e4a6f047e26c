//! Relocations as data: every type is a row that says `operand + addend - base` and where the
//! result goes. [`Field::write`] is the one place that checks a range and changes bytes.

use orc_core::Address;

/// One type of relocation.
#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) operand: Operand,
    pub(crate) base: Base,
    pub(crate) field: Field,
    /// Whether the instruction may be rewritten to refer to the symbol and not to its GOT entry.
    pub(crate) relaxable: bool,
}

/// What a relocation takes from its symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    /// S: its address.
    Symbol,
    /// L: its address, or that of a stub that jumps there.
    Callee,
    /// G + GOT: the address of an entry that is made for it.
    Entry(Entry),
    /// GOT: nothing; this is the address that GOT-relative values count from.
    Got,
    /// Z: its size.
    Size,
    /// Its offset from the object's own block of thread-local variables.
    BlockOffset,
    /// Its offset from the thread pointer.
    ThreadPointerOffset,
}

/// What the linker can append to an object for one of its symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Entry {
    /// Code that jumps to it from anywhere.
    Stub,
    /// Its address.
    Address,
    /// The argument of `__tls_get_addr` for it.
    ThreadLocalIndex,
    /// The same for the start of the object's block.
    BlockIndex,
    /// Its TLS descriptor.
    Descriptor,
    /// Its offset from the thread pointer.
    ThreadPointerOffset,
}

/// What is subtracted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    Zero,
    /// P: the address of the field.
    Place,
    Got,
}

impl Base {
    #[inline]
    pub(crate) fn address(self, place: Address, got: Address) -> Address {
        match self {
            Self::Zero => Address::NULL,
            Self::Place => place,
            Self::Got => got,
        }
    }
}

/// A little-endian integer in a section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub(crate) bytes: u8,
    pub(crate) min: i64,
    pub(crate) max: i64,
}

/// The value does not fit the field.
pub(crate) struct Overflow;

impl Field {
    pub(crate) const WORD: Self = Self { bytes: 8, min: i64::MIN, max: i64::MAX };

    pub(crate) const fn signed(bytes: u8) -> Self {
        let half = 1 << (bytes * 8 - 1);
        Self { bytes, min: -half, max: half - 1 }
    }

    pub(crate) const fn unsigned(bytes: u8) -> Self {
        Self { bytes, min: 0, max: (1 << (bytes * 8)) - 1 }
    }

    /// For data that the program may read either way.
    pub(crate) const fn signed_or_unsigned(bytes: u8) -> Self {
        Self { min: Self::signed(bytes).min, ..Self::unsigned(bytes) }
    }

    /// Whether it can hold only some addresses or distances.
    pub(crate) fn is_short(&self) -> bool {
        self.bytes < 8
    }

    #[inline]
    pub(crate) fn fits(&self, value: u64) -> bool {
        (self.min..=self.max).contains(&value.cast_signed())
    }

    /// Stores `value` at the start of `place`.
    #[inline]
    pub(crate) fn write(&self, place: &mut [u8], value: u64) -> Result<(), Overflow> {
        if !self.fits(value) {
            return Err(Overflow);
        }
        let value = value.to_le_bytes();
        // The usual width gets a copy of constant length, which is one instruction.
        match usize::from(self.bytes) {
            4 => place[..4].copy_from_slice(&value[..4]),
            bytes => place[..bytes].copy_from_slice(&value[..bytes]),
        }
        Ok(())
    }
}

impl Row {
    pub(crate) const fn new(
        name: &'static str,
        operand: Operand,
        base: Base,
        field: Field,
    ) -> Self {
        Self { name, operand, base, field, relaxable: false }
    }

    pub(crate) const fn relaxable(self) -> Self {
        Self { relaxable: true, ..self }
    }

    #[inline]
    pub(crate) fn value(&self, operand: u64, addend: i64, base: Address) -> u64 {
        operand.wrapping_add_signed(addend).wrapping_sub(base.get())
    }

    /// Whether it works only if its symbol is in the lowest part of the address space.
    pub(crate) fn is_position_dependent(&self) -> bool {
        self.operand == Operand::Symbol && self.base == Base::Zero && self.field.is_short()
    }
}
