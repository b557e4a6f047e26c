//! Keeping compiled code, for this process, for a machine or for a fleet.
//!
//! A [`Store`] holds bytes under keys. A [`Cache`] over it seals each entry and checks it on the way
//! back, so that no store is relied on for more than its best effort. A [`CacheLayer`] asks one
//! before it compiles.
//!
//! ```
//! use orc_layers::cache::{Cache, Key, MemoryStore};
//!
//! let cache = Cache::new(MemoryStore::new(1 << 20));
//! let key = Key::of(&("answer", 1));
//! cache.put(&key, &42_u32, &[]);
//! assert_eq!(cache.get::<u32>(&key).map(|entry| entry.note), Some(42));
//! ```

mod directory;
mod entry;
mod error;
mod key;
mod layer;
mod memory;
#[cfg(feature = "redis")]
mod redis;

use std::sync::Arc;

pub use directory::{DirectoryStore, Usage};
pub use entry::Entry;
pub use error::CacheError;
pub use key::{Key, Secret};
pub use layer::{CacheLayer, Compiled};
pub use memory::MemoryStore;
use orc_core::fork::Lock;
use orc_core::{BoxError, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "redis")]
pub use self::redis::RedisStore;

/// How many bytes a directory or a server holds unless it is told otherwise: a gibibyte.
pub const DEFAULT_LIMIT: u64 = 1 << 30;

/// Where a [`Cache`] keeps its entries.
///
/// Any number of threads call it at once, and a compilation waits for each call, so none may take
/// unbounded time. A store may forget or damage an entry at any moment.
pub trait Store: Send + Sync + 'static {
    /// What was last put under `key`.
    ///
    /// # Errors
    ///
    /// Any error, which counts as a miss. Its message must hold no password.
    fn get(&self, key: &Key) -> Result<Option<Bytes>, BoxError>;

    /// Keeps `entry` under `key`, in place of whatever is there.
    ///
    /// # Errors
    ///
    /// Any error, which is only counted.
    fn put(&self, key: &Key, entry: Bytes) -> Result<(), BoxError>;

    /// What its entries are authenticated with. They are code that will be run, so a store that
    /// anyone else could write to must have one.
    fn secret(&self) -> Option<&Secret> {
        None
    }
}

impl<S: Store + ?Sized> Store for Arc<S> {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, BoxError> {
        S::get(self, key)
    }

    fn put(&self, key: &Key, entry: Bytes) -> Result<(), BoxError> {
        S::put(self, key, entry)
    }

    fn secret(&self) -> Option<&Secret> {
        S::secret(self)
    }
}

/// What a [`Cache`] has done so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Entries that were found.
    pub hits: u64,
    /// Entries that were not, for whatever reason.
    pub misses: u64,
    /// Those of the misses in which the store gave something damaged, forged or misplaced.
    pub rejected: u64,
    /// Entries that were handed to the store without an error.
    pub writes: u64,
    /// Reads and writes that the store failed.
    pub failures: u64,
    /// The message of the first of those.
    pub first_failure: Option<String>,
}

/// A [`Store`] whose entries are checked, and whose failures are only misses. Clones share both the
/// store and the [`Stats`].
#[derive(Clone)]
pub struct Cache(Arc<Shared<dyn Store>>);

struct Shared<S: ?Sized> {
    stats: Lock<Stats>,
    store: S,
}

impl Cache {
    /// A cache in `store`.
    pub fn new(store: impl Store) -> Self {
        Self(Arc::new(Shared { stats: Lock::default(), store }))
    }

    /// The entry under `key`, if it is exactly what was put there.
    pub fn get<Note: DeserializeOwned>(&self, key: &Key) -> Option<Entry<Note>> {
        let (store, slot) = (&self.0.store, self.slot(key));
        let sealed = store.get(&slot).map_err(|cause| self.count_failure(&cause)).ok().flatten();
        let entry = sealed.as_ref().and_then(|sealed| entry::open(sealed, &slot, store.secret()));
        let mut stats = self.0.stats.lock();
        stats.hits += u64::from(entry.is_some());
        stats.misses += u64::from(entry.is_none());
        stats.rejected += u64::from(entry.is_none() && sealed.is_some());
        entry
    }

    /// Keeps `objects` under `key`, with a `note` that says what they are.
    pub fn put(&self, key: &Key, note: &impl Serialize, objects: &[Bytes]) {
        let (store, slot) = (&self.0.store, self.slot(key));
        let sealed = entry::seal(note, objects, &slot, store.secret());
        match sealed.map_err(Into::into).and_then(|sealed| store.put(&slot, sealed)) {
            Ok(()) => self.0.stats.lock().writes += 1,
            Err(cause) => self.count_failure(&cause),
        }
    }

    /// What it has done so far.
    pub fn stats(&self) -> Stats {
        self.0.stats.lock().clone()
    }

    /// Users with different secrets would otherwise keep replacing each other's entries.
    fn slot(&self, key: &Key) -> Key {
        self.0.store.secret().map_or(*key, |secret| key.under(secret))
    }

    fn count_failure(&self, cause: &BoxError) {
        let message = cause.to_string();
        let mut stats = self.0.stats.lock();
        stats.failures += 1;
        stats.first_failure.get_or_insert(message);
    }
}

impl<S: Store> From<S> for Cache {
    fn from(store: S) -> Self {
        Self::new(store)
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Cache").field(&self.stats()).finish()
    }
}
