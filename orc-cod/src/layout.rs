//! How the symbols of a module that is compiled all at once are dealt among its pieces.

use foldhash::HashSet;
use orc_core::{Cost, Declaration, Lookup, Name, Responsibility, Result, Scope, Unit};
use serde::{Deserialize, Serialize};

use crate::names::Tag;

/// With the pieces' objects, this is all that it takes to define the module again. It is stored in
/// caches: a change to it is one to their format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) tag: Tag,
    /// What the pieces define for each other, beyond the module's own symbols.
    pub(crate) promoted: Vec<Declaration>,
    /// The symbols of each piece but the principal, which comes before these and has the rest.
    pub(crate) symbols: Vec<Vec<Name>>,
}

impl Layout {
    /// Makes a unit of each piece, and starts them all. `all` must have claimed what is promoted,
    /// and the tag. Returns the pieces that nothing can reach, which are left out.
    pub(crate) fn hand_out(
        &self,
        mut all: Responsibility,
        cost: Cost,
        produce: impl FnOnce(usize, Responsibility) + Clone + Send + 'static,
    ) -> Result<Vec<usize>> {
        let home = [(all.dylib().clone(), Scope::All)];
        let knot = all.delegate([self.tag.knot()])?.resolve(|_| None)?;
        let promised: HashSet<Name> = all.symbols().iter().map(|it| it.name.clone()).collect();
        let mut parts = Vec::new();
        for names in &self.symbols {
            parts.push(all.delegate(names.iter().filter(|name| promised.contains(name)))?);
        }

        let (mut one_of_each, mut left_out) = (Lookup::new().within(home.clone()), Vec::new());
        for (index, part) in [all].into_iter().chain(parts).enumerate() {
            let Some(symbol) = part.symbols().first() else {
                left_out.push(index);
                continue;
            };
            one_of_each = one_of_each.required(&symbol.name);
            let (produce, knot) = (produce.clone(), Lookup::new().required(self.tag.knot()));
            let knot = knot.within(home.clone());
            part.replace(Part { knot, cost, produce: move |part| produce(index, part) })?;
        }
        knot.emit_with(one_of_each);
        Ok(left_out)
    }
}

/// The unit of one piece.
struct Part<Produce> {
    knot: Lookup,
    cost: Cost,
    produce: Produce,
}

impl<Produce: FnOnce(Responsibility) + Send + 'static> Unit for Part<Produce> {
    fn materialize(self: Box<Self>, part: Responsibility) {
        let Self { knot, produce, .. } = *self;
        part.lookup(knot, move |part, _| produce(part));
    }

    fn cost(&self) -> Cost {
        self.cost
    }
}
