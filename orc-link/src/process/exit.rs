//! Exit handlers, which run when their object goes or the process exits, whichever is first.
//!
//! They go on the C library's own list, so they run in the native order among the host's. But that
//! list is scanned whole for each object that goes, and reuses only the free entries at its end: a
//! JIT that adds new code before dropping the old would make it grow for ever. So we take at most
//! [`NATIVE_LIMIT`] entries of it. Further handlers wait in a list of ours, and at exit run
//! together, newest first, where the newest of them would have run.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::io;
use std::sync::OnceLock;

use orc_core::fork::Lock;
#[cfg(target_os = "macos")]
use orc_core::fork::uninterrupted as with_native_list;
use orc_core::{Address, ExecutorError, ExitScope, Registration, WeakCode};

use super::call::call;
use super::thread_locals;

const NATIVE_LIMIT: usize = 4096;

unsafe extern "C" {
    fn __cxa_atexit(function: *const c_void, argument: *mut c_void, handle: *mut c_void) -> c_int;
    fn __cxa_finalize(handle: *mut c_void);
}

/// Runs `work`, which takes the lock of the C library's list. A child must not inherit it locked.
#[cfg(target_os = "linux")]
fn with_native_list<R>(work: impl FnOnce() -> R) -> R {
    use orc_core::fork::{at_rest, uninterrupted};

    // SAFETY: the version is a static string.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) }.to_bytes();
    // Before 2.36, `fork` holds the lock of its handlers while it runs them, and `__cxa_finalize`
    // takes that lock too. There, a `fork` that waited for this work would wait for ever.
    if version < b"2.36".as_slice() { at_rest(work) } else { uninterrupted(work) }
}

/// Runs the C library's handlers for `handle`, and forgets its quick-exit and fork handlers.
/// Returns `false` if a handler panicked. That one is struck off, and the rest are still there.
///
/// # Safety
///
/// The handlers must be safe to run.
unsafe fn finalize(handle: Address) -> bool {
    let function = Address::from_ptr(__cxa_finalize as *const ());
    // SAFETY: as the caller promises.
    with_native_list(|| unsafe { call(function, [handle.get() as usize, 0, 0]) }).is_ok()
}

#[derive(Clone, Copy)]
struct Handler {
    function: Address,
    argument: Address,
}

impl Handler {
    /// # Safety
    ///
    /// The handler must be safe to run until `handle` is finalized.
    unsafe fn add_to_native_list(self, handle: Address) -> c_int {
        let (function, argument) = (self.function.as_ptr(), self.argument.as_ptr());
        // SAFETY: as the caller promises.
        with_native_list(|| unsafe { __cxa_atexit(function, argument, handle.as_ptr()) })
    }

    /// # Safety
    ///
    /// The handler must have just been taken from the registry, so that its code is alive.
    unsafe fn run(self) {
        // SAFETY: as the caller promises. A panic has been reported by its hook, and nobody is
        // there to take an error.
        let _ = unsafe { call(self.function, [self.argument.get() as usize, 0, 0]) };
    }
}

/// Where one scope's handlers are, oldest first.
#[derive(Default)]
struct Entries {
    native: Vec<usize>,
    overflow: Vec<u64>,
    /// Each has a handler of its own, which is [`run_destructor`].
    destructors: Vec<Address>,
    is_confirmed: bool,
    /// Whether it was made after the process was given to a program.
    is_programs: bool,
}

struct Registry {
    scopes: BTreeMap<Address, Entries>,
    /// Our entries in the C library's list, and whether each is still in use.
    native: Vec<bool>,
    /// The handlers that are newer than all of those, by age.
    overflow: BTreeMap<u64, Handler>,
    next_overflow: u64,
    /// The constructors that are running.
    constructors: Vec<Constructor>,
    has_program: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Constructor {
    handle: Option<Address>,
    thread: libc::pthread_t,
}

impl Constructor {
    fn on_this_thread(handle: Option<Address>) -> Self {
        // SAFETY: `pthread_self` has no preconditions.
        Self { handle, thread: unsafe { libc::pthread_self() } }
    }
}

static REGISTRY: Lock<Registry> = Lock::new(Registry {
    scopes: BTreeMap::new(),
    native: Vec::new(),
    overflow: BTreeMap::new(),
    next_overflow: 0,
    constructors: Vec::new(),
    has_program: false,
});

impl Registry {
    /// Keeps the handler and returns `true`, or counts it as one for the C library.
    fn keep(&mut self, handle: Address, handler: Handler) -> bool {
        let Some(entries) = self.scopes.get_mut(&handle) else { return false };
        if self.native.len() < NATIVE_LIMIT && self.overflow.is_empty() {
            entries.native.push(self.native.len());
            self.native.push(true);
            return false;
        }
        self.next_overflow += 1;
        entries.overflow.push(self.next_overflow);
        self.overflow.insert(self.next_overflow, handler);
        true
    }

    /// The scope's newest overflow handler that has not run.
    fn take_overflow(&mut self, handle: Address) -> Option<Handler> {
        let ages = &mut self.scopes.get_mut(&handle)?.overflow;
        std::iter::from_fn(|| ages.pop()).find_map(|age| self.overflow.remove(&age))
    }

    /// The scope's newest destructor that has not had its turn, if it is to run.
    fn take_destructor(&mut self, handle: Address) -> Option<Address> {
        let entries = self.scopes.get_mut(&handle)?;
        // The loader destroys all of an object once it has begun to construct it. A linked program
        // is one object, and any other is like a shared library.
        let is_due = entries.is_confirmed
            || entries.is_programs && !self.constructors.is_empty()
            || self.constructors.contains(&Constructor::on_this_thread(Some(handle)));
        entries.destructors.pop().filter(|_| is_due)
    }

