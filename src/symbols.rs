//! The host's symbols, and other ways to look a symbol up.

use std::sync::Arc;

use orc_core::{Absolute, Address, Dylib, Lookup, Name, Result, Scope, Symbol, Tracker};
use orc_link::InProcess;

use crate::{Builder, Jit};

impl Builder {
    /// Whether added code may use the symbols of the process. By default, it may.
    pub fn process_symbols(mut self, is_on: bool) -> Self {
        self.process_filter = None;
        if is_on { self } else { self.filter_process_symbols(|_| false) }
    }

    /// Lets added code use only those symbols of the process that `allows` accepts.
    ///
    /// That includes the routines which a code generator calls of its own accord, such as `memcpy`.
    /// It keeps code from using a name by mistake, and is no sandbox.
    pub fn filter_process_symbols(
        mut self,
        allows: impl Fn(&Name) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.process_filter = Some(Arc::new(allows));
        self
    }

    /// Whether modules [share](orc_link::ObjectLinker::with_shared_strings) their constant strings.
    /// By default they do, except under a [debugger](Self::debugger) and in a
    /// [dry run](Self::dry_run), which look for a string in its own object.
    #[cfg(feature = "llvm")]
    pub fn share_strings(mut self, is_on: bool) -> Self {
        self.tools.share_strings = Some(is_on);
        self
    }
}

impl Jit {
    /// The dylib of the host's functions and data, which is searched after the [main one](Self::dylib).
    pub fn globals(&self) -> &Dylib {
        &self.globals
    }

    /// Lets added code use many functions and variables, all or none, until the tracker
    /// [removes](Tracker::remove) them or the JIT goes.
    ///
    /// # Safety
    ///
    /// Each must be in the process that runs the code, and outlive all code that refers to it.
    pub unsafe fn define_symbols(
        &self,
        symbols: impl IntoIterator<Item = (impl Into<Name>, Absolute)>,
    ) -> Result<Tracker> {
        let tracker = self.globals.tracker();
        let symbols = symbols.into_iter().map(|(name, symbol)| (name.into(), symbol));
        // SAFETY: the caller's promise.
        unsafe { tracker.define_absolutes(symbols, None)? };
        Ok(tracker)
    }

    /// [`lookup`](Self::lookup), which with [`Scope::Exported`] does not find hidden symbols.
    pub fn lookup_in(&self, scope: Scope, name: impl Into<Name>) -> Result<Symbol> {
        let order = [&self.main, &self.globals, &self.libraries].map(|it| (it.clone(), scope));
        self.find(Lookup::new().required(name).within(order))
    }

    /// The same by the name that the symbol has in the target's objects: see
    /// [`Target::mangle`](crate::Target::mangle).
    #[cfg(feature = "llvm")]
    pub fn lookup_mangled(&self, scope: Scope, symbol: impl AsRef<[u8]>) -> Result<Symbol> {
        self.lookup_in(scope, self.target().unmangle(symbol))
    }

    /// A name by which added code can refer to `address`, in JIT code or in the host. It is the same
    /// for as long as its symbol stays, and is the address's own name where one can be used.
    ///
    /// Otherwise a name such as `address.7` is defined among the [`globals`](Self::globals).
    ///
    /// # Safety
    ///
    /// What lies at an address that had no symbol must outlive this call, and all code that refers
    /// to the name.
    pub unsafe fn name_of(&self, address: Address) -> Result<Name> {
        let is_here = self.executor.remote_triple().is_none();
        // SAFETY: the caller's promise.
        let hint = || is_here.then(|| unsafe { InProcess::symbol_at(address) }).flatten();
        // SAFETY: the caller's promise.
        unsafe { self.address_names.name_of(address, hint) }
    }
}
