//! Counting the calls and loop iterations of first-tier code.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::{Absolute, Countdown, Error, Name, Result, fork};
use orc_layers::Module;
use orc_layers::extract::{self, GlobalId};

use super::LazyModule;
use super::backlog::Chore;
use super::compile::Reason;

impl LazyModule {
    /// The symbols of the function that counts, and of the counter of `function`.
    fn counting_symbols(&self, function: GlobalId) -> [Name; 2] {
        ["tick", &format!("count.{}", function.index())]
            .map(|name| Name::new(self.tag.helper(name)))
    }

    /// Defines those symbols, so that `function` moves up after `count` calls and iterations.
    pub(super) fn start_counting(self: &Arc<Self>, function: GlobalId, count: u64) -> Result<()> {
        let module = Arc::downgrade(self);
        let turn_hot = move || {
            if let Some(module) = module.upgrade() {
                module.state(function).is_hot.store(true, Relaxed);
                fork::uninterrupted(|| module.layer.backlog.add([Chore::hot(&module, function)]));
            }
        };
        let countdown = self.layer.executor.create_countdown(count, Arc::new(turn_hot));
        let countdown = countdown.map_err(|cause| Error::failed(self.source.name(), cause))?;
        // If the function is being compiled again after a failure, it keeps the one that it has.
        let countdown: &dyn Countdown = &**self.state(function).countdown.get_or_init(|| countdown);
        let values = [Absolute::function(countdown.tick()), Absolute::data(countdown.address())];
        for (name, value) in self.counting_symbols(function).into_iter().zip(values) {
            // SAFETY: the counter is the module's, and so outlives the annex.
            unsafe { self.define_helper(&name, value) }?;
        }
        Ok(())
    }

    /// Makes the body of `function` in `piece` use them.
    pub(super) fn add_counting(&self, piece: &mut Module, function: GlobalId) -> Result<()> {
        let [tick, counter] = self.counting_symbols(function);
        let body = Name::new(self.body_name_in_ir(function, Reason::Called));
        extract::count_runs(piece, &body, &tick, &counter)
    }
}