    /// Forgets a scope, unless its last handlers have registered more.
    fn close(&mut self, handle: Address) -> bool {
        if self.scopes.get(&handle).is_some_and(|entries| !entries.overflow.is_empty()) {
            return false;
        }
        for index in self.scopes.remove(&handle).unwrap_or_default().native {
            self.native[index] = false;
        }
        while self.native.pop_if(|in_use| !*in_use).is_some() {}
        true
    }
}

thread_local! {
    /// Set while this thread takes [`run_overflow`] off the C library's list, which calls it.
    static IS_WITHDRAWING: Cell<bool> = const { Cell::new(false) };
}

extern "C" fn run_overflow(_: *mut c_void) {
    let newest = || REGISTRY.lock().overflow.pop_last();
    while !IS_WITHDRAWING.get()
        && let Some((_, handler)) = newest()
    {
        // SAFETY: a handler is in the registry only while its scope lives.
        unsafe { handler.run() };
    }
}

/// Makes [`run_overflow`] the newest entry of the C library's list, or withdraws it if it has
/// nothing to run. Threads that race here leave at worst a spare entry.
fn place_overflow() -> c_int {
    let handle = Address::from_ptr(&REGISTRY);
    IS_WITHDRAWING.set(true);
    // SAFETY: only `run_overflow` is registered with this handle.
    unsafe { finalize(handle) };
    IS_WITHDRAWING.set(false);
    if REGISTRY.lock().overflow.is_empty() {
        return 0;
    }
    let handler =
        Handler { function: Address::from_ptr(run_overflow as *const ()), argument: Address::NULL };
    // SAFETY: the entry is withdrawn with the last scope that needs it.
    unsafe { handler.add_to_native_list(handle) }
}

/// The `__cxa_atexit` of JIT code.
///
/// # Safety
///
/// As for the C library's.
pub(super) unsafe extern "C" fn register(
    function: *const c_void,
    argument: *mut c_void,
    handle: *mut c_void,
) -> c_int {
    let handler =
        Handler { function: Address::from_ptr(function), argument: Address::from_ptr(argument) };
    let handle = Address::from_ptr(handle);
    let is_kept = REGISTRY.lock().keep(handle, handler);
    // SAFETY: as the caller promises.
    if is_kept { place_overflow() } else { unsafe { handler.add_to_native_list(handle) } }
}

/// Takes the objects that are linked from now on for parts of one program.
#[cfg(target_os = "linux")]
pub(super) fn begin_program() {
    REGISTRY.lock().has_program = true;
}

/// Runs `work`, which calls a constructor of the object that has `handle`, and does not unwind.
pub(super) fn while_constructing<R>(handle: Option<Address>, work: impl FnOnce() -> R) -> R {
    let constructor = Constructor::on_this_thread(handle);
    REGISTRY.lock().constructors.push(constructor);
    let result = work();
    let running = &mut REGISTRY.lock().constructors;
    if let Some(index) = running.iter().position(|it| *it == constructor) {
        running.swap_remove(index);
    }
    result
}

/// Holds a destructor's place in the C library's list, from which nothing can be taken back.
extern "C" fn run_destructor(handle: *mut c_void) {
    let destructor = REGISTRY.lock().take_destructor(Address::from_ptr(handle));
    if let Some(function) = destructor {
        // SAFETY: a destructor is in the registry only while its scope lives.
        unsafe { Handler { function, argument: Address::NULL }.run() };
    }
}

/// The handlers registered with one `__dso_handle`.
pub(super) struct Scope {
    handle: Address,
    claim: OnceLock<Registration>,
}

impl Scope {
    /// # Safety
    ///
    /// `handle` must be no other object's.
    pub(super) unsafe fn new(handle: Address) -> Self {
        let mut registry = REGISTRY.lock();
        registry.scopes.entry(handle).or_default().is_programs = registry.has_program;
        Self { handle, claim: OnceLock::new() }
    }

    fn update(&self, change: impl FnOnce(&mut Entries)) {
        if let Some(entries) = REGISTRY.lock().scopes.get_mut(&self.handle) {
            change(entries);
        }
    }
}

impl ExitScope for Scope {
    unsafe fn defer(&self, function: Address) -> Result<(), ExecutorError> {
        let handle = self.handle.as_ptr();
        // SAFETY: the handler runs only `function`, which the caller vouches for.
        if unsafe { register(run_destructor as *const c_void, handle, handle) } != 0 {
            return Err(ExecutorError::System {
                action: "register a destructor",
                cause: io::Error::other("the process is out of memory or has finished exiting"),
            });
        }
        self.update(|entries| entries.destructors.push(function));
        Ok(())
    }

    fn confirm(&self) -> Result<(), ExecutorError> {
        self.update(|entries| entries.is_confirmed = true);
        Ok(())
    }

    fn belongs_to(&self, code: WeakCode) {
        self.claim.get_or_init(|| thread_locals::claim_handle(self.handle, code));
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        // This is no exit, even if some constructor is running.
        self.update(|entries| entries.destructors.retain(|_| entries.is_confirmed));
        let newest = || REGISTRY.lock().take_overflow(self.handle);
        let mut had_overflow = false;
        loop {
            while let Some(handler) = newest() {
                had_overflow = true;
                // SAFETY: the scope's code is still there.
                unsafe { handler.run() };
            }
            // SAFETY: the scope's code is still there.
            if unsafe { finalize(self.handle) } && REGISTRY.lock().close(self.handle) {
                break;
            }
        }
        if had_overflow && REGISTRY.lock().overflow.is_empty() {
            place_overflow();
        }
    }
}
