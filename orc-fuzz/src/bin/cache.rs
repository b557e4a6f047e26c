//! Entries of the code cache: as they are, and with a true seal, which lets them be used.

#![no_main]

use orc_core::{BoxError, Bytes};
use orc_layers::cache::{Cache, Key, Store};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let key = Key::of(&"a key that no seed was sealed for");
    assert!(Cache::new(Verbatim(input.to_vec().into())).get::<()>(&key).is_none());
    drop(orc_fuzz::warm_start::run(input).map_err(|error| error.to_string()));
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
