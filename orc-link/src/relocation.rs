//! Relocations as data: every type is a row that says `operand + addend - base` and where the
//! result goes. [`Field::write`] is the one place that checks a value and changes bytes.

use orc_core::Address;

use crate::hooks::EntryKind;
use crate::input::Usage;

/// One type of relocation.
#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) operand: Operand,
    pub(crate) base: Base,
    pub(crate) field: Field,
    pub(crate) relaxation: Relaxation,
    /// Whether a stub or an entry stands for the symbol plus the addend. If not, it stands for the
    /// symbol, and the addend is added to its own address.
    pub(crate) addend_inside: bool,
    pub(crate) demand: Demand,
}

/// What a row asks of its symbol. It follows from the rest of the row, and is worked out once
/// because a choice made for each relocation would often be mispredicted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub(crate) usage: Usage,
    /// The [`Entry::bit`] of the entry that it may need, or none.
    pub(crate) entry: u8,
    /// Whether it works only if the symbol is in the lowest part of the address space.
    pub(crate) position_dependent: bool,
    /// Whether there is more to it than this.
    pub(crate) is_special: bool,
}

impl Demand {
    const fn of(operand: Operand, base: Base, field: &Field) -> Self {
        let is_short = matches!(operand, Operand::Symbol) && field.is_short();
        let usage = match base {
            Base::Place | Base::Page if is_short && field.detour.is_some() => Usage::BetterNear,
            Base::Place | Base::Page | Base::Subtrahend if is_short => Usage::Near,
            _ => Usage::Anywhere,
        };
        let entry = match operand {
            Operand::Entry(entry) => entry.bit(),
            Operand::Callee => Entry::Stub.bit(),
            Operand::Symbol if is_short && field.detour.is_none() => Entry::Stub.bit(),
            _ => 0,
        };
        Self {
            usage,
            entry,
            position_dependent: is_short && matches!(base, Base::Zero),
            is_special: operand.is_local_dynamic() || field.detour.is_some(),
        }
    }
}

impl Operand {
    pub(crate) const fn is_local_dynamic(self) -> bool {
        matches!(self, Self::BlockOffset | Self::Entry(Entry::BlockIndex))
    }
}

impl Entry {
    pub(crate) const ALL: [Self; 6] = [
        Self::Stub,
        Self::Address,
        Self::ThreadLocalIndex,
        Self::BlockIndex,
        Self::Descriptor,
        Self::ThreadPointerOffset,
    ];

    pub(crate) const fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// Whether an instruction may be rewritten to refer to the symbol and not to its GOT entry.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Relaxation {
    Never,
    Alone,
    /// It does only a part of the load, and nothing says which instruction does the rest. So all
    /// of an object's loads of one symbol are rewritten, or none. It then has this field.
    Together(&'static Field),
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
    /// Its address, which is not stored but subtracted by the next relocation.
    Subtrahend,
}

impl Operand {
    pub(crate) fn is_thread_local(self) -> bool {
        match self {
            Self::Entry(entry) => entry.kind() == EntryKind::ThreadLocal,
            operand => matches!(operand, Self::BlockOffset | Self::ThreadPointerOffset),
        }
    }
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

impl Entry {
    pub(crate) fn kind(self) -> EntryKind {
        match self {
            Self::Stub => EntryKind::Stub,
            Self::Address => EntryKind::Address,
            _ => EntryKind::ThreadLocal,
        }
    }
}

/// What is subtracted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    Zero,
    /// P: the address of the field.
    Place,
    /// Page(P).
    Page,
    Got,
    /// Page(GOT).
    GotPage,
    /// The address of the previous relocation's symbol.
    Subtrahend,
}

/// The start of the 4 KiB around `address`, whatever the size of the system's pages.
pub(crate) fn page(address: Address) -> Address {
    Address::new(address.get() & !0xfff)
}

impl Base {
    #[inline]
    pub(crate) fn address(self, place: Address, got: Address, subtrahend: Address) -> Address {
        match self {
            Self::Zero => Address::NULL,
            Self::Place => place,
            Self::Page => page(place),
            Self::Got => got,
            Self::GotPage => page(got),
            Self::Subtrahend => subtrahend,
        }
    }
}

/// A little-endian integer in a section, or some bits of a 32-bit instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    pub(crate) bytes: u8,
    pub(crate) min: i64,
    pub(crate) max: i64,
    /// What the value must be a multiple of, because its lowest bits are not stored.
    align: u8,
    /// Absent for an integer.
    insert: Option<Insert>,
    pub(crate) detour: Option<&'static Detour>,
}

