//! The concurrency primitives of a session. With `--cfg shuttle` they are the model checker's.

use std::sync::{Arc, PoisonError};
use std::task::{Wake, Waker};

#[cfg(not(shuttle))]
pub(crate) use {
    crate::fork::{Duty, Lock, at_rest, uninterrupted},
    std::sync::{Condvar, Mutex, atomic},
    std::{thread, thread_local},
};
#[cfg(shuttle)]
pub(crate) use {
    model::{Duty, Lock, run as at_rest, run as uninterrupted},
    shuttle::sync::{Condvar, Mutex, atomic},
    shuttle::{thread, thread_local},
};

/// The model's threads share one real thread, so they must stay clear of the fork gates.
#[cfg(shuttle)]
mod model {
    #[derive(Default)]
    pub(crate) struct Lock<T>(super::Mutex<T>);

    impl<T> Lock<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(super::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> shuttle::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap_or_else(super::PoisonError::into_inner)
        }
    }

    pub(crate) struct Duty;

    impl Duty {
        pub(crate) fn begin() -> Self {
            Self
        }
    }

    pub(crate) fn run<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
}

/// Puts a thread to sleep. Unlike `thread::park`, it works in exit handlers, after the thread's
/// own variables have been destroyed.
pub(crate) struct Parker {
    /// In the child of a fork its thread is gone, perhaps with the mutex.
    generation: u64,
    woken: Mutex<bool>,
    signal: Condvar,
}

impl Parker {
    pub(crate) fn new() -> (Arc<Self>, Waker) {
        let parker = Arc::new(Self {
            generation: crate::fork::generation(),
            woken: Mutex::new(false),
            signal: Condvar::new(),
        });
        (Arc::clone(&parker), parker.into())
    }

    /// Returns once the waker has been used since the last return.
    pub(crate) fn park(&self) {
        at_rest(|| {
            let mut woken = self.woken.lock().unwrap_or_else(PoisonError::into_inner);
            while !std::mem::take(&mut *woken) {
                woken = self.signal.wait(woken).unwrap_or_else(PoisonError::into_inner);
            }
        });
    }

    /// The same, or once `limit` has passed.
    pub(crate) fn park_for(&self, limit: std::time::Duration) {
        let woken = self.woken.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.signal.wait_timeout_while(woken, limit, |woken| !*woken);
        *waited.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        if self.generation != crate::fork::generation() {
            return;
        }
        *self.woken.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.signal.notify_one();
    }
}
