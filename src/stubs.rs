//! Code that is reached through stubs: lazy objects and units, and redirectable functions.

use orc_core::{Interface, LazyUnit, Lookup, Name, Object, Redirectable, Result, Tracker, Unit};

use crate::Jit;
use crate::stack::Source;

impl Jit {
    /// Adds an object that is linked when one of its functions is first called, or one of its
    /// variables is needed. An object with constructors is linked as usual.
    ///
    /// A failure on a first call goes to [`Builder::on_failure`](crate::Builder::on_failure).
    ///
    /// # Safety
    ///
    /// See [`Jit`](Self#safety-of-adding-code).
    pub unsafe fn add_lazy_object(&self, object: Object) -> Result<Tracker> {
        let (interface, unit, imports) = self.stack.unit_with_imports(Source::Object(object))?;
        // SAFETY: the caller's promise.
        unsafe { self.add_lazy_unit(interface, unit, imports) }
    }

    /// The same for a unit of your own, which will look up `imports`: see [`LazyUnit`].
    ///
    /// # Safety
    ///
    /// See [`Jit`](Self#safety-of-adding-code).
    pub unsafe fn add_lazy_unit(
        &self,
        interface: Interface,
        unit: impl Unit,
        imports: Lookup,
    ) -> Result<Tracker> {
        let unit = LazyUnit::new(self.executor.clone(), unit, imports);
        let tracker = self.main.tracker();
        // SAFETY: the caller's promise.
        unsafe { tracker.define(interface, unit.on_failure(self.stack.on_failure.clone()))? };
        Ok(tracker)
    }

    /// Defines a function that can be [pointed](Redirectable::redirect) at new code at any time.
    ///
    /// Until it first is, calls go to [`Builder::on_failure`](crate::Builder::on_failure).
    pub fn add_redirectable(&self, name: impl Into<Name>) -> Result<(Redirectable, Tracker)> {
        let on_failure = self.stack.on_failure.clone();
        let function = Redirectable::new(self.executor.clone(), name, on_failure)?;
        let tracker = self.main.tracker();
        function.define(&tracker)?;
        Ok((function, tracker))
    }
}
