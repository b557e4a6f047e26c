//! Keeping the JIT usable on both sides of a `fork`.
//!
//! Only the forking thread exists in the child, so whatever another thread held or was doing would
//! stay that way for ever. A fork therefore passes two gates: it waits for running work to finish,
//! and then for every [`Lock`] to be free. Work may take locks; never the other way round.
//!
//! Running work may itself be waiting for a thread that the first gate has stopped, as when a
//! destructor joins one. So a fork that has waited long lets everyone in again, and tries later.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

/// Threads count themselves on different cache lines.
const LANES: usize = 16;
/// How long a fork first waits for work. This doubles, so that it comes to outlast any task.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
enum Gate {
    Work,
    Locks,
}

struct GateState {
    closed: AtomicBool,
    inside: [CachePadded<AtomicUsize>; LANES],
}

static GATES: [GateState; 2] = [const {
    GateState {
        closed: AtomicBool::new(false),
        inside: [const { CachePadded::new(AtomicUsize::new(0)) }; LANES],
    }
}; 2];
/// Held by the one thread that may close the gates. Two could keep them closed by turns.
static IS_FORKING: AtomicBool = AtomicBool::new(false);
static GENERATION: AtomicU64 = AtomicU64::new(0);
/// The process that the handlers last saw.
static PROCESS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static LANE: Cell<Option<usize>> = const { Cell::new(None) };
    /// How many passes this thread holds for each gate. Only the first is counted in the gate.
    static DEPTH: [Cell<usize>; 2] = const { [Cell::new(0), Cell::new(0)] };
    /// While this thread forks, the work passes that it gave up in order to.
    static DEPTH_AT_FORK: Cell<Option<usize>> = const { Cell::new(None) };
}

#[inline]
fn lane() -> usize {
    LANE.get().unwrap_or_else(assign_lane)
}

#[cold]
fn assign_lane() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    install_handlers();
    let lane = NEXT.fetch_add(1, Relaxed) % LANES;
    LANE.set(Some(lane));
    lane
}

fn install_handlers() {
    // Not a `Once`, which a fork could catch half done. The handlers bear being installed twice.
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.load(Acquire) {
        // SAFETY: the handlers are functions of this library, and the C library forgets them if
        // it is unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after_in_child)) };
        PROCESS.store(std::process::id(), Relaxed);
        INSTALLED.store(true, Release);
    }
}

/// Forks are rare, so both sides of a gate poll rather than burden the common path with wake-ups.
#[cold]
fn wait_while(condition: impl Fn() -> bool) {
    while condition() {
        std::thread::sleep(Duration::from_micros(50));
    }
}

/// The same, but gives up at `deadline`, and tells whether the condition had ended by then.
fn ends_by(deadline: Instant, condition: impl Fn() -> bool) -> bool {
    wait_while(|| condition() && Instant::now() < deadline);
    Instant::now() < deadline
}

impl Gate {
    fn state(self) -> &'static GateState {
        &GATES[self as usize]
    }

    #[inline]
    fn depth(self) -> usize {
        DEPTH.with(|depth| depth[self as usize].get())
    }

    /// Sets how many passes this thread holds, entering or leaving the gate as needed.
    #[inline]
    fn set_depth(self, new: usize) -> usize {
        let old = DEPTH.with(|depth| depth[self as usize].replace(new));
        let GateState { closed, inside } = self.state();
        if old == 0 && new > 0 {
            let inside = &inside[lane()];
            inside.fetch_add(1, SeqCst);
            while closed.load(SeqCst) {
                inside.fetch_sub(1, SeqCst);
                wait_while(|| closed.load(SeqCst));
                inside.fetch_add(1, SeqCst);
            }
        } else if old > 0 && new == 0 {
            inside[lane()].fetch_sub(1, Release);
        }
        old
    }

    /// Lets no more threads in. This one stays inside, for the sake of other fork handlers.
    fn close(self) {
        self.state().closed.store(true, SeqCst);
        self.push_in();
    }

    /// Takes a pass even if the gate is closed.
    #[inline]
    fn push_in(self) {
        if DEPTH.with(|depth| depth[self as usize].replace(self.depth() + 1)) == 0 {
            self.state().inside[lane()].fetch_add(1, SeqCst);
        }
    }

    fn has_others_inside(self) -> bool {
        self.state().inside.iter().map(|count| count.load(SeqCst)).sum::<usize>()
            > self.depth().min(1)
    }

    fn open(self) {
        self.set_depth(self.depth() - 1);
        self.state().closed.store(false, SeqCst);
    }
}

extern "C" fn before() {
    if DEPTH_AT_FORK.get().is_some() {
        return;
    }
    // Two threads that fork from inside their work must not wait for each other.
    DEPTH_AT_FORK.set(Some(Gate::Work.set_depth(0)));
    wait_while(|| IS_FORKING.swap(true, SeqCst));
    let mut patience = PATIENCE;
    while !close_gates(patience) {
        ends_by(Instant::now() + patience, || Gate::Work.has_others_inside());
        patience *= 2;
    }
}