/// Puts a value into an instruction.
pub(crate) type Insert = fn(instruction: u32, value: u64) -> u32;

/// A way for an instruction to do its work on a target that its field cannot reach.
#[derive(Debug)]
pub(crate) struct Detour {
    /// The most that it appends, a multiple of eight.
    pub(crate) size: u64,
    /// Appends code or data, and returns the instruction that replaces the original.
    pub(crate) build: fn(FarReference, &mut Vec<u8>) -> Result<u32, Misfit>,
}

/// An instruction that needs a [`Detour`].
#[derive(Clone, Copy)]
pub(crate) struct FarReference {
    pub(crate) instruction: u32,
    pub(crate) place: Address,
    pub(crate) target: Address,
    /// Where the appended bytes will be.
    pub(crate) appendix: Address,
}

/// Why a field cannot hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Misfit {
    Range,
    /// It is not a multiple of this.
    Alignment(u8),
}

/// The instruction that `code` starts with.
pub(crate) fn instruction_at(code: &[u8]) -> Option<u32> {
    code.first_chunk().copied().map(u32::from_le_bytes)
}

impl Field {
    pub(crate) const WORD: Self =
        Self { bytes: 8, min: i64::MIN, max: i64::MAX, align: 1, insert: None, detour: None };

    pub(crate) const fn signed(bytes: u8) -> Self {
        Self { bytes, ..Self::WORD }.within_signed(bytes * 8)
    }

    pub(crate) const fn unsigned(bytes: u8) -> Self {
        Self { bytes, ..Self::WORD }.within_unsigned(bytes * 8)
    }

    /// For data that the program may read either way.
    pub(crate) const fn signed_or_unsigned(bytes: u8) -> Self {
        Self { min: Self::signed(bytes).min, ..Self::unsigned(bytes) }
    }

    /// A field of an instruction that takes what it needs from any value.
    pub(crate) const fn instruction(insert: Insert) -> Self {
        Self { bytes: 4, insert: Some(insert), ..Self::WORD }
    }

    pub(crate) const fn within_signed(self, bits: u8) -> Self {
        let half = 1 << (bits - 1);
        Self { min: -half, max: half - 1, ..self }
    }

    pub(crate) const fn within_unsigned(self, bits: u8) -> Self {
        Self { min: 0, max: (1 << bits) - 1, ..self }
    }

    pub(crate) const fn aligned(self, align: u8) -> Self {
        Self { align, ..self }
    }

    pub(crate) const fn or_else(self, detour: &'static Detour) -> Self {
        Self { detour: Some(detour), ..self }
    }

    /// Whether it can hold only some addresses or distances.
    pub(crate) const fn is_short(&self) -> bool {
        self.max < i64::MAX
    }

    #[inline]
    pub(crate) fn fits(&self, value: u64) -> bool {
        (self.min..=self.max).contains(&value.cast_signed())
    }

    /// Stores `value` at the start of `place`.
    #[inline]
    pub(crate) fn write(&self, place: &mut [u8], value: u64) -> Result<(), Misfit> {
        if !self.fits(value) {
            return Err(Misfit::Range);
        }
        let value = match self.insert {
            None => value,
            Some(_) if value & u64::from(self.align - 1) != 0 => {
                return Err(Misfit::Alignment(self.align));
            }
            Some(insert) => insert(instruction_at(place).ok_or(Misfit::Range)?, value).into(),
        };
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
        let demand = Demand::of(operand, base, &field);
        Self {
            name,
            operand,
            base,
            field,
            relaxation: Relaxation::Never,
            addend_inside: false,
            demand,
        }
    }

    pub(crate) const fn relaxable(self) -> Self {
        Self { relaxation: Relaxation::Alone, ..self }
    }

    pub(crate) const fn relaxable_together(self, field: &'static Field) -> Self {
        Self { relaxation: Relaxation::Together(field), ..self.special() }
    }

    pub(crate) const fn addend_inside(self) -> Self {
        Self { addend_inside: true, ..self.special() }
    }

    const fn special(self) -> Self {
        Self { demand: Demand { is_special: true, ..self.demand }, ..self }
    }

    /// The part of `addend` that belongs to a stub or an entry.
    #[inline]
    pub(crate) fn inner_addend(&self, addend: i64) -> i64 {
        if self.addend_inside { addend } else { 0 }
    }

    #[inline]
    pub(crate) fn value(&self, operand: u64, addend: i64, base: Address) -> u64 {
        operand.wrapping_add_signed(addend).wrapping_sub(base.get())
    }
}
