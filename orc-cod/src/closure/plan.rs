//! Finding what a closure takes from each module, and copying that.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use orc_core::{Error, Name, Result, Set};
use orc_layers::extract::{Draft, Form, GlobalId, GlobalKind, Linkage, NoteId, NoteKind, Recipe};

use super::Variables;
use super::initializers::Initializer;
use crate::anatomy::is_defined;
use crate::library::{IrLibrary, IrLibraryError, Place};

/// A walk through a library. It keeps a list and does not recurse, so no chain is too long.
pub(crate) struct Plan<'a> {
    library: &'a IrLibrary,
    variables: Variables,
    /// Names that are defined outside the library, whose own definitions then give way.
    provided: HashSet<&'a Name>,
    parts: BTreeMap<usize, Part>,
    /// All that has been mentioned, as a definition or as a declaration.
    seen: HashSet<Place>,
    pending: Vec<Place>,
    /// The leaders of the COMDAT groups that have been followed.
    groups: HashSet<Place>,
    /// What has been searched for constructors.
    searched: HashSet<Place>,
    /// The external symbols that assembly may mention.
    in_assembly: Vec<Name>,
    pub(super) copied_variables: BTreeSet<Place>,
}

/// The external symbols of a closure that may be used where its IR does not show it.
pub(crate) struct Exposed {
    pub(crate) in_assembly: Vec<Name>,
    /// Those that are [exported](Variables::Exported).
    pub(crate) variables: Vec<Name>,
}

/// What is taken from one module.
#[derive(Default)]
struct Part {
    forms: BTreeMap<GlobalId, Form>,
    /// What the definitions refer to.
    mentioned: HashSet<GlobalId>,
    notes: BTreeSet<NoteId>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(library: &'a IrLibrary, variables: Variables, provided: &'a [Name]) -> Self {
        Self {
            library,
            variables,
            provided: provided.iter().collect(),
            parts: BTreeMap::new(),
            seen: HashSet::default(),
            pending: Vec::new(),
            groups: HashSet::default(),
            searched: HashSet::default(),
            in_assembly: Vec::new(),
            copied_variables: BTreeSet::new(),
        }
    }

    /// Takes whatever the library has for the external symbol `name`.
    pub(crate) fn need(&mut self, name: &Name) {
        match self.library.definer(name) {
            _ if self.provided.contains(name) => {}
            Some(definer) => match definer.place() {
                Some(place) => self.mention(place),
                None => _ = self.part(definer.module),
            },
            None => {
                if let Some(Set::Readers(section)) = Set::readers_of_bound(name.as_bytes()) {
                    self.library.section(&section).iter().for_each(|&place| self.mention(place));
                }
            }
        }
    }

    /// Takes what has to run before the entry point `name`, whatever that refers to.
    pub(crate) fn enter_at(&mut self, name: &Name) -> Result<()> {
        if self.variables != Variables::Shared && name.as_bytes() == b"main" {
            self.library.initializers()?.all.iter().for_each(|&it| self.take_note(it));
        }
        Ok(())
    }

    /// Takes the definition that `place` stands for in its module.
    pub(crate) fn mention(&mut self, place: Place) {
        if self.seen.insert(place) {
            self.pending.push(place);
        }
    }

    /// Takes what a copy of the definition at `place` may use without the IR saying so.
    pub(crate) fn mention_assembly(&mut self, place: Place) -> Result<()> {
        let contents = self.library.contents(place)?;
        if contents.has_assembly {
            self.part(place.module);
            self.mention_words(place.module, &contents.assembly);
        }
        Ok(())
    }

    fn mention_words(&mut self, module: usize, assembly: &[u8]) {
        for id in self.library.members()[module].named_in(assembly) {
            let place = Place { module, id };
            if !self.library.is_private(place) {
                self.in_assembly.push(self.library.entry(place).symbol.clone());
            }
            self.mention(place);
        }
    }

    /// A module's assembly comes with anything else of it.
    fn part(&mut self, module: usize) -> &mut Part {
        if !self.parts.contains_key(&module) {
            self.mention_words(module, &self.library.members()[module].source.outline.assembly);
        }
        self.parts.entry(module).or_default()
    }

    fn take_note(&mut self, (module, id): Initializer) {
        let note = &self.library.members()[module].notes[id.index()];
        if self.part(module).notes.insert(id) {
            note.references
                .iter()
                .chain(&note.subjects)
                .for_each(|&id| self.mention(Place { module, id }));
        }
    }

    /// Whether a mention of `place` stands for the very definition that is there.
    fn prevails(&self, place: Place) -> bool {
        self.library.resolve(place) == Some(place)
            && (self.library.is_private(place)
                || !self.provided.contains(&self.library.entry(place).symbol))
    }

    fn is_undefined(&self, name: &Name) -> bool {
        self.library.definer(name).is_none() && !self.provided.contains(name)
    }

