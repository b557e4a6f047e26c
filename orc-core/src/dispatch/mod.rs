//! Which thread does which work.
//!
//! One rule keeps this free of deadlocks: a task never runs on top of another task of its session.
//! Work that a task causes is queued behind it, and if a task blocks, a spare thread takes over
//! whatever is waiting. The same rule keeps the stack shallow however long a chain of units is.

pub(crate) mod frame;
mod pool;
pub(crate) mod scheduler;
mod spawn;
#[cfg_attr(shuttle, path = "model_thread.rs")]
mod thread;

use std::sync::Weak;

pub use pool::ThreadPool;
pub use spawn::{STACK_SIZE, spawn_deaf};
pub use thread::Thread;

use crate::Cost;
use crate::session::Shared;

/// Decides where a session's work runs: materializing units, asking generators, and carrying on
/// after a [`Responsibility`](crate::Responsibility) has waited for symbols.
///
/// A closure that takes a [`Task`] is a dispatcher, which hands everything to your own executor.
pub trait Dispatcher: Send + Sync + 'static {
    /// Whether to dispatch this work. If not, it runs on the thread that caused it.
    fn accepts(&self, work: &Work) -> bool {
        let _ = work;
        true
    }

    /// Arranges for `task` to be run.
    fn dispatch(&self, task: Task);
}

impl<F: Fn(Task) + Send + Sync + 'static> Dispatcher for F {
    fn dispatch(&self, task: Task) {
        self(task);
    }
}

/// Runs all work on the thread that caused it.
#[derive(Clone, Copy, Debug, Default)]
pub struct InPlace;

impl Dispatcher for InPlace {
    fn accepts(&self, _: &Work) -> bool {
        false
    }

    fn dispatch(&self, task: Task) {
        task.run();
    }
}

/// What a dispatcher may know about a task.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Work {
    /// How long it takes.
    pub cost: Cost,
    /// Whether anybody is waiting for it.
    pub urgency: Urgency,
    /// Whether the thread that caused it is about to sleep, and has nothing else to do.
    pub caller_is_idle: bool,
}

/// Whether anybody is waiting for a piece of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Urgency {
    /// It is wanted now.
    #[default]
    Urgent,
    /// It may be wanted later. It is dispatched again, as urgent, when that happens.
    Speculative,
}

/// A piece of work to run once, on any thread. Dropping it fails the symbols that it was for.
pub struct Task {
    session: Weak<Shared>,
    /// The work itself stays with the session, which may need it done sooner.
    ticket: Option<scheduler::Ticket>,
    work: Work,
}

impl Task {
    /// What kind of work this is.
    pub fn work(&self) -> &Work {
        &self.work
    }

    /// Does the work, unless it has been done or cancelled meanwhile. Never panics.
    pub fn run(mut self) {
        if let Some((session, ticket)) = self.session.upgrade().zip(self.ticket.take()) {
            session.redeem(ticket);
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket
            && let Some(session) = self.session.upgrade()
        {
            session.cancel(ticket);
        }
    }
}

impl std::fmt::Debug for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Task").field(&self.work).finish()
    }
}
