//! Reading the membership of sets.

use super::State;
use crate::dylib::Face;
use crate::{Declaration, Dylib, Flags, Name, Responsibility, Set};

impl State {
    fn last_member(&self, face: &Face, set: &Set, before: Option<&Name>) -> Option<Name> {
        let dylib = self.dylibs.get(face.key)?;
        let end = before.map_or(Some(u64::MAX), |name| Some(dylib.memberships.get(name)?.1))?;
        Some(dylib.sets.get(set)?.range(..end).next_back()?.1.clone())
    }

    fn stands_for_member(&self, face: &Face, symbol: &Declaration, set: &Set) -> bool {
        let membership = || self.dylibs.get(face.key)?.memberships.get(&symbol.name);
        symbol.flags.contains(Flags::SIDE_EFFECTS_ONLY) && membership().is_some_and(|m| m.0 == *set)
    }
}

impl Dylib {
    /// The symbol of the member that joined `set` last, or last before the member `before`.
    /// Looking it up materializes that unit.
    pub fn last_member(&self, set: &Set, before: Option<&Name>) -> Option<Name> {
        self.session.with_state(|state| state.last_member(&self.face, set, before))
    }
}

impl<Stage: Send + 'static> Responsibility<Stage> {
    /// The one of these symbols that makes the unit a member of `set`.
    pub fn membership(&self, set: &Set) -> Option<Name> {
        let Dylib { session, face } = self.dylib();
        session.with_state(|state| {
            let member = self.symbols().iter().rfind(|s| state.stands_for_member(face, s, set))?;
            Some(member.name.clone())
        })
    }
}
