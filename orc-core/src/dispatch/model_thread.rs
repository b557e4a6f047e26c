//! The model checker's thread, in place of the system's.

use crate::sync::thread::{self, Builder, JoinHandle};

/// A thread from [`spawn_deaf`](crate::spawn_deaf). It goes on if this is dropped.
#[derive(Debug)]
pub struct Thread(JoinHandle<()>);

impl Thread {
    pub(super) fn start(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<Self> {
        Builder::new().name(name.into()).stack_size(super::STACK_SIZE).spawn(body).map(Self)
    }

    /// Waits for the thread to end, unless it is the caller.
    pub fn join(self) {
        if self.0.thread().id() != thread::current().id() {
            let _ = self.0.join();
        }
    }
}
