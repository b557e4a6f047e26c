//! An arena's `.eh_frame_hdr`: the sorted table in which unwinders search for a function.
//!
//! Unwinders read it without a lock while objects come and go, so nothing in it ever moves. Each
//! granule of the code region has one slot, and an object fills the slots of its own granules.
//! A slot's address always lies in the object that owns the slot. A search for live code therefore
//! gets the same answer from comparing with another object's slot, whatever is done to that slot.
//!
//! Slots above the highest object are untouched zeros. Addresses are relative to the header, which
//! lies above the code, so those slots sort last and the header's count never has to change.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use gimli::constants::{DW_EH_PE_datarel, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DW_EH_PE_udata4};
use orc_core::{Address, UnwindTable};

use crate::process::memory::pages;

/// What comes before the slots: a minimal `.eh_frame`, and the header.
#[repr(C, align(8))]
pub(super) struct Preamble {
    common: [u8; 16],
    /// Describes no code. Slots without a function point here.
    vacant: [u32; 6],
    /// The same, for the last slot of an allocation.
    vacant_last: [u32; 6],
    terminator: u32,
    version_and_encodings: [u8; 4],
    frames: i32,
    count: u32,
}

impl Preamble {
    pub(super) const HEADER: usize = std::mem::offset_of!(Self, version_and_encodings);
    const VACANT: i32 = std::mem::offset_of!(Self, vacant) as i32 - Self::HEADER as i32;
    const VACANT_LAST: i32 = std::mem::offset_of!(Self, vacant_last) as i32 - Self::HEADER as i32;

    pub(super) fn new(code_size: usize) -> Self {
        // A length, the distance back to the common entry, and an empty range of addresses.
        let empty_description = |at: usize| [20, at as u32 + 4, 0, 0, 0, 0];
        Self {
            // Length, id, version 1, no augmentation, alignment factors 1 and -8, return register.
            common: [12, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0, 0, 0],
            vacant: empty_description(std::mem::offset_of!(Self, vacant)),
            vacant_last: empty_description(std::mem::offset_of!(Self, vacant_last)),
            terminator: 0,
            // libgcc searches the table only if it has exactly this encoding.
            version_and_encodings: [
                1,
                DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0,
                DW_EH_PE_udata4.0,
                DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0,
            ],
            frames: -(std::mem::offset_of!(Self, frames) as i32),
            count: (code_size / SearchTable::GRANULE) as u32,
        }
    }
}

/// The slots of one arena.
pub(in crate::process) struct SearchTable {
    code: Range<usize>,
    header: usize,
    /// Each holds a function's address and its description's, and is written in one store.
    slots: &'static [AtomicU64],
    /// The slots from here on are zeros. Changed under the arena's lock.
    in_use: AtomicUsize,
}

impl SearchTable {
    /// The bytes of code that have one slot.
    pub(in crate::process) const GRANULE: usize = 64;

    /// The most that comes before the slots in the table's first page.
    pub(super) const PREFIX: usize = 1024;

    /// The bytes of table for a code region.
    pub(in crate::process) fn size_for(code_size: usize) -> usize {
        Self::PREFIX + code_size / Self::GRANULE * size_of::<u64>()
    }

    /// The least code that has slots for `functions`, and for what may come before the first.
    pub(in crate::process) fn code_for(functions: usize) -> usize {
        if functions == 0 { 0 } else { (functions + 1) * Self::GRANULE }
    }

    /// # Safety
    ///
    /// A [`Preamble`] for `code` must lie above it at `preamble`, followed by writable zeros for
    /// the slots. They must outlive the table.
    pub(in crate::process) unsafe fn new(preamble: usize, code: Range<usize>) -> Self {
        let first = pages::pointer(preamble + size_of::<Preamble>());
        // SAFETY: as the caller promises. The reference is never handed out beyond `self`.
        let slots = unsafe { std::slice::from_raw_parts(first, code.len() / Self::GRANULE) };
        let header = preamble + Preamble::HEADER;
        let table = Self { code, header, slots, in_use: AtomicUsize::new(0) };
        // LLVM's libunwind follows the first slot even if it lies above the address sought.
        table.grow_to(table.code.start + Self::GRANULE);
        table
    }

    fn index(&self, address: usize) -> usize {
        (address - self.code.start) / Self::GRANULE
    }

