//! Finding the symbols that an object needs from elsewhere.

use orc_core::{Lookup, Resolved, Responsibility, SymbolState};
use smallvec::SmallVec;

use super::Link;
use super::synthetic::Supplied;
use crate::input::{Binding, Input, Symbol, Usage};

/// All that a link of `input` may look up.
pub(crate) fn imports_of(input: &Input) -> Lookup {
    let imports = input.symbols.iter().filter(|symbol| symbol.binding == Binding::Import);
    imports.fold(Lookup::new(), |lookup, symbol| match Supplied::named(input.text(&symbol.name)) {
        None => add_reference(lookup, input, symbol),
        Some(Supplied::Wrapper { function, .. }) => lookup.required(function),
        Some(Supplied::Handle) => lookup,
    })
}

fn add_reference(lookup: Lookup, input: &Input, symbol: &Symbol) -> Lookup {
    let name = input.name(&symbol.name);
    if symbol.is_weak() { lookup.weak(name) } else { lookup.required(name) }
}

impl Link {
    /// Binds those imports that the object should be placed near and that have a value already.
    pub(super) fn probe_imports(
        self: Box<Self>,
        responsibility: Responsibility,
        then: fn(Box<Self>, Responsibility),
    ) {
        self.look_up(responsibility, Usage::BetterNear, SymbolState::Materializing, then);
    }

    /// Binds all the rest.
    pub(super) fn await_imports(
        self: Box<Self>,
        responsibility: Responsibility<Resolved>,
        then: fn(Box<Self>, Responsibility<Resolved>),
    ) {
        self.look_up(responsibility, Usage::Anywhere, SymbolState::Resolved, then);
    }

    /// Binds the imports of at least this `usage` that have a value once they have got to `state`.
    fn look_up<Stage: Send + 'static>(
        mut self: Box<Self>,
        responsibility: Responsibility<Stage>,
        usage: Usage,
        state: SymbolState,
        then: fn(Box<Self>, Responsibility<Stage>),
    ) {
        let is_wanted = move |s: &Symbol| s.binding == Binding::Import && s.usage >= usage;
        let wanted = (0..).zip(&self.input.symbols).filter(|(_, symbol)| is_wanted(symbol));
        let wanted: SmallVec<[u32; 8]> = wanted.map(|(index, _)| index).collect();
        if wanted.is_empty() {
            return then(self, responsibility);
        }
        let symbols = wanted.iter().map(|&index| &self.input.symbols[index as usize]);
        let lookup = symbols.fold(Lookup::with_capacity(wanted.len()), |lookup, symbol| {
            add_reference(lookup, &self.input, symbol)
        });
        responsibility.lookup(lookup.until(state), move |responsibility, found| {
            for (index, found) in wanted.into_iter().zip(found) {
                self.input.symbols[index as usize].binding = match found {
                    Some(symbol) => symbol.value().map_or(Binding::Import, Binding::Bound),
                    None => Binding::Absent,
                };
            }
            then(self, responsibility);
        });
    }
}