/// Leaves this thread alone behind both gates, or else leaves them open.
fn close_gates(patience: Duration) -> bool {
    Gate::Work.close();
    let deadline = Instant::now() + patience;
    while ends_by(deadline, || Gate::Work.has_others_inside()) {
        Gate::Locks.close();
        wait_while(|| Gate::Locks.has_others_inside());
        if !Gate::Work.has_others_inside() {
            return true;
        }
        // A thread has taken on a `Duty` meanwhile.
        Gate::Locks.open();
    }
    Gate::Work.open();
    false
}

extern "C" fn after() {
    let Some(depth) = DEPTH_AT_FORK.take() else { return };
    Gate::Locks.open();
    Gate::Work.open();
    IS_FORKING.store(false, SeqCst);
    Gate::Work.set_depth(depth);
}

extern "C" fn after_in_child() {
    if DEPTH_AT_FORK.get().is_none() {
        return;
    }
    GENERATION.fetch_add(1, Relaxed);
    PROCESS.store(std::process::id(), Relaxed);
    // A thread that found a gate closed may have been counted for an instant.
    for gate in &GATES {
        for (index, count) in gate.inside.iter().enumerate() {
            count.store(usize::from(index == lane()), Relaxed);
        }
    }
    after();
}

/// How many forks lie between the first process and this one.
///
/// Whoever owns threads, or descriptors that refer to the process, compares this with the value
/// it saw when it made them.
#[inline]
pub fn generation() -> u64 {
    install_handlers();
    GENERATION.load(Relaxed)
}

/// Whether a thread that is started now can be counted on.
///
/// In the child of a `vfork` it cannot: it would die at `exec`, in the midst of the parent's memory.
pub fn may_start_threads() -> bool {
    install_handlers();
    PROCESS.load(Relaxed) == std::process::id()
}

struct Pass {
    gate: Gate,
    this_thread: PhantomData<*const ()>,
}

impl Pass {
    #[inline]
    fn new(gate: Gate) -> Self {
        gate.set_depth(gate.depth() + 1);
        Self { gate, this_thread: PhantomData }
    }
}

impl Drop for Pass {
    #[inline]
    fn drop(&mut self) {
        self.gate.set_depth(self.gate.depth() - 1);
    }
}

/// Makes a `fork` wait for work that was taken from under a [`Lock`], and that would otherwise be
/// in no place where the child could find it.
pub(crate) struct Duty(PhantomData<*const ()>);

#[cfg_attr(shuttle, expect(dead_code))]
impl Duty {
    /// Call this before the lock is released. It does not wait.
    #[inline]
    pub(crate) fn begin() -> Self {
        Gate::Work.push_in();
        Self(PhantomData)
    }
}

impl Drop for Duty {
    #[inline]
    fn drop(&mut self) {
        let was_last = Gate::Work.set_depth(Gate::Work.depth() - 1) == 1;
        if was_last && Gate::Locks.depth() == 0 && Gate::Work.state().closed.load(SeqCst) {
            // Otherwise busy threads could put a fork off for ever.
            wait_while(|| Gate::Work.state().closed.load(SeqCst));
        }
    }
}

/// Runs `work`; a `fork` on another thread waits until it is done.
///
/// Every task of a session runs this way. Do not call it while holding a [`Lock`], and do not wait
/// in it for a thread that may fork, except [`at_rest`].
#[inline]
pub fn uninterrupted<R>(work: impl FnOnce() -> R) -> R {
    let _pass = Pass::new(Gate::Work);
    work()
}

/// Runs `wait` without holding up a `fork`, even inside [`uninterrupted`] work: what is waited for
/// may be up to the forking thread.
pub fn at_rest<R>(wait: impl FnOnce() -> R) -> R {
    struct Resume(usize);
    impl Drop for Resume {
        fn drop(&mut self) {
            Gate::Work.set_depth(self.0);
        }
    }
    let _resume = Resume(Gate::Work.set_depth(0));
    wait()
}

/// A mutex that no other thread holds at the moment of a `fork`.
///
/// Hold it briefly, and never while waiting for another thread or running users' code. It is not
/// poisoned by a panic.
#[derive(Debug, Default)]
pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    /// A free lock around `value`.
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        // A fork that is waiting for this thread's work need not wait for its locks as well.
        let pass = (Gate::Work.depth() == 0).then(|| Pass::new(Gate::Locks));
        Guard { value: self.0.lock().unwrap_or_else(PoisonError::into_inner), _pass: pass }
    }

    /// The value, which nobody else can be using.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Access to the value in a [`Lock`].
pub struct Guard<'a, T> {
    value: MutexGuard<'a, T>,
    _pass: Option<Pass>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> std::fmt::Debug for Guard<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
