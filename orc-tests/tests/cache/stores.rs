//! What holds of entries in any store.

use std::sync::Arc;

use orc_jit::orc_core::{BoxError, Bytes};
use orc_jit::orc_layers::cache::{Cache, CacheError, Key, MemoryStore, Secret, Store};
use orc_tests::Fixture;

use crate::support::{check_oldest_use_goes_first, has, key, put};

fn shared() -> (Arc<MemoryStore>, Cache) {
    let store = Arc::new(MemoryStore::new(1 << 20));
    (store.clone(), Cache::new(store))
}

#[test]
fn the_format_is_as_documented() {
    let (store, cache) = shared();
    cache.put(&key(7), &"note", &["one".into(), "three".into()]);
    let stored = store.get(&key(7)).unwrap().unwrap();
    assert_eq!(&stored[..12], b"orc-jit\0\x02\0\0\0");
    assert_eq!(&stored[44..], b"\x04note\x02\x03\x05onethree");

    // The hashes, by BLAKE3's own command.
    let fixture = Fixture::new("");
    let hash = |bytes: &[u8]| {
        fixture.write("bytes", bytes);
        let outcome = fixture.sh("b3sum --raw bytes");
        assert!(outcome.status.success(), "{outcome}");
        outcome.stdout
    };
    assert_eq!(hash(b"\x02\x04test\x07"), key(7).as_bytes());
    assert_eq!(hash(&[key(7).as_bytes(), &stored[44..]].concat()), stored[12..44]);
}

#[test]
fn any_damage_is_a_miss_that_the_next_write_mends() {
    let (store, cache) = shared();
    put(&cache, 1, 100);
    let whole = store.get(&key(1)).unwrap().unwrap();
    let flipped = (0..whole.len()).map(|index| {
        let mut bytes = whole.to_vec();
        bytes[index] ^= 1 << (index % 8);
        bytes.into()
    });
    let cut = (0..whole.len()).map(|length| whole.slice(..length));
    for damaged in flipped.chain(cut).chain([[&whole[..], b"\0"].concat().into()]) {
        store.put(&key(1), damaged).unwrap();
        assert!(!has(&cache, 1));
    }
    assert_eq!(cache.stats().rejected, 2 * whole.len() as u64 + 1);
    put(&cache, 1, 100);
    assert!(has(&cache, 1));
}

#[test]
fn an_entry_is_of_no_use_under_another_key() {
    let (store, cache) = shared();
    put(&cache, 1, 100);
    store.put(&key(2), store.get(&key(1)).unwrap().unwrap()).unwrap();
    assert!(!has(&cache, 2) && has(&cache, 1));
    let stats = cache.stats();
    assert_eq!((stats.hits, stats.misses, stats.rejected, stats.writes), (1, 1, 1, 1));
}

#[test]
fn memory_keeps_what_was_used_last() {
    let store = Arc::new(MemoryStore::new(41_000));
    check_oldest_use_goes_first(&Cache::new(store.clone()), &Cache::new(store));
}

#[test]
fn a_store_that_fails_only_misses() {
    struct Broken;
    impl Store for Broken {
        fn get(&self, _: &Key) -> Result<Option<Bytes>, BoxError> {
            Err("cannot read".into())
        }

        fn put(&self, _: &Key, _: Bytes) -> Result<(), BoxError> {
            Err("cannot write".into())
        }
    }
    let cache = Cache::new(Broken);
    put(&cache, 1, 100);
    assert!(!has(&cache, 1));
    let stats = cache.stats();
    assert_eq!((stats.misses, stats.writes, stats.failures), (1, 0, 2));
    assert_eq!(stats.first_failure.unwrap(), "cannot write");
}

#[test]
fn a_secret_is_long_and_is_never_shown() {
    assert!(matches!(Secret::new("fifteen letters"), Err(CacheError::ShortSecret)));
    assert_eq!(format!("{:?}", Secret::new("sixteen letters!").unwrap()), "Secret { .. }");
}
