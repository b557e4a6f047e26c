//! Units that are materialized when one of their functions is first called.

use std::mem::take;
use std::sync::Arc;

use crate::stubs::entry_point;
use crate::{
    Address, Annex, Bindings, Cost, Declaration, Dylib, Error, Executor, FailureHandler, FirstCall,
    Flags, Interface, Lookup, Name, Resource, Responsibility, Result, Stubs, Unit,
};

/// A unit that stands in for another, whose functions it re-exports through stubs. The other is
/// materialized when a stub is first called, or one of its variables is needed.
///
/// Define it with the other unit's interface. If that joins a [`Set`](crate::Set), the unit matters
/// without being called, and so gets no stubs.
///
/// Around an [`Alias`](crate::Alias), it is a lazy re-export of a function that is defined
/// elsewhere, and is not looked for until the first call.
pub struct LazyUnit {
    executor: Arc<dyn Executor>,
    unit: Box<dyn Unit>,
    imports: Lookup,
    discarded: Vec<Name>,
    on_failure: FailureHandler,
}

impl LazyUnit {
    /// Puts off `unit`, whose code will run in `executor`.
    ///
    /// `imports` is what the unit will look up. They are bound when the stubs are made, so that a
    /// first call finds them whatever has been removed since: see [`Annex`].
    pub fn new(executor: Arc<dyn Executor>, unit: impl Unit, imports: Lookup) -> Self {
        let (discarded, on_failure) = Default::default();
        Self { executor, unit: Box::new(unit), imports, discarded, on_failure }
    }

    /// Says what becomes of a first call if the unit fails.
    #[must_use]
    pub fn on_failure(self, on_failure: FailureHandler) -> Self {
        Self { on_failure, ..self }
    }

    /// Moves the unit to an annex, and leaves `owner` with the functions, in the stubs' order.
    fn put_off(
        self,
        owner: &mut Responsibility,
        imports: &Lookup,
    ) -> Result<(Annex, Box<dyn Stubs>)> {
        let Self { executor, unit, discarded, on_failure, .. } = self;
        let annex = Annex::new(owner, executor.process())?;
        let mut interface = Interface::new(owner.origin());
        for mut symbol in owner.symbols().iter().cloned() {
            symbol.flags.set(Flags::STUBBED, is_function(&symbol));
            interface.declare(symbol);
        }
        annex.dylib().define_tracked(None, interface, unit)?;
        annex.concede(&discarded)?;

        let names = |callable| {
            let symbols = owner.symbols().iter().filter(|symbol| is_function(symbol) == callable);
            symbols.map(|symbol| symbol.name.clone()).collect::<Vec<_>>()
        };
        let (functions, variables) = (names(true), names(false));
        annex.reexport(owner, variables)?;

        let count = functions.len();
        let bodies = Bodies {
            executor: Arc::clone(&executor),
            dylib: annex.dylib().clone(),
            functions,
            imports: imports.names().cloned().collect(),
            bindings: annex.bindings(),
        };
        let stubs = executor.create_stubs(count, Arc::new(bodies), on_failure);
        Ok((annex, stubs.map_err(|cause| Error::failed(owner.origin(), cause))?))
    }
}

/// What is behind the stubs.
struct Bodies {
    executor: Arc<dyn Executor>,
    dylib: Dylib,
    functions: Vec<Name>,
    imports: Vec<Name>,
    bindings: Bindings,
}

impl FirstCall for Bodies {
    fn target(&self, index: usize) -> Result<Address> {
        let name = &self.functions[index];
        // SAFETY: the symbol is ready, and whoever defined the unit has vouched for its code.
        unsafe { entry_point(name, &self.dylib.lookup(name)?, &*self.executor) }
    }

    /// Any function of the unit may call all that the unit can name. The first answers for the rest.
    fn callees(&self, index: usize) -> Vec<Address> {
        let named = self.functions.iter().chain(&self.imports);
        let named = named.take(if index == 0 { usize::MAX } else { 1 });
        self.bindings.addresses(named).into_iter().flatten().collect()
    }
}

fn is_function(symbol: &Declaration) -> bool {
    symbol.flags.contains(Flags::CALLABLE)
}

impl Resource for Box<dyn Stubs> {}

impl Unit for LazyUnit {
    // Errors that are dropped mean that the symbols have failed, and their lookups have been told.
    fn materialize(mut self: Box<Self>, mut owner: Responsibility) {
        let is_member = |symbol: &Declaration| symbol.flags.contains(Flags::SIDE_EFFECTS_ONLY);
        if owner.symbols().iter().any(is_member) || !owner.symbols().iter().any(is_function) {
            return drop(owner.replace(self.unit));
        }
        let imports = self.discarded.iter().fold(take(&mut self.imports), Lookup::weak);
        let (annex, stubs) = match self.put_off(&mut owner, &imports) {
            Ok(parts) => parts,
            Err(error) => return owner.fail(error),
        };
        let mut addresses = (0..).map(|index| stubs.address(index).into());
        let Ok(mut owner) = owner.resolve(|_| addresses.next()) else { return };
        owner.keep(stubs);
        annex.bind(owner, imports, |owner| drop(owner.emit()));
    }

    fn discard(&mut self, name: &Name) {
        self.discarded.push(name.clone());
        self.unit.discard(name);
    }

    fn cost(&self) -> Cost {
        Cost::Light
    }
}

impl std::fmt::Debug for LazyUnit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LazyUnit").field("imports", &self.imports).finish_non_exhaustive()
    }
}
