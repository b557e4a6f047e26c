//! Learning that code has run often, without holding it up.

use std::sync::Arc;

use crate::Address;

/// A counter in the executing process, from
/// [`Executor::create_countdown`](crate::Executor::create_countdown). Dropping it frees the counter,
/// so nothing may be counting.
pub trait Countdown: Send + Sync + 'static {
    /// The counter, whose layout is the executor's own.
    fn address(&self) -> Address;

    /// A C function that takes the [`address`](Self::address) of any of the executor's counters, and
    /// takes one off it. Threads that race may lose counts.
    ///
    /// It waits for no compilation, keeps `errno`, and is safe in a signal handler.
    fn tick(&self) -> Address;
}

/// Runs at most once, on a thread that is not the program's, soon after a [`Countdown`] has reached
/// zero. That may be just after the countdown has been dropped.
pub type OnZero = Arc<dyn Fn() + Send + Sync>;
