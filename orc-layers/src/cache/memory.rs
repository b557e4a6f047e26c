//! A store in this process's memory.

use std::collections::BTreeMap;

use foldhash::HashMap;
use orc_core::fork::Lock;
use orc_core::{BoxError, Bytes};

use super::{CacheError, Key, Store};

/// About what the tables take for each entry.
const OVERHEAD: u64 = 192;

/// A store for code that comes and goes within a process, or is added to several JITs.
pub struct MemoryStore {
    limit: u64,
    shelf: Lock<Shelf>,
}

#[derive(Default)]
struct Shelf {
    /// Each with the time of its last use.
    entries: HashMap<Key, (u64, Bytes)>,
    by_use: BTreeMap<u64, Key>,
    clock: u64,
    size: u64,
}

fn size_of(entry: &Bytes) -> u64 {
    entry.len() as u64 + OVERHEAD
}

impl Shelf {
    fn take(&mut self, key: &Key) -> Option<Bytes> {
        let (used, entry) = self.entries.remove(key)?;
        self.by_use.remove(&used);
        self.size -= size_of(&entry);
        Some(entry)
    }

    fn add_as_newest(&mut self, key: Key, entry: Bytes) {
        self.clock += 1;
        self.size += size_of(&entry);
        self.by_use.insert(self.clock, key);
        self.entries.insert(key, (self.clock, entry));
    }
}

impl MemoryStore {
    /// A store of at most `limit` bytes. The entries that were used longest ago make room.
    pub fn new(limit: u64) -> Self {
        Self { limit, shelf: Lock::default() }
    }
}

impl Store for MemoryStore {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, BoxError> {
        let mut shelf = self.shelf.lock();
        Ok(shelf.take(key).inspect(|entry| shelf.add_as_newest(*key, entry.clone())))
    }

    fn put(&self, key: &Key, entry: Bytes) -> Result<(), BoxError> {
        let room = self.limit.checked_sub(size_of(&entry)).ok_or(CacheError::TooLarge)?;
        let mut shelf = self.shelf.lock();
        shelf.take(key);
        while shelf.size > room
            && let Some((_, oldest)) = shelf.by_use.pop_first()
        {
            shelf.take(&oldest);
        }
        shelf.add_as_newest(*key, entry);
        Ok(())
    }
}

impl std::fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryStore").field("limit", &self.limit).finish_non_exhaustive()
    }
}
