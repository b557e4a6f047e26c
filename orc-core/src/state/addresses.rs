//! From addresses back to the symbols that have them.

use super::{Entry, Map, State, Status};
use crate::dylib::Face;
use crate::{Address, Name};

/// One dylib's ready symbols by address. It is kept only from the first question on.
#[derive(Default)]
pub(super) struct ByAddress(Option<Box<Map<Address, Name>>>);

fn address_of(entry: &Entry) -> Option<Address> {
    match entry.status {
        Status::Ready { value, .. } => value?.address(),
        _ => None,
    }
}

impl ByAddress {
    pub(super) fn insert(&mut self, name: &Name, entry: &Entry) {
        if let Some(names) = &mut self.0
            && let Some(address) = address_of(entry)
        {
            names.entry(address).or_insert_with(|| name.clone());
        }
    }

    pub(super) fn remove(&mut self, name: &Name, entry: &Entry) {
        if let Some(names) = &mut self.0
            && let Some(address) = address_of(entry).filter(|it| names.get(it) == Some(name))
        {
            names.remove(&address);
        }
    }
}

impl State {
    pub(crate) fn name_at(&mut self, face: &Face, address: Address) -> Option<Name> {
        let dylib = self.dylibs.get_mut(face.key)?;
        if dylib.by_address.0.is_none() {
            dylib.by_address.0 = Some(Box::default());
            // Which of several names is chosen must not depend on the order of a hash table.
            let mut symbols: Vec<_> = dylib.symbols.iter().collect();
            symbols.sort_unstable_by_key(|(name, _)| *name);
            symbols.into_iter().for_each(|(name, entry)| dylib.by_address.insert(name, entry));
        }
        dylib.by_address.0.as_ref()?.get(&address).cloned()
    }
}