    fn visit(&mut self, place: Place) -> Result<()> {
        let (member, entry) = (&self.library.members()[place.module], self.library.entry(place));
        if entry.linkage == Linkage::Template && self.is_undefined(&entry.symbol) {
            return self.take(place, Form::Template);
        }
        if !self.prevails(place) {
            self.need(&entry.symbol);
            return Ok(());
        }
        if member.is_state(place.id)? {
            match self.variables {
                Variables::Shared if self.library.is_private(place) => {
                    let cause = IrLibraryError::LocalVariable { name: entry.symbol.clone() };
                    return Err(Error::failed(member.source.name(), cause));
                }
                Variables::Shared => return Ok(()),
                Variables::Copied | Variables::Exported => {
                    self.copied_variables.insert(place);
                    let found = self.library.initializers()?.reaching(place, &mut self.searched);
                    found.into_iter().for_each(|it| self.take_note(it));
                }
            }
        }
        if let Some((leader, members)) = member.group(place.id)
            && self.groups.insert(Place { id: leader, ..place })
        {
            members.iter().for_each(|&id| self.mention(Place { id, ..place }));
        }
        for note in member.notes_on(Some(place.id)).filter(|note| note.kind != NoteKind::Metadata) {
            self.take_note((place.module, note.id));
        }
        self.take(place, Form::Definition)
    }

    fn take(&mut self, place: Place, form: Form) -> Result<()> {
        let mut taken = vec![(place, form)];
        while let Some((place, form)) = taken.pop() {
            if self.part(place.module).forms.insert(place.id, form).is_some() {
                continue;
            }
            let contents = self.library.contents(place)?;
            let kind = self.library.entry(place).kind;
            let needs_definition = matches!(kind, GlobalKind::Alias { .. } | GlobalKind::Indirect);
            for &id in contents.references.iter().chain(&contents.ties) {
                let other = Place { id, ..place };
                if needs_definition
                    && is_defined(self.library.entry(other))
                    && !self.prevails(other)
                {
                    taken.push((other, Form::Displaced));
                } else {
                    self.mention(other);
                }
            }
            self.part(place.module).mentioned.extend(&contents.references);
            self.mention_assembly(place)?;
        }
        Ok(())
    }

    /// The notes of a part, with the metadata that is about nothing but what the closure has.
    fn notes(&self, module: usize, part: &Part) -> Vec<NoteId> {
        let is_kept = |id: &GlobalId| match part.forms.get(id) {
            Some(form) => *form != Form::Displaced,
            None => {
                let place = Place { module, id: *id };
                part.mentioned.contains(id)
                    && (self.prevails(place)
                        || self.is_undefined(&self.library.entry(place).symbol))
            }
        };
        let subjects = part.forms.keys().chain(&part.mentioned).copied().map(Some).chain([None]);
        let notes = subjects.flat_map(|it| self.library.members()[module].notes_on(it));
        let notes =
            notes.filter(|it| it.kind == NoteKind::Metadata && it.subjects.iter().all(is_kept));
        let notes: BTreeSet<_> =
            notes.map(|note| note.id).chain(part.notes.iter().copied()).collect();
        notes.into_iter().collect()
    }

    /// Follows all that has been mentioned.
    pub(super) fn walk(&mut self) -> Result<()> {
        while let Some(place) = self.pending.pop() {
            self.visit(place)?;
        }
        Ok(())
    }

    /// Completes the walk, and joins what it found to `draft`. A local symbol for which `promote`
    /// has a suffix is exported with it.
    pub(crate) fn carry_out(
        mut self,
        draft: &mut Draft,
        promote: &dyn Fn(Place) -> Option<String>,
    ) -> Result<Exposed> {
        self.walk()?;
        let joiner = draft.joiner()?;
        for (&module, part) in &self.parts {
            let suffix = |id| promote(Place { module, id });
            let form = |id| match part.forms.get(&id) {
                Some(Form::Definition) if suffix(id).is_some() => Form::Exported,
                form => form.cloned().unwrap_or(Form::Declaration),
            };
            let (roots, notes) =
                (Vec::from_iter(part.forms.keys().copied()), self.notes(module, part));
            let suffix = |id| suffix(id).unwrap_or_default();
            let mut recipe = Recipe::new(&roots, &form);
            (recipe.suffix, recipe.notes) = (&suffix, &notes);
            (recipe.stands_alone, recipe.is_repeatable) = (true, true);
            let lease = self.library.members()[module].source.lease();
            joiner.add(lease.copy(&recipe)?)?;
        }
        let exported = self.copied_variables.iter().filter(|&&place| {
            self.variables == Variables::Exported && !self.library.is_private(place)
        });
        let variables = exported.map(|&place| Name::new(&self.library.entry(place).name)).collect();
        Ok(Exposed { in_assembly: self.in_assembly, variables })
    }
}