    fn slot(start: i32, description: i32) -> u64 {
        u64::from(start as u32) | u64::from(description as u32) << 32
    }

    fn vacant(&self, index: usize, is_last: bool) -> u64 {
        let start = (self.code.start + index * Self::GRANULE).wrapping_sub(self.header) as i32;
        Self::slot(start, if is_last { Preamble::VACANT_LAST } else { Preamble::VACANT })
    }

    fn vacate(&self, indices: Range<usize>) {
        let slots = &self.slots[indices.clone()];
        indices.zip(slots).for_each(|(index, slot)| slot.store(self.vacant(index, false), Relaxed));
    }

    /// Makes the slots for code below `top` ready for use.
    pub(in crate::process) fn grow_to(&self, top: usize) {
        let (old, new) = (self.in_use.load(Relaxed), self.index(top));
        if old < new {
            let added = self.slots[old..new].as_ptr_range();
            pages::prefault(&pages::inside(&(added.start.addr()..added.end.addr())));
            self.vacate(old..new);
            self.in_use.store(new, Relaxed);
        }
    }

    /// Gives back the pages of slots for code above `top`, where no object is left.
    pub(in crate::process) fn shrink_to(&self, top: usize) {
        let first = self.slots.as_ptr().addr();
        let boundary = |index: usize| pages::up(first + index * size_of::<u64>());
        let unused = boundary(self.index(top))..boundary(self.in_use.load(Relaxed));
        if !unused.is_empty() {
            // SAFETY: zeros are valid in these slots. So is what they hold if the call fails.
            let _ = unsafe { pages::discard(&unused) };
            self.in_use.store((unused.start - first) / size_of::<u64>(), Relaxed);
        }
    }

    /// Sets or clears the mark that tells [`fill`](Self::fill) where an allocation's slots end.
    pub(in crate::process) fn mark_end(&self, code: &Range<usize>, is_marked: bool) {
        if !code.is_empty() {
            let last = self.index(code.end) - 1;
            self.slots[last].store(self.vacant(last, is_marked), Relaxed);
        }
    }

    /// The slots from `start` to the end of its allocation, if all are vacant.
    fn vacant_slots(&self, start: usize) -> Option<Range<usize>> {
        if !self.code.contains(&start) || !start.is_multiple_of(Self::GRANULE) {
            return None;
        }
        let first = self.index(start);
        let holds =
            |index: usize, is_last| self.slots[index].load(Relaxed) == self.vacant(index, is_last);
        let last = (first..self.slots.len()).find(|&index| !holds(index, false))?;
        holds(last, true).then_some(first..last + 1)
    }

    /// Enters an object's functions, unless it lies elsewhere or has too few slots for them.
    pub(super) fn fill(&'static self, object: &UnwindTable<'_>) -> Option<Filled> {
        let start = object.code.start;
        let owned = self.vacant_slots(start.get() as usize)?;
        let end = start + (owned.len() * Self::GRANULE) as u64;
        let relative =
            |it: Address| i32::try_from(it.get().wrapping_sub(self.header as u64) as i64).ok();

        // A search for what precedes the first function must not end in a neighbour's slot, whose
        // description could be freed at any moment.
        let skipped = usize::from(object.functions.first()?.start != start);
        let slots = &self.slots[owned.clone()][skipped..];
        if slots.len() < object.functions.len() {
            return None;
        }
        let filled = Filled { table: self, slots: owned.start as u32..owned.end as u32 };
        let (mut previous, mut value) = (start, 0);
        for (function, slot) in object.functions.iter().zip(slots) {
            if !(previous..end).contains(&function.start) {
                return None;
            }
            previous = function.start;
            value = Self::slot(relative(function.start)?, relative(function.description)?);
            slot.store(value, Release);
        }
        slots[object.functions.len()..].iter().for_each(|slot| slot.store(value, Release));
        Some(filled)
    }
}

/// One object's slots, vacated when dropped.
pub(super) struct Filled {
    table: &'static SearchTable,
    slots: Range<u32>,
}

impl Drop for Filled {
    fn drop(&mut self) {
        let last = self.slots.end as usize - 1;
        self.table.vacate(self.slots.start as usize..last);
        self.table.slots[last].store(self.table.vacant(last, true), Release);
    }
}
