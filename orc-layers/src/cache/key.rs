//! What entries are found by, and what they are authenticated with.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::CacheError;
use super::entry::FORMAT;

/// A BLAKE3 hash of all that an entry depends on. It displays as 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key([u8; 32]);

impl Key {
    /// The key of `ingredients`, and of the version of the stored format.
    ///
    /// Only values are hashed, and not types, so start with a word that says what the entry is.
    ///
    /// # Panics
    ///
    /// If `ingredients` fail to serialize.
    pub fn of(ingredients: &impl Serialize) -> Self {
        let bytes = postcard::to_stdvec(&(FORMAT, ingredients));
        Self::of_bytes(&bytes.expect("the ingredients of a key serialize"))
    }

    pub(crate) fn of_bytes(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    /// The hash.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub(super) fn under(&self, secret: &Secret) -> Self {
        Self(blake3::keyed_hash(&secret.for_keys, &self.0).into())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

/// What a fleet knows and its server does not. Whoever has it can make the fleet run any code.
#[derive(Clone)]
pub struct Secret {
    for_keys: [u8; 32],
    pub(super) for_entries: [u8; 32],
}

impl Secret {
    /// The fewest bytes that [`new`](Self::new) takes.
    pub const MIN_LENGTH: usize = 16;

    /// The secret that `material` stands for, which should be random: guesses can be tried offline.
    ///
    /// # Errors
    ///
    /// [`CacheError::ShortSecret`].
    pub fn new(material: impl AsRef<[u8]>) -> Result<Self, CacheError> {
        let material = material.as_ref();
        if material.len() < Self::MIN_LENGTH {
            return Err(CacheError::ShortSecret);
        }
        Ok(Self {
            for_keys: blake3::derive_key("orc-jit code cache: keys", material),
            for_entries: blake3::derive_key("orc-jit code cache: entries", material),
        })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}
