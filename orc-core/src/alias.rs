//! Symbols that stand for other symbols.

use crate::generator::Filter;
use crate::{
    Cost, Declaration, Dylib, Error, Flags, Generation, Generator, Interface, Lookup, Name,
    Responsibility, Scope, Symbol, SymbolState, Unit,
};

/// A unit that gives a symbol a second name, or re-exports it from another dylib.
///
/// The target is materialized only when the alias is needed. A cycle of aliases fails with
/// [`Error::Cycle`].
///
/// ```
/// # use orc_core::*;
/// # let session = Session::new();
/// # let main = session.create_dylib("main");
/// let alias = Alias::new("latest", "v2", Flags::EXPORTED);
/// // SAFETY: no code is run.
/// unsafe {
///     main.define_absolute("v2", Absolute::data(Address::new(0x2000)))?;
///     main.define(alias.interface(), alias)?;
/// }
/// assert_eq!(main.lookup("latest")?.address(), Some(Address::new(0x2000)));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Alias {
    declaration: Declaration,
    target: Name,
    source: Option<Vec<(Dylib, Scope)>>,
}

impl Alias {
    /// `name` stands for whatever its dylib's search order finds for `target`.
    pub fn new(name: impl Into<Name>, target: impl Into<Name>, flags: Flags) -> Self {
        Self { declaration: Declaration::new(name, flags), target: target.into(), source: None }
    }

    /// Takes the target from `dylib` alone.
    #[must_use]
    pub fn from_dylib(self, dylib: &Dylib, scope: Scope) -> Self {
        self.within(vec![(dylib.clone(), scope)])
    }

    pub(crate) fn within(self, order: Vec<(Dylib, Scope)>) -> Self {
        Self { source: Some(order), ..self }
    }

    /// What to define it with.
    pub fn interface(&self) -> Interface {
        let mut interface = Interface::new(format!("the alias of `{}`", self.target));
        interface.declare(self.declaration.clone());
        interface
    }
}

impl Unit for Alias {
    fn materialize(self: Box<Self>, responsibility: Responsibility) {
        let mut lookup = Lookup::new().required(self.target);
        if let Some(source) = self.source {
            lookup = lookup.within(source);
        }
        responsibility.lookup(lookup, |responsibility, found| {
            let value = found.iter().flatten().find_map(Symbol::value);
            // An error means that the alias has failed, and its lookups have been told.
            let _ = responsibility.resolve(|_| value).and_then(Responsibility::emit);
        });
    }

    fn cost(&self) -> Cost {
        Cost::Light
    }
}

/// Re-exports, as they are asked for, the symbols of another dylib.
pub struct ReexportGenerator {
    source: (Dylib, Scope),
    filter: Filter,
}

impl ReexportGenerator {
    /// A generator of all that `source` has in `scope`, or can generate.
    pub fn new(source: &Dylib, scope: Scope) -> Self {
        Self { source: (source.clone(), scope), filter: Box::new(|_| true) }
    }

    /// Re-exports only the names that `allows` accepts.
    #[must_use]
    pub fn with_filter(self, allows: impl Fn(&Name) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Box::new(allows), ..self }
    }
}

impl Generator for ReexportGenerator {
    fn generate(&self, generation: Generation) {
        let names: Vec<_> =
            generation.names().iter().filter(|n| (self.filter)(n)).cloned().collect();
        let source = self.source.clone();
        let lookup = names.iter().fold(Lookup::new(), Lookup::weak);
        let lookup = lookup.within([source.clone()]).until(SymbolState::Declared);
        generation.lookup(lookup, move |generation, found| {
            for (target, symbol) in names.into_iter().zip(found) {
                let Some(Symbol { flags, signature, .. }) = symbol else { continue };
                let declaration = Declaration { signature, ..Declaration::new(&target, flags) };
                let alias = Alias { declaration, target, source: Some(vec![source.clone()]) };
                match generation.define(alias.interface(), alias) {
                    // Somebody has defined the name meanwhile, which is as good.
                    Ok(()) | Err(Error::Duplicate { .. }) => {}
                    Err(error) => return generation.fail(error),
                }
            }
        });
    }

    fn cost(&self) -> Cost {
        Cost::Light
    }
}

impl std::fmt::Debug for ReexportGenerator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ReexportGenerator").finish_non_exhaustive()
    }
}
