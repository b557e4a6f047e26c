use std::path::{Path, PathBuf};

use orc_jit::orc_core::Bytes;
use orc_jit::orc_layers::cache::{Cache, Key};
use orc_tests::entries;

pub(crate) fn key(number: u32) -> Key {
    Key::of(&("test", number))
}

/// What belongs under the key of the same number.
pub(crate) fn object(number: u32, length: usize) -> Bytes {
    let mut bytes = number.to_le_bytes().repeat(length.div_ceil(4));
    bytes.truncate(length);
    bytes.into()
}

pub(crate) fn put(cache: &Cache, number: u32, length: usize) {
    cache.put(&key(number), &(number, length), &[object(number, length)]);
}

/// Whether the entry is there. If so, it must be right.
#[track_caller]
pub(crate) fn has(cache: &Cache, number: u32) -> bool {
    let Some(entry) = cache.get::<(u32, usize)>(&key(number)) else { return false };
    assert!(entry.note.0 == number && entry.objects == [object(number, entry.note.1)]);
    true
}

/// Checks that `cache`, which has room for about ten entries of 4,000 bytes, keeps those that were
/// used last. `other` is another user of the same store.
pub(crate) fn check_oldest_use_goes_first(cache: &Cache, other: &Cache) {
    for number in 0..40 {
        put(if number % 2 == 0 { cache } else { other }, number, 4000);
        assert!(has(other, 0), "the entry that is in use went when {number} came");
    }
    let kept: Vec<_> = (1..40).filter(|&number| has(cache, number)).collect();
    assert!((7..=9).contains(&kept.len()), "{kept:?}");
    assert_eq!(kept, Vec::from_iter(40 - kept.len() as u32..40));

    put(cache, 99, 50_000);
    assert!(!has(cache, 99) && has(cache, 39));
    assert_eq!(cache.stats().first_failure.unwrap(), "an entry is larger than the whole cache");
}

/// The files of a directory's entries.
pub(crate) fn entry_files(directory: &Path) -> Vec<PathBuf> {
    entries(directory).into_iter().filter(|path| path.file_stem().unwrap().len() == 64).collect()
}
