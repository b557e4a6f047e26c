//! The stored form of an entry.
//!
//! | Bytes | What |
//! |---|---|
//! | 8 | `orc-jit` and a zero |
//! | 4 | [`FORMAT`], little-endian |
//! | 32 | The seal: BLAKE3 of the key and the rest, keyed if there is a secret |
//! | the rest | The note and the length of each object, in Postcard, and then the objects |
//!
//! Nothing is decoded before the seal has been checked. As that covers the key, an entry is of no
//! use under any other.

use orc_core::Bytes;
use orc_core::process::prefer_huge_pages;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Key, Secret};

const MAGIC: &[u8] = b"orc-jit\0";

/// Raise it with any change to this layout, to a note's, or to what a key is made of.
pub(super) const FORMAT: u32 = 2;

/// What a [`Cache`](super::Cache) holds under one key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry<Note> {
    /// What its writer had to say.
    pub note: Note,
    /// Any number of object files.
    pub objects: Vec<Bytes>,
}

fn seal_of(body: &[u8], key: &Key, secret: Option<&Secret>) -> blake3::Hash {
    let keyed = |secret: &Secret| blake3::Hasher::new_keyed(&secret.for_entries);
    secret.map_or_else(blake3::Hasher::new, keyed).update(key.as_bytes()).update(body).finalize()
}

pub(super) fn seal(
    note: &impl Serialize,
    objects: &[Bytes],
    key: &Key,
    secret: Option<&Secret>,
) -> postcard::Result<Bytes> {
    let header = [MAGIC, &FORMAT.to_le_bytes(), &[0; blake3::OUT_LEN]].concat();
    let body_at = header.len();
    let lengths: Vec<_> = objects.iter().map(Bytes::len).collect();
    let mut sealed = postcard::to_extend(&(note, &lengths), header)?;
    sealed.reserve_exact(lengths.iter().sum());
    prefer_huge_pages(sealed.spare_capacity_mut());
    objects.iter().for_each(|object| sealed.extend_from_slice(object));
    let seal = seal_of(&sealed[body_at..], key, secret);
    sealed[body_at - blake3::OUT_LEN..body_at].copy_from_slice(seal.as_bytes());
    Ok(sealed.into())
}

pub(super) fn open<Note: DeserializeOwned>(
    sealed: &Bytes,
    key: &Key,
    secret: Option<&Secret>,
) -> Option<Entry<Note>> {
    let rest = sealed.strip_prefix(MAGIC)?.strip_prefix(&FORMAT.to_le_bytes())?;
    let (seal, body) = rest.split_first_chunk::<{ blake3::OUT_LEN }>()?;
    // This comparison takes constant time.
    if seal_of(body, key, secret) != *seal {
        return None;
    }
    let ((note, lengths), mut rest) = postcard::take_from_bytes::<(Note, Vec<usize>)>(body).ok()?;
    let objects =
        lengths.into_iter().map(|length| Some(sealed.slice_ref(rest.split_off(..length)?)));
    let objects = objects.collect::<Option<_>>()?;
    rest.is_empty().then_some(Entry { note, objects })
}
