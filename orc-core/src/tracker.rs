use std::mem::take;

use slotmap::Key;

use crate::state::TrackerKey;
use crate::{Absolute, Code, Dylib, Error, Interface, Name, Result, Unit};

/// A group of definitions in one dylib that can be removed together.
///
/// Dropping a tracker removes nothing: its definitions stay for as long as the dylib does.
#[derive(Debug)]
pub struct Tracker {
    dylib: Dylib,
    key: TrackerKey,
}

/// Tells trackers of one session apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TrackerId(pub(crate) TrackerKey);

/// Keeps things of its own for each tracker.
///
/// It learns of a removal at once, while the code may still be in use. What that code needs in
/// order to run belongs in a [`Resource`](crate::Resource) instead.
pub trait ResourceManager: Send + Sync + 'static {
    /// The tracker's definitions have been removed. The manager added last is told first.
    fn removed(&self, tracker: TrackerId);

    /// What belonged to `from` now belongs to `to`.
    ///
    /// The session is locked during this call, which must be brief and must not use it.
    fn transferred(&self, from: TrackerId, to: TrackerId);
}

impl Tracker {
    pub(crate) fn new(dylib: Dylib) -> Self {
        let key = dylib.session.with_state(|state| state.create_tracker(&dylib.face));
        Self { dylib, key }
    }

    /// What a [`ResourceManager`] knows it by.
    pub fn id(&self) -> TrackerId {
        TrackerId(self.key)
    }

    /// The dylib that it defines symbols in.
    pub fn dylib(&self) -> &Dylib {
        &self.dylib
    }

    /// [`Dylib::define`], tracked by this.
    ///
    /// # Safety
    ///
    /// As for [`Dylib::define`].
    pub unsafe fn define(&self, interface: Interface, unit: impl Unit) -> Result<()> {
        self.dylib.define_tracked(Some(self.key), interface, Box::new(unit))
    }

    /// [`Dylib::define_absolutes`], tracked by this.
    ///
    /// # Safety
    ///
    /// As for [`Dylib::define_absolute`].
    pub unsafe fn define_absolutes(
        &self,
        symbols: impl IntoIterator<Item = (Name, Absolute)>,
        owner: Option<&Code>,
    ) -> Result<()> {
        self.dylib.define_absolutes_tracked(Some(self.key), symbols, owner)
    }

    /// Moves all that this tracks to `other`, which must be of the same dylib.
    pub fn transfer_to(&self, other: &Tracker) -> Result<()> {
        if self.dylib != other.dylib {
            return Err(Error::Foreign { what: "the tracker", owner: "dylib" });
        }
        let Dylib { session, face } = &self.dylib;
        session.with_state(|state| state.transfer(face.key, self.key, other.key));
        Ok(())
    }

    /// Removes all that this tracks, as [`Dylib::remove_symbols`] would.
    pub fn remove(mut self) {
        let key = take(&mut self.key);
        let Dylib { session, face } = &self.dylib;
        session.with_state(|state| {
            state.clear_tracker(face.key, key);
            state.delete_tracker(face.key, key);
        });
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        if self.key.is_null() {
            return;
        }
        let Dylib { session, face } = &self.dylib;
        session.with_state(|state| {
            if let Ok(default) = state.default_tracker(face) {
                state.transfer(face.key, self.key, default);
                state.delete_tracker(face.key, self.key);
            }
        });
    }
}
