//! Functions that can be pointed at new code while they are in use.

use std::sync::{Arc, Mutex, PoisonError};

use crate::stubs::entry_point;
use crate::{
    Absolute, Address, Code, Error, Executor, FailureHandler, Name, Resource, Result, Stubs,
    Symbol, Tracker, WeakCode, fork,
};

/// A function with one address, whose code can be replaced while other threads call it.
///
/// Its stub lives for as long as this, a [`Symbol`] of it, or code that refers to it. So does every
/// target that it has had, since a thread may still be running there, unless that is
/// [released](Self::release_old_targets). Targets that call the function itself are freed too.
pub struct Redirectable {
    name: Name,
    executor: Arc<dyn Executor>,
    /// Dropped before `code`, so that the stub goes with that.
    stub: Arc<dyn Stubs>,
    code: Code,
    /// Locked for the whole of a redirection, which may wait for another process.
    current: Mutex<WeakCode>,
}

impl Resource for Arc<dyn Stubs> {}

#[derive(Debug, thiserror::Error)]
#[error("called before it was given a target")]
struct NoTarget;

impl Redirectable {
    /// A function with no target yet. Until it has one, calls go to `on_failure`.
    pub fn new(
        executor: Arc<dyn Executor>,
        name: impl Into<Name>,
        on_failure: FailureHandler,
    ) -> Result<Self> {
        let name = name.into();
        let error = Error::failed(&name, NoTarget);
        let stub = executor.create_stubs(1, Arc::new(move |_| Err(error.clone())), on_failure);
        let stub: Arc<dyn Stubs> = stub.map_err(|cause| Error::failed(&name, cause))?.into();
        let code = Code::open_ended(Arc::clone(&stub));
        Ok(Self { name, executor, stub, code, current: Mutex::default() })
    }

    /// Defines the function under its name, for code to refer to and lookups to find.
    pub fn define(&self, tracker: &Tracker) -> Result<()> {
        let symbol = (self.name.clone(), Absolute::function(self.address()));
        // SAFETY: the stub lives as long as `code`, and whoever redirects it vouches for its target.
        unsafe { tracker.define_absolutes([symbol], Some(&self.code)) }
    }

    /// The address to call, which never changes.
    pub fn address(&self) -> Address {
        self.stub.address(0)
    }

    /// Where the address of the target is kept: see [`Stubs::slot`].
    pub fn slot(&self) -> Address {
        self.stub.slot(0)
    }

    /// Sends further calls to `target`. Those that have begun finish in the old code.
    ///
    /// # Safety
    ///
    /// `target` must be ready, in the same executor, and sound to call as this function is called.
    pub unsafe fn redirect(&self, target: &Symbol) -> Result<()> {
        // SAFETY: as the caller promises.
        let address = unsafe { entry_point(&self.name, target, &*self.executor) }?;
        self.with_current(|current| {
            target.code().into_iter().for_each(|code| self.code.depend_late_on(code));
            // SAFETY: as the caller promises, and the stub's code now keeps the target's alive.
            unsafe { self.stub.redirect(0, address) }
                .map_err(|cause| Error::failed(&self.name, cause))?;
            *current = target.code().map(Code::downgrade).unwrap_or_default();
            Ok(())
        })
    }

    /// Stops keeping alive every target but the present one.
    ///
    /// # Safety
    ///
    /// Every call that began before the last redirection must have returned.
    pub unsafe fn release_old_targets(&self) {
        drop(self.with_current(|current| self.code.shed_late_dependencies(|it| current.is(it))));
    }

    fn with_current<R>(&self, change: impl FnOnce(&mut WeakCode) -> R) -> R {
        fork::uninterrupted(|| {
            change(&mut self.current.lock().unwrap_or_else(PoisonError::into_inner))
        })
    }
}

impl std::fmt::Debug for Redirectable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Redirectable").field(&self.name).field(&self.address()).finish()
    }
}
