//! A symbol for any address.

use std::collections::BTreeMap;

use crate::fork::Lock;
use crate::{Absolute, Address, Dylib, Error, Lookup, Name, Result, SymbolState};

/// Gives any address a name by which code can refer to it, so that the code itself holds no address.
pub struct AddressNames {
    user: Dylib,
    home: Dylib,
    given: Lock<BTreeMap<Address, Name>>,
}

impl AddressNames {
    /// Names for the code of `user`. New ones are defined in `home`, which that must search.
    pub fn new(user: &Dylib, home: &Dylib) -> Self {
        Self { user: user.clone(), home: home.clone(), given: Lock::default() }
    }

    /// A name for `address`, which is the same every time unless its symbol is removed or hidden
    /// by another.
    ///
    /// It is that of a ready symbol which has the address, or else what `hint` gives if that is
    /// found there too. Failing both, a symbol is defined: the hint or `address`, and a number.
    ///
    /// # Safety
    ///
    /// What lies at an address that had no symbol must outlive all code that refers to the name.
    pub unsafe fn name_of(
        &self,
        address: Address,
        hint: impl FnOnce() -> Option<Name>,
    ) -> Result<Name> {
        let earlier = self.given.lock().get(&address).cloned();
        if let Some(name) = self.first_that_means(address, earlier.clone())? {
            return Ok(name);
        }
        let order = self.user.search_order();
        let defined = order.iter().filter_map(|(dylib, _)| dylib.name_at(address));
        let name = match self.first_that_means(address, defined)? {
            Some(name) => name,
            // SAFETY: the caller's promise.
            None => unsafe { self.hinted_or_new(address, hint()) }?,
        };
        let mut given = self.given.lock();
        let entry = given.entry(address).or_insert_with(|| name.clone());
        // Otherwise it is ours, or that of a thread which was quicker.
        if earlier.as_ref() == Some(entry) {
            *entry = name;
        }
        Ok(entry.clone())
    }

    fn first_that_means(
        &self,
        address: Address,
        names: impl IntoIterator<Item = Name>,
    ) -> Result<Option<Name>> {
        for name in names {
            if self.meaning(&name)? == Some(Some(address)) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// Whether `name` is defined, and if so its address, if that is known. Nothing is materialized.
    fn meaning(&self, name: &Name) -> Result<Option<Option<Address>>> {
        let mut found =
            self.user.lookup_all(Lookup::new().weak(name).until(SymbolState::Declared))?;
        Ok(found.pop().flatten().map(|symbol| symbol.address()))
    }

    /// # Safety
    ///
    /// As for [`name_of`](Self::name_of).
    unsafe fn hinted_or_new(&self, address: Address, hint: Option<Name>) -> Result<Name> {
        if let Some(name) = self.first_that_means(address, hint.clone())? {
            return Ok(name);
        }
        let stem = hint.as_ref().map_or(&b"address"[..], Name::as_bytes);
        let mut number = self.given.lock().len();
        loop {
            number += 1;
            let name = Name::new([stem, format!(".{number}").as_bytes()].concat());
            if self.meaning(&name)?.is_none() {
                // SAFETY: the caller's promise.
                match unsafe { self.home.define_absolute(&name, Absolute::function(address)) } {
                    Err(Error::Duplicate { .. }) => {}
                    defined => return defined.map(|()| name),
                }
            }
        }
    }
}

impl std::fmt::Debug for AddressNames {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("AddressNames").field(&self.user).finish()
    }
}
