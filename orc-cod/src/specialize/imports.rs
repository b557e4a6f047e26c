//! Copying single functions of the library into a specialisation.
//!
//! A copy only declares what it refers to. So what a replaced call would have reached is never
//! parsed, and the rest comes in one closure at the end. Until then a local symbol of the library
//! is *promoted*: declared under a name that nothing else can have.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use orc_core::{Error, Name, Result};
use orc_layers::extract::{
    Draft, EditError, Form, GlobalId, GlobalKind, Linkage, NoteId, NoteKind, Recipe,
};

use crate::closure::{Exposed, Plan};
use crate::library::{IrLibrary, Place, missing};
use crate::names::with_suffix;

/// Follows the name of a clone until it gets its own.
pub(super) const CLONE: &str = ".orc.clone";

pub(super) struct Imports {
    pub(super) library: IrLibrary,
    promoted: HashMap<Name, Place>,
    /// The functions whose instructions may be in the draft.
    copied: Vec<Place>,
}

impl Imports {
    pub(super) fn new(library: IrLibrary) -> Self {
        Self { library, promoted: HashMap::default(), copied: Vec::new() }
    }

    /// What follows the name of a global when the draft refers to it.
    fn suffix(&self, place: Place) -> String {
        match self.library.entry(place).linkage {
            Linkage::Local => format!(".orc.local.{}.{}", place.module, place.id.index()),
            _ => String::new(),
        }
    }

    fn name_in_draft(&self, place: Place) -> Name {
        with_suffix(&Name::new(&self.library.entry(place).name), &self.suffix(place))
    }

    /// The name that a global of the draft has in its own module.
    pub(super) fn original_name<'a>(&'a self, name: &'a Name) -> &'a Name {
        self.promoted.get(name).map_or(name, |&place| &self.library.entry(place).symbol)
    }

    /// Each promoted name, with the original.
    pub(super) fn demotions(&self) -> Vec<(Name, Name)> {
        let pairs = self.promoted.iter().map(|(name, &place)| {
            (place, (name.clone(), Name::new(&self.library.entry(place).name)))
        });
        pairs.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// Adds a copy of the library's `function`, and tells its name, which ends in [`CLONE`].
    pub(super) fn clone_into(&mut self, draft: &mut Draft, function: &Name) -> Result<Name> {
        let library = self.library.clone();
        let place = library.find(function).ok_or_else(|| missing(function))?;
        let refuse = |cause: EditError| Error::failed(draft.name(), cause);
        let place = match library.entry(place).kind {
            GlobalKind::Function => place,
            GlobalKind::Alias { of: Some(id) } => Place { id, ..place },
            _ => return Err(refuse(EditError::NoFunction { name: function.clone() })),
        };
        // The tables of a computed `goto` are cloned too, or the clone would jump into the original.
        let mut roots = vec![place.id];
        for &id in library.contents(place)?.ties.iter().filter(|&&id| id != place.id) {
            let table = Place { id, ..place };
            let entry = library.entry(table);
            let is_own_table = entry.linkage == Linkage::Local
                && entry.kind != GlobalKind::Function
                && library.contents(table)?.ties == [place.id];
            if !is_own_table {
                return Err(refuse(EditError::Labels { name: function.clone() }));
            }
            roots.push(id);
        }
        let member = &library.members()[place.module];
        let notes = member.notes_on(None).chain(member.notes_on(Some(place.id)));
        let notes = notes.filter(|it| it.kind == NoteKind::Metadata && it.subjects.len() < 2);
        let notes: Vec<_> = notes.map(|note| note.id).collect();
        let body = Form::Body { suffix: CLONE.into(), is_called_directly: false };
        let form = |id| if id == place.id { body.clone() } else { Form::Definition };
        self.copy(draft, place.module, &roots, &form, &notes)?;
        Ok(with_suffix(&Name::new(&library.entry(place).name), CLONE))
    }

    /// Adds the bodies of those of `callees` that are the library's, as templates to be inlined.
    pub(super) fn show(&mut self, draft: &mut Draft, callees: &[Name]) -> Result<()> {
        let mut by_module = BTreeMap::<_, Vec<_>>::new();
        for name in callees {
            let place = self.promoted.get(name).copied().or_else(|| self.library.find(name));
            if let Some(place) =
                place.filter(|&it| self.library.entry(it).kind == GlobalKind::Function)
                && !draft.has_function(name)?
                && self.library.contents(place)?.ties.is_empty()
            {
                by_module.entry(place.module).or_default().push(place.id);
            }
        }
        let form = |_| Form::Template;
        by_module
            .iter()
            .try_for_each(|(&module, roots)| self.copy(draft, module, roots, &form, &[]))
    }

    /// `form` is that of the roots. All else is declared.
    fn copy(
        &mut self,
        draft: &mut Draft,
        module: usize,
        roots: &[GlobalId],
        form: &dyn Fn(GlobalId) -> Form,
        notes: &[NoteId],
    ) -> Result<()> {
        let library = self.library.clone();
        let lease = library.members()[module].source.lease();
        for &id in roots {
            self.copied.push(Place { module, id });
            for &id in &lease.contents(id)?.references {
                let place = Place { module, id };
                if library.entry(place).linkage == Linkage::Local {
                    self.promoted.insert(self.name_in_draft(place), place);
                }
            }
        }
        let is_root: HashSet<_> = roots.iter().collect();
        let form = |id| match lease.source.outline[id].linkage {
            _ if is_root.contains(&id) => form(id),
            // It has no symbol to be declared by.
            Linkage::Reserved => Form::Definition,
            _ => Form::Declaration,
        };
        let suffix = |id| self.suffix(Place { module, id });
        let mut recipe = Recipe::new(roots, &form);
        (recipe.suffix, recipe.notes, recipe.is_repeatable) = (&suffix, notes, true);
        draft.joiner()?.add(lease.copy(&recipe)?)
    }

    /// Adds all that the draft needs to `plan`, and carries that out.
    pub(super) fn complete(&self, draft: &mut Draft, mut plan: Plan<'_>) -> Result<Exposed> {
        let mut exported = HashSet::default();
        for name in draft.needs()? {
            match self.promoted.get(&name) {
                Some(&place) => {
                    exported.insert(place);
                    plan.mention(place);
                }
                None => plan.need(&name),
            }
        }
        self.copied.iter().try_for_each(|&place| plan.mention_assembly(place))?;
        plan.carry_out(draft, &|place| exported.contains(&place).then(|| self.suffix(place)))
    }
}
