//! Which function or stub each byte of an object's code belongs to.

use std::ops::Range;

use orc_core::Address;
use smallvec::SmallVec;

use crate::hooks::{EntryKind, Symbol};
use crate::{Link, SectionKind, SymbolKind};

/// Longer names are cut short.
const LONGEST_NAME: usize = 16 << 10;

pub(super) struct Routine {
    pub(super) range: Range<Address>,
    pub(super) is_stub: bool,
    name: Range<u32>,
}

/// In ascending order of address. None is empty, and none overlaps another.
#[derive(Default)]
pub(super) struct Routines {
    list: SmallVec<[Routine; 1]>,
    /// Copied, so that the file need not be kept; not interned, because few are ever asked for.
    names: SmallVec<[u8; 16]>,
}

/// A symbol in a section of code.
struct Label<'a> {
    symbol: Symbol<'a>,
    /// From the symbol to the end of its section.
    room: Range<Address>,
}

impl<'a> Label<'a> {
    fn of(link: &'a Link, symbol: Symbol<'a>) -> Option<Self> {
        let section = link.section(symbol.section()?);
        if section.kind() != SectionKind::Code || symbol.name().is_empty() {
            return None;
        }
        let (start, address) = (section.address()?, symbol.value()?.address()?);
        let end = start + section.size();
        // It is elsewhere if another definition has won.
        (start..end).contains(&address).then_some(Self { symbol, room: address..end })
    }

    /// Of several names for one address, the first in this order is used.
    fn order(&self) -> impl Ord + use<> {
        let is_function = self.symbol.kind() == SymbolKind::Function;
        (self.room.start, !is_function, self.symbol.flags().is_none(), self.symbol.size() == 0)
    }
}

impl Routines {
    /// Those of a link that has been relocated.
    pub(super) fn of(link: &Link) -> Self {
        let mut labels: SmallVec<[_; 4]> =
            link.symbols().filter_map(|symbol| Label::of(link, symbol)).collect();
        labels.sort_by_key(Label::order);
        labels.dedup_by_key(|label| label.room.start);
        let mut routines = Self::default();
        for (index, Label { symbol, room }) in labels.iter().enumerate() {
            if routines.list.last().is_some_and(|last| room.start < last.range.end) {
                continue;
            }
            let end = match symbol.size() {
                // Assembly often leaves the size out.
                0 => labels.get(index + 1).map_or(room.end, |next| next.room.start),
                size => Address::new(room.start.get().saturating_add(size)),
            };
            routines.push(room.start..end.min(room.end), symbol.name(), false);
        }
        for stub in link.entries().iter().filter(|entry| entry.kind == EntryKind::Stub) {
            let range = stub.address..stub.address + stub.size;
            routines.push(range, link.symbol(stub.symbol).name(), true);
        }
        routines
    }

    fn push(&mut self, range: Range<Address>, name: &[u8], is_stub: bool) {
        let start = self.names.len() as u32;
        // Symbols can share the bytes of their names, so a small file could ask for gigabytes.
        self.names.extend_from_slice(&name[..name.len().min(LONGEST_NAME)]);
        self.list.push(Routine { range, is_stub, name: start..self.names.len() as u32 });
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Routine> {
        self.list.iter()
    }

    pub(super) fn holding(&self, address: Address) -> Option<&Routine> {
        let index = self.list.partition_point(|routine| routine.range.end <= address);
        self.list.get(index).filter(|routine| routine.range.contains(&address))
    }

    pub(super) fn name(&self, routine: &Routine) -> &[u8] {
        self.names.get(crate::input::indices(&routine.name)).unwrap_or_default()
    }
}
