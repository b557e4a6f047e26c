//! What the references of a specialisation were bound to, so that stale code is not used again.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use orc_core::fork::Lock;
use orc_core::{
    Cost, Dylib, Generation, Generator, Lookup, Name, Scope, Symbol, SymbolState, Value,
};

/// The value of each name that the linker has asked for, and none for a weak one that was absent.
#[derive(Default)]
pub(super) struct Bindings(Lock<HashMap<Name, Option<Value>>>);

impl Bindings {
    /// Whether code that was linked now, as that of `home` is, would be bound in the same way.
    ///
    /// The code keeps its dependencies alive, so no new definition can have an old one's address.
    pub(super) fn hold_in(&self, home: &Dylib) -> bool {
        let known = self.0.lock().clone();
        let lookup = known.keys().fold(Lookup::new(), Lookup::weak);
        home.lookup_all(lookup.until(SymbolState::Declared)).is_ok_and(|found| {
            // A definition that has no value yet is a new one.
            let now = found.iter().map(|symbol| symbol.as_ref().map(Symbol::value));
            now.eq(known.values().map(|value| value.map(Some)))
        })
    }
}

/// Defines nothing. As the generator of a specialisation's dylib it hears of every name that the
/// object needs, which the IR would not tell: the code generator adds calls of its own.
///
/// It looks each up before the linker does, so a change in between can only prevent reuse.
pub(super) struct Recorder {
    pub(super) bindings: Arc<Bindings>,
    /// What is searched after the specialisation's own dylib.
    pub(super) order: Vec<(Dylib, Scope)>,
}

impl Generator for Recorder {
    fn generate(&self, generation: Generation) {
        let required: HashSet<_> = generation.required().collect();
        let lookup = generation.names().iter().fold(Lookup::new(), |lookup, name| {
            if required.contains(name) { lookup.required(name) } else { lookup.weak(name) }
        });
        let lookup = lookup.within(self.order.clone()).until(SymbolState::Resolved);
        let bindings = Arc::clone(&self.bindings);
        generation.lookup(lookup, move |generation, found| {
            let mut known = bindings.0.lock();
            for (name, symbol) in generation.names().iter().zip(&found) {
                known.entry(name.clone()).or_insert(symbol.as_ref().and_then(Symbol::value));
            }
        });
    }

    fn cost(&self) -> Cost {
        Cost::Light
    }
}
