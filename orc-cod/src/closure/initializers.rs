//! Which constructors and destructors can reach each variable.

use foldhash::{HashMap, HashSet};
use orc_core::Result;
use orc_layers::extract::{NoteId, NoteKind};

use crate::library::{IrLibrary, Place};

/// A constructor or destructor: its module, and its note there.
pub(super) type Initializer = (usize, NoteId);

/// All that the initializers of a library can reach, with the edges turned round.
#[derive(Default)]
pub(crate) struct Initializers {
    pub(super) all: Vec<Initializer>,
    /// Those that refer to each definition directly.
    direct: HashMap<Place, Vec<Initializer>>,
    users: HashMap<Place, Vec<Place>>,
}

impl Initializers {
    pub(crate) fn of(library: &IrLibrary) -> Result<Self> {
        let mut found = Self::default();
        let mut pending = Vec::new();
        for (module, member) in library.members().iter().enumerate() {
            let resolve = |&id| library.resolve(Place { module, id });
            for note in member.notes.iter().filter(|note| note.kind == NoteKind::Initializer) {
                // One whose variable has given way to another module's goes with it.
                if note.subjects.iter().all(|id| resolve(id).is_some_and(|it| it.module == module))
                {
                    found.all.push((module, note.id));
                    for place in note.references.iter().chain(&note.subjects).filter_map(resolve) {
                        found.direct.entry(place).or_default().push((module, note.id));
                        pending.push(place);
                    }
                }
            }
        }
        let mut seen = HashSet::default();
        while let Some(user) = pending.pop() {
            if seen.insert(user) {
                let references = library.contents(user)?.references.iter();
                for used in references.filter_map(|&id| library.resolve(Place { id, ..user })) {
                    found.users.entry(used).or_default().push(user);
                    pending.push(used);
                }
            }
        }
        Ok(found)
    }

    /// Those that can reach `place` by a way that avoids `passed`, which grows by all on the ways.
    pub(super) fn reaching(&self, place: Place, passed: &mut HashSet<Place>) -> Vec<Initializer> {
        let (mut found, mut pending) = (Vec::new(), vec![place]);
        while let Some(place) = pending.pop() {
            if passed.insert(place) {
                found.extend(self.direct.get(&place).into_iter().flatten());
                pending.extend(self.users.get(&place).into_iter().flatten());
            }
        }
        found
    }
}
