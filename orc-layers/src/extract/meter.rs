//! What one module cost to compile.

use std::time::Duration;

use orc_core::fork::Lock;

/// Goes [with a module](crate::Module::with_meter) through the layers, and adds up their work.
#[derive(Default)]
pub struct Meter(Lock<Readings>);

/// What a [`Meter`] has seen. A step that did not run, thanks to a cache say, leaves zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Readings {
    /// The time in an [`Optimizer`](crate::Optimizer).
    pub optimize: Duration,
    /// The time in an [`LlvmCompiler`](crate::LlvmCompiler).
    pub compile: Duration,
    /// How many instructions that was given.
    pub instructions: usize,
    /// The size of the object that it made.
    pub object_bytes: usize,
}

impl Meter {
    /// What it has seen so far.
    pub fn read(&self) -> Readings {
        *self.0.lock()
    }

    pub(crate) fn record(&self, change: impl FnOnce(&mut Readings)) {
        change(&mut self.0.lock());
    }
}

impl std::fmt::Debug for Meter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.read().fmt(f)
    }
}
