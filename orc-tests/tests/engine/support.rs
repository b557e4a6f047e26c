use std::sync::{Arc, Mutex};

use orc_jit::orc_core::{BoxError, InPlace};
use orc_jit::{Builder, Function, Jit, Mode, Module, Tracker};

pub(crate) const NEXT: &str = "define i64 @next(i64 %x) { %y = add i64 %x, 1  ret i64 %y }";

/// Runs `test` with a builder for each mode. Nothing is compiled behind the test's back.
pub(crate) fn in_every_mode(test: impl Fn(Builder, Mode)) {
    for mode in [Mode::Eager, Mode::Lazy, Mode::Tiered] {
        println!("mode: {mode:?}");
        test(Jit::builder().mode(mode).dispatcher(Arc::new(InPlace)), mode);
    }
}

#[track_caller]
pub(crate) fn add(jit: &Jit, text: &str) -> Tracker {
    add_module(jit, Module::parse(text).unwrap())
}

#[track_caller]
pub(crate) fn add_module(jit: &Jit, module: Module) -> Tracker {
    // SAFETY: the tests' code is harmless.
    unsafe { jit.add_module(module) }.unwrap()
}

#[track_caller]
pub(crate) fn unary(jit: &Jit, name: &str) -> Function<extern "C" fn(i64) -> i64> {
    // SAFETY: the type is checked against the IR's.
    unsafe { jit.function(name) }.unwrap()
}

/// Calls the function once it is in its last tier.
#[track_caller]
pub(crate) fn call_hot(jit: &Jit, name: &str, argument: i64) -> i64 {
    let function = unary(jit, name);
    jit.lazy_layer().map(|layer| layer.move_up(name).unwrap());
    function.call(argument)
}

/// What callbacks have seen.
pub(crate) struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T> Seen<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    pub(crate) fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// A transform that replaces `from` with `to` in the module's text.
pub(crate) fn rewrite(
    from: &'static str,
    to: &'static str,
) -> impl Fn(&mut Module) -> Result<(), BoxError> {
    move |module| {
        *module = Module::parse(module.to_text()?.replace(from, to))?.with_name(module.name());
        Ok(())
    }
}
