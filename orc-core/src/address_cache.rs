//! The addresses of a dylib's ready symbols, read without writing to any shared memory.
//!
//! This is an open-addressing table under a sequence lock. Its one writer holds the session's
//! lock. A reader that meets a removal does not retry: it misses, and asks the session.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::atomic::{AtomicU64, AtomicUsize, fence};
use crate::{Address, Name};

const EMPTY: usize = 0;
const FIRST_CAPACITY: usize = 16;

#[derive(Default)]
struct Slot {
    /// A [`Name::id`]. The dylib keeps the name alive for as long as it is here.
    name: AtomicUsize,
    address: AtomicU64,
}

#[derive(Default)]
pub(crate) struct AddressCache {
    /// Odd while entries are being removed.
    version: AtomicUsize,
    current: AtomicUsize,
    /// Each twice as large as the last. Outgrown ones stay, since a reader may still be in them.
    tables: [OnceLock<Box<[Slot]>>; 32],
    /// Used by the writer alone.
    len: std::sync::atomic::AtomicUsize,
}

#[inline]
fn home(table: &[Slot], name: usize) -> usize {
    let mixed = (name as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed >> (64 - table.len().trailing_zeros())) as usize
}

/// The slot that holds `name`, or else the empty one where it would go.
#[inline]
fn probe(table: &[Slot], name: usize) -> Result<usize, usize> {
    let mut index = home(table, name);
    loop {
        match table[index].name.load(Acquire) {
            found if found == name => return Ok(index),
            EMPTY => return Err(index),
            _ => index = (index + 1) & (table.len() - 1),
        }
    }
}

impl Slot {
    fn set(&self, name: usize, address: u64) {
        self.address.store(address, Relaxed);
        self.name.store(name, Release);
    }
}

impl AddressCache {
    #[inline]
    fn table(&self) -> Option<&[Slot]> {
        self.tables.get(self.current.load(Acquire))?.get().map(|table| &**table)
    }

    #[inline]
    pub(crate) fn get(&self, name: &Name) -> Option<Address> {
        let version = self.version.load(Acquire);
        let table = self.table()?;
        let address = table[probe(table, name.id()).ok()?].address.load(Relaxed);
        fence(Acquire);
        let undisturbed = version.is_multiple_of(2) && self.version.load(Relaxed) == version;
        undisturbed.then_some(Address::new(address))
    }

    pub(crate) fn insert(&self, name: &Name, address: Address) {
        let len = self.len.load(Relaxed) + 1;
        let table = self.table().filter(|table| len * 2 <= table.len());
        let table = table.unwrap_or_else(|| self.grow());
        if let Err(free) = probe(table, name.id()) {
            table[free].set(name.id(), address.get());
            self.len.store(len, Relaxed);
        }
    }

    fn grow(&self) -> &[Slot] {
        let old = self.table().unwrap_or_default();
        let next = self.current.load(Relaxed) + usize::from(!old.is_empty());
        let new: Box<[_]> = (0..FIRST_CAPACITY << next).map(|_| Slot::default()).collect();
        for slot in old {
            let name = slot.name.load(Relaxed);
            if let Err(free) = probe(&new, name) {
                new[free].set(name, slot.address.load(Relaxed));
            }
        }
        let new = self.tables[next].get_or_init(|| new);
        self.current.store(next, Release);
        new
    }

    pub(crate) fn remove(&self, name: &Name) {
        let Some(table) = self.table() else { return };
        let Ok(mut hole) = probe(table, name.id()) else { return };
        let mask = table.len() - 1;
        self.shrink_to(self.len.load(Relaxed) - 1, || {
            // Close the gap with each later entry that a search could otherwise no longer reach.
            for index in (hole + 1..).map(|index| index & mask) {
                let name = table[index].name.load(Relaxed);
                if name == EMPTY {
                    break;
                }
                let displacement = index.wrapping_sub(home(table, name)) & mask;
                if displacement >= index.wrapping_sub(hole) & mask {
                    table[hole].set(name, table[index].address.load(Relaxed));
                    hole = index;
                }
            }
            table[hole].set(EMPTY, 0);
        });
    }

    pub(crate) fn clear(&self) {
        let table = self.table().unwrap_or_default();
        self.shrink_to(0, || table.iter().for_each(|slot| slot.set(EMPTY, 0)));
    }

    fn shrink_to(&self, len: usize, remove: impl FnOnce()) {
        let version = self.version.load(Relaxed);
        self.version.store(version + 1, Relaxed);
        fence(Release);
        remove();
        self.version.store(version + 2, Release);
        self.len.store(len, Relaxed);
    }
}

/// Through a dylib an entry that is lost would go unnoticed, since a miss only asks the session.
#[cfg(all(test, not(shuttle)))]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(3),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn agrees_with_a_map(steps in prop::collection::vec((0..200u64, 0..60usize), 0..300)) {
            let names: Vec<_> = (0..60).map(|index| Name::new(index.to_string())).collect();
            let (cache, mut map) = (AddressCache::default(), HashMap::new());
            for (choice, index) in steps {
                let name = &names[index];
                match choice {
                    0 => {
                        cache.clear();
                        map.clear();
                    }
                    1..80 => {
                        cache.remove(name);
                        map.remove(name);
                    }
                    _ => cache.insert(name, *map.entry(name).or_insert(Address::new(choice))),
                }
                prop_assert!(names.iter().all(|name| cache.get(name) == map.get(name).copied()));
            }
        }
    }
}
