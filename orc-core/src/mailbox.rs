use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

/// A queue that one thread waits on, even while it is ending.
///
/// The channels of `std` give a waiting thread a variable with a destructor. In the destructor of a
/// `pthread_key_t` it is too late for that, and the variable's memory is lost.
#[derive(Debug)]
pub struct Mailbox<T> {
    letters: Mutex<VecDeque<T>>,
    arrival: Condvar,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self { letters: Mutex::default(), arrival: Condvar::new() }
    }
}

impl<T> Mailbox<T> {
    /// Adds `letter`, and wakes the thread.
    pub fn put(&self, letter: T) {
        self.letters.lock().unwrap_or_else(PoisonError::into_inner).push_back(letter);
        self.arrival.notify_one();
    }

    /// Takes the oldest letter, unless there is none for as long as `patience`.
    pub fn take(&self, patience: Duration) -> Option<T> {
        let letters = self.letters.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.arrival.wait_timeout_while(letters, patience, |it| it.is_empty());
        waited.unwrap_or_else(PoisonError::into_inner).0.pop_front()
    }
}
