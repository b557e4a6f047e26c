//! Finding the symbols that an object needs from elsewhere.

use orc_core::{Lookup, Name, Responsibility, SymbolState};
use smallvec::SmallVec;

use super::Link;
use super::synthetic::synthesize;
use crate::input::{Binding, Input, Usage};

pub(super) type Imports = SmallVec<[(u32, Name); 4]>;

/// The names that would pull a member out of an archive.
pub(crate) fn required_names(mut input: Input) -> Vec<Name> {
    synthesize(&mut input);
    let imports = input.symbols.iter().filter(|s| s.binding == Binding::Import && !s.is_weak());
    imports.map(|symbol| input.name(&symbol.name)).collect()
}

/// A lookup of all the names that the object may need.
pub(crate) fn references(mut input: Input) -> Lookup {
    synthesize(&mut input);
    let imports = input.symbols.iter().filter(|symbol| symbol.binding == Binding::Import);
    imports.fold(Lookup::new(), |lookup, symbol| {
        let name = input.name(&symbol.name);
        if symbol.is_weak() { lookup.weak(name) } else { lookup.required(name) }
    })
}

impl Link {
    /// Lists the imports that a loaded section refers to.
    pub(super) fn list_imports(&mut self) {
        let symbols = (0..).zip(&self.input.symbols);
        let used = symbols.filter(|(_, s)| s.binding == Binding::Import && s.usage != Usage::None);
        self.imports = used.map(|(index, symbol)| (index, self.input.name(&symbol.name))).collect();
    }

    /// Binds the imports that have a value by the time they have got to `state`.
    pub(super) fn look_up_imports<Stage: Send + 'static>(
        mut self: Box<Self>,
        responsibility: Responsibility<Stage>,
        state: SymbolState,
        then: fn(Box<Self>, Responsibility<Stage>),
    ) {
        // A hook may have bound some.
        self.imports
            .retain(|(index, _)| self.input.symbols[*index as usize].binding == Binding::Import);
        if self.imports.is_empty() {
            return then(self, responsibility);
        }
        let lookup = self.imports.iter().fold(
            Lookup::with_capacity(self.imports.len()),
            |lookup, (index, name)| {
                let is_weak = self.input.symbols[*index as usize].is_weak();
                if is_weak { lookup.weak(name) } else { lookup.required(name) }
            },
        );
        responsibility.lookup(lookup.until(state), move |responsibility, found| {
            let mut found = found.into_iter();
            self.imports.retain(|(index, _)| {
                let binding = &mut self.input.symbols[*index as usize].binding;
                match found.next().flatten().map(|symbol| symbol.value()) {
                    Some(Some(value)) => *binding = Binding::Bound(value),
                    Some(None) => {}
                    None => *binding = Binding::Absent,
                }
                *binding == Binding::Import
            });
            drop(found);
            then(self, responsibility);
        });
    }
}
