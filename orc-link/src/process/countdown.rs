//! Counters that wake a thread of ours when they reach zero.
//!
//! The code that counts may be a signal handler. So all that it does is to put its counter on a
//! lock-free list and make one system call, and the *watcher* does the rest.
//!
//! The child of a `fork` has no watcher, and may need to have one thread only. So it gets one when a
//! counter reaches zero there, outside any signal handler.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

use orc_core::fork::{self, Lock};
use orc_core::{Address, Countdown, OnZero};
use rustix::time::{ClockId, clock_gettime};

/// How often the watcher asks itself whether it is still needed.
const PATIENCE: Duration = Duration::from_millis(250);

/// A process that uses less processor time than this in one such wait is doing nothing.
const IDLE: Duration = Duration::from_millis(2);

/// The counter that reached zero last. Those before it follow, by [`Counter::earlier`].
static EXPIRED: AtomicPtr<Counter> = AtomicPtr::new(std::ptr::null_mut());

/// What the watcher sleeps on. It is not zero if there is news.
static BELL: AtomicU32 = AtomicU32::new(0);

/// What a counter is set back to, if it reaches zero and no watcher can be had.
const REPRIEVE: u64 = 1 << 16;

/// The [`fork::generation`] in which there is a watcher. It changes only under [`WATCH`].
static WATCHER: AtomicU64 = AtomicU64::new(NEVER);
const NEVER: u64 = u64::MAX;

static WATCH: Lock<Watch> = Lock::new(Watch { counters: 0, due: VecDeque::new() });

struct Watch {
    counters: usize,
    due: VecDeque<OnZero>,
}

struct Counter {
    left: AtomicU64,
    has_expired: AtomicBool,
    earlier: AtomicPtr<Counter>,
    on_zero: OnZero,
}

/// An `Arc`, which does not claim to be the only way to the counter.
pub(super) struct Watched(Arc<Counter>);

impl Watched {
    pub(super) fn new(count: u64, on_zero: OnZero) -> Self {
        // The watcher outlives the last counter by a moment.
        orc_core::process::stay_loaded();
        let mut watch = WATCH.lock();
        watch.counters += 1;
        watch.start();
        let (left, has_expired, earlier) = (count.max(1).into(), false.into(), <_>::default());
        Self(Arc::new(Counter { left, has_expired, earlier, on_zero }))
    }
}

impl Countdown for Watched {
    fn address(&self) -> Address {
        Address::from_ptr(Arc::as_ptr(&self.0))
    }

    fn tick(&self) -> Address {
        Address::from_ptr(tick as *const ())
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let mut watch = WATCH.lock();
        watch.collect();
        watch.counters -= 1;
        if watch.counters == 0 {
            ring();
        }
    }
}

/// A locked instruction would cost ten times as much. Counts are lost, but zero is never skipped.
extern "C" fn tick(counter: &Counter) {
    let left = counter.left.load(Relaxed).wrapping_sub(1);
    counter.left.store(left, Relaxed);
    if left == 0 {
        expire(counter);
    }
}

#[cold]
fn expire(counter: &Counter) {
    let summon = || !super::signals::may_be_in_handler() && WATCH.lock().start();
    if !has_watcher() && !super::errno::preserving(summon) {
        counter.left.store(REPRIEVE, Relaxed);
    } else if !counter.has_expired.swap(true, Relaxed) {
        let _ = EXPIRED.fetch_update(Release, Relaxed, |earlier| {
            counter.earlier.store(earlier, Relaxed);
            Some(std::ptr::from_ref(counter).cast_mut())
        });
        super::errno::preserving(ring);
    }
}

impl Watch {
    /// Starts the watcher unless it runs, and tells whether it does now.
    fn start(&mut self) -> bool {
        if !has_watcher()
            && fork::may_start_threads()
            && orc_core::process::spawn_deaf("orc-countdown", keep_watch).is_ok()
        {
            WATCHER.store(fork::generation(), Relaxed);
        }
        has_watcher()
    }

    /// Empties the list of expired counters.
    fn collect(&mut self) {
        let mut next = EXPIRED.swap(std::ptr::null_mut(), Acquire);
        // SAFETY: before a counter is freed, it is taken off the list under the lock that we hold.
        // By then nothing is counting, so nothing can put it back.
        while let Some(counter) = unsafe { next.as_ref() } {
            self.due.push_back(Arc::clone(&counter.on_zero));
            next = counter.earlier.load(Relaxed);
        }
    }
}

fn has_watcher() -> bool {
    WATCHER.load(Relaxed) == fork::generation()
}

/// Whether one of the process's threads is the watcher.
pub(crate) fn is_watching() -> bool {
    let _not_starting = WATCH.lock();
    has_watcher()
}

fn keep_watch() {
    let mut is_alone = false;
    loop {
        BELL.swap(0, Acquire);
        let mut watch = WATCH.lock();
        watch.collect();
        let due = watch.due.pop_front();
        if due.is_none() && (is_alone || watch.counters == 0) {
            WATCHER.store(NEVER, Relaxed);
            return;
        }
        drop(watch);
        match due {
            // A panic has been reported by its hook, and the other counters still need us.
            Some(on_zero) => {
                drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(&*on_zero)))
            }
            // Once the main thread has left, a process ends with its last, which must not be ours.
            None => {
                let before = processor_time();
                sleep();
                is_alone = BELL.load(Relaxed) == 0
                    && processor_time().saturating_sub(before) < IDLE
                    && main_thread_has_left();
            }
        }
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

fn ring() {
    BELL.store(1, Release);
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::futex::wake(&BELL, rustix::thread::futex::Flags::PRIVATE, 1);
}

/// Waits for the bell, or for as long as [`PATIENCE`].
#[cfg(target_os = "linux")]
fn sleep() {
    use rustix::thread::futex;
    let _ = futex::wait(&BELL, futex::Flags::PRIVATE, 0, PATIENCE.try_into().ok().as_ref());
}

/// The same by polling: macOS has no way to wake a thread that is safe in a signal handler, needs
/// no descriptor and survives a `fork`.
#[cfg(target_os = "macos")]
fn sleep() {
    const LOOKS: u32 = 25;
    for _ in (0..LOOKS).take_while(|_| BELL.load(Relaxed) == 0) {
        std::thread::sleep(PATIENCE / LOOKS);
    }
}

/// The links in `/proc/self` are the main thread's, and go with it.
#[cfg(target_os = "linux")]
fn main_thread_has_left() -> bool {
    std::fs::read_link("/proc/self/root").is_err()
}

#[cfg(target_os = "macos")]
fn main_thread_has_left() -> bool {
    unsafe extern "C" {
        fn pthread_main_thread_np() -> libc::pthread_t;
    }
    // SAFETY: Darwin looks a thread up before it uses it, and signal 0 is not sent.
    unsafe { libc::pthread_kill(pthread_main_thread_np(), 0) != 0 }
}
