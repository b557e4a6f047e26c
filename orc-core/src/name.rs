//! Interned names, shared by the process and freed with their last user.

use std::fmt::{self, Write as _};
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Weak};

use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::fork::Lock;

const SHARDS: usize = 32;

type Shard = Lock<HashTable<(u64, Weak<Text>)>>;

static TABLE: [CachePadded<Shard>; SHARDS] =
    [const { CachePadded::new(Lock::new(HashTable::new())) }; SHARDS];
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

fn shard(hash: u64) -> &'static Shard {
    // The table itself uses the lowest and the highest bits.
    &TABLE[(hash >> 40) as usize % SHARDS]
}

struct Text {
    hash: u64,
    bytes: SmallVec<[u8; 24]>,
}

impl Drop for Text {
    fn drop(&mut self) {
        let mut table = shard(self.hash).lock();
        let found = table.find_entry(self.hash, |(_, text)| std::ptr::eq(text.as_ptr(), self));
        if let Ok(entry) = found {
            entry.remove();
        }
    }
}

/// An interned name: cloning, comparing and hashing never look at its text.
///
/// A name is bytes, as in an object file. It displays demangled, with control characters escaped.
#[derive(Clone)]
pub struct Name(Arc<Text>);

impl Name {
    /// Interns `text`.
    pub fn new(text: impl AsRef<[u8]>) -> Self {
        Self::intern(text.as_ref())
    }

    fn intern(bytes: &[u8]) -> Self {
        let hash = HASHER.hash_one(bytes);
        // Outlives the guard, because dropping the last reference to a text takes the lock.
        let mut collisions = Vec::new();
        let mut table = shard(hash).lock();
        let candidates = table.iter_hash(hash).filter(|(other, _)| *other == hash);
        for text in candidates.filter_map(|(_, text)| text.upgrade()) {
            if *text.bytes == *bytes {
                return Self(text);
            }
            collisions.push(text);
        }
        let text = Arc::new(Text { hash, bytes: SmallVec::from_slice(bytes) });
        table.insert_unique(hash, (hash, Arc::downgrade(&text)), |(hash, _)| *hash);
        Self(text)
    }

    /// The name exactly as it was given.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// How many distinct names the process holds.
    pub fn interned() -> usize {
        TABLE.iter().map(|shard| shard.lock().len()).sum()
    }

    /// A non-zero number that no other live name has.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

fn demangle(name: &str) -> Option<String> {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return Some(format!("{rust:#}"));
    }
    // Without the prefix, a C name such as `f` would be read as a C++ type.
    name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok())?
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy(self.as_bytes());
        demangle(&text).as_deref().unwrap_or(&text).chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.as_bytes().escape_ascii())
    }
}

impl PartialEq for Name {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Name {}

impl Hash for Name {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(self.id());
    }
}

/// Orders by text.
impl Ord for Name {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.as_bytes().cmp(other.as_bytes())
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl From<&String> for Name {
    fn from(text: &String) -> Self {
        Self::new(text)
    }
}

impl From<&Name> for Name {
    fn from(name: &Name) -> Self {
        name.clone()
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Name {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.bytes.serialize(serializer)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Name {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        SmallVec::<[u8; 64]>::deserialize(deserializer).map(Self::new)
    }
}

impl From<&[u8]> for Name {
    fn from(bytes: &[u8]) -> Self {
        Self::new(bytes)
    }
}
