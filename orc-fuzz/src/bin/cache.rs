//! Entries of the code cache: as they are, and with a true seal, which lets them be decoded.

#![no_main]

use std::sync::Arc;

use orc_core::{Architecture, BoxError, Bytes};
use orc_layers::cache::{Cache, CacheLayer, Key, MemoryStore, Store};
use orc_layers::extract::Outline;
use orc_layers::{Level, LlvmCompiler, Module, Target};
use orc_link::{DryRun, ObjectLinker};
use serde::ser::{Serialize, SerializeTuple, Serializer};

/// The magic number, the format and the seal.
const HEADER: usize = 44;

libfuzzer_sys::fuzz_target!(|entry: &[u8]| {
    let key = Key::of(&"a key that no seed was sealed for");
    assert!(Cache::new(Verbatim(entry.to_vec().into())).get::<()>(&key).is_none());

    let Some([body @ .., _]) = entry.get(HEADER..) else { return };
    let cache = Cache::new(Resealing(body.to_vec()));
    if let Some(found) = cache.get::<()>(&key) {
        assert!(found.objects.iter().map(Bytes::len).sum::<usize>() <= body.len());
    }
    cache.get::<Outline>(&key);

    let linker = ObjectLinker::with_executor(Arc::new(DryRun::new(Architecture::X86_64)));
    let compiler = LlvmCompiler::new(Target::host(), Level::O0);
    let module = Module::unparsed("empty.ll", "");
    if CacheLayer::new(Arc::new(linker), compiler, cache).recall_symbols(&module).is_ok() {
        drop((module.interface(), module.needs()));
    }
});

/// Has the same bytes under every key.
struct Verbatim(Bytes);

impl Store for Verbatim {
    fn get(&self, _: &Key) -> Result<Option<Bytes>, BoxError> {
        Ok(Some(self.0.clone()))
    }

    fn put(&self, _: &Key, _: Bytes) -> Result<(), BoxError> {
        Ok(())
    }
}

/// Seals its bytes and a zero for whichever key it is asked for. To a cache, that is a note with no
/// objects.
struct Resealing(Vec<u8>);

impl Serialize for Resealing {
    /// A tuple is stored with no length before it.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}

impl Store for Resealing {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, BoxError> {
        let store = Arc::new(MemoryStore::new(1 << 30));
        Cache::new(Arc::clone(&store)).put(key, self, &[]);
        store.get(key)
    }

    fn put(&self, _: &Key, _: Bytes) -> Result<(), BoxError> {
        Ok(())
    }
}
