//! The JIT that one case runs in.

use std::sync::{Arc, OnceLock};

use orc_cod::Alone;
use orc_core::{
    Absolute, Address, BoxError, Code, Error, FailureHandler, Flags, InPlace, Interface, LayerUnit,
    Linker, Object, Resource, Result, Tracker,
};
use orc_layers::{Compiler, Module, Passes};

use super::{Route, Suite};
use crate::{Function, Jit, Mode};

/// A JIT, to which it is safe to add the suite's modules.
pub(super) struct Rig {
    pub(super) jit: Jit,
    pub(super) linker: Arc<dyn Linker>,
    compiler: Arc<dyn Compiler>,
    route: Route,
    failed_call: Arc<OnceLock<Error>>,
}

/// A function that a case calls.
pub(super) struct Check {
    function: Function<extern "C" fn() -> i64>,
    failed_call: Arc<OnceLock<Error>>,
}

impl Rig {
    /// # Safety
    ///
    /// As for [`Suite::run`].
    pub(super) unsafe fn new(suite: &Suite, route: Route) -> Result<Self, BoxError> {
        extern "C" fn stand_in() -> i64 {
            0
        }
        let failed_call = Arc::new(OnceLock::new());
        let record = Arc::clone(&failed_call);
        // SAFETY: every function of the suite's modules returns an integer or nothing.
        let on_failure = unsafe {
            FailureHandler::new(move |error| {
                record.get_or_init(|| error.clone());
                Some(Address::from_ptr(stand_in as *const ()))
            })
        };
        let (linker, compiler) = (Arc::clone(&suite.linker), Arc::clone(&suite.compiler));
        let back_end = Arc::clone(&compiler);
        let jit = Jit::builder()
            .linker(Arc::clone(&linker))
            .compiler(move |_, _| Arc::clone(&back_end))
            .passes(Passes::none())
            .mode(if route == Route::LazyModule { Mode::Lazy } else { Mode::Eager })
            .partitioner(Alone)
            .dispatcher(Arc::new(InPlace))
            .on_failure(on_failure)
            .build()?;
        Ok(Self { jit, linker, compiler, route, failed_call })
    }

    pub(super) fn compile(&self, ir: &str) -> Result<Object> {
        let mut module = Module::parse(ir)?;
        module.verify()?;
        self.compiler.compile(module)
    }

    /// Adds a module by the rig's route.
    pub(super) fn add(&self, ir: &str) -> Result<Tracker> {
        // SAFETY: the promise of whoever made the rig.
        unsafe {
            match self.route {
                Route::Object => self.jit.add_object(self.compile(ir)?),
                Route::LazyObject => self.jit.add_lazy_object(self.compile(ir)?),
                Route::Module | Route::LazyModule => self.jit.add_module(Module::parse(ir)?),
            }
        }
    }

    /// Promises the function `name`, and hands `object` straight to the linker to provide it.
    pub(super) fn add_promising(&self, name: &str, object: Object) -> Result<()> {
        let interface = Interface::new(object.name()).with(name, Flags::EXPORTED | Flags::CALLABLE);
        let unit = LayerUnit::new(Arc::clone(&self.linker), object);
        // SAFETY: the promise of whoever made the rig.
        unsafe { self.jit.dylib().define(interface, unit) }
    }

    /// Defines a variable at `address`, which `owner` keeps valid.
    ///
    /// # Safety
    ///
    /// It does.
    pub(super) unsafe fn add_variable(
        &self,
        name: &str,
        address: Address,
        owner: impl Resource,
    ) -> Result<Tracker> {
        let tracker = self.jit.dylib().tracker();
        let symbol = (name.into(), Absolute::data(address));
        // SAFETY: the caller's promise.
        unsafe { tracker.define_absolutes([symbol], Some(&Code::new(owner)))? };
        Ok(tracker)
    }

    pub(super) fn function(&self, name: &str) -> Result<Check> {
        // SAFETY: cases ask only for functions of this type.
        let function = unsafe { self.jit.function(name)? };
        Ok(Check { function, failed_call: Arc::clone(&self.failed_call) })
    }
}

impl Check {
    pub(super) fn call(&self) -> Result<i64> {
        let result = self.function.call();
        self.failed_call.get().cloned().map_or(Ok(result), Err)
    }

    pub(super) fn expect(&self, expected: i64) -> Result<(), BoxError> {
        match self.call()? {
            result if result == expected => Ok(()),
            result => Err(format!("the result is {result}, not {expected}").into()),
        }
    }
}
