//! Sharing LLVM's process-wide handlers of fatal errors with its other users.
//!
//! Ours are installed only while one of our threads is inside LLVM. An error on any other thread
//! goes to the handler that ours displaced, and that handler is put back afterwards. Of
//! several [copies](super::copies) of this crate, one does that for all.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::io::Write;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::copies::keeper;
use super::enter::abandon;
use super::shim::{self, FatalHandler};
use super::variables::{Snapshot, Variable};
use crate::error::excerpt;

type Setter = unsafe extern "C" fn(Option<FatalHandler>, *mut c_void);

/// A function and its first argument, as addresses. Zero is LLVM's default behaviour.
type Handler = [usize; 2];

/// Abandons the thread's work in one copy of this crate, for the reason given.
pub(super) type Escape = unsafe extern "C" fn(*const c_char);

thread_local! {
    /// That of the copy that this thread entered last.
    static ESCAPE: Cell<Option<Escape>> = const { Cell::new(None) };
}

const FATAL: usize = 0;
const ALLOCATION: usize = 1;

struct State {
    threads_inside: usize,
    /// Whether the hooks' variables have been looked for.
    searched: bool,
    hooks: [Hook; 2],
}

/// Not a `fork::Lock`: a fork could shut that while it still waits for another copy's work.
static STATE: Mutex<State> = Mutex::new(State {
    threads_inside: 0,
    searched: false,
    hooks: [
        Hook::new(shim::orc_set_fatal_handler, handle::<FATAL>),
        Hook::new(shim::orc_set_allocation_handler, handle::<ALLOCATION>),
    ],
});

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One of LLVM's places for a handler.
struct Hook {
    set: Setter,
    ours: FatalHandler,
    /// Where LLVM keeps the handler. Without them, one that we displace is lost.
    variables: Option<[Variable; 2]>,
    displaced: Handler,
}

impl Hook {
    const fn new(set: Setter, ours: FatalHandler) -> Self {
        Self { set, ours, variables: None, displaced: [0; 2] }
    }

    /// The argument is never used. It is an address that nothing else stores, to search for.
    fn ours(&self) -> Handler {
        [self.ours as usize, ptr::from_ref(&self.displaced).addr()]
    }

    fn current(&self) -> Option<Handler> {
        self.variables.map(|variables| variables.map(Variable::read))
    }

    fn set(&self, [function, data]: Handler) {
        // SAFETY: the handler is ours, or one that was installed before.
        unsafe { (self.set)(as_function(function), ptr::with_exposed_provenance_mut(data)) };
    }

    /// Installs our handler, and sees from what changed since `before` where LLVM put it.
    fn locate(&mut self, before: &Snapshot) {
        self.set(self.ours());
        if let [Some(function), Some(data)] = self.ours().map(|word| before.changed_to(word)) {
            self.variables = Some([function.0, data.0]);
            self.displaced = [function.1, data.1];
        }
    }

    fn install(&mut self, first_inside: bool) {
        match self.current() {
            Some(current) if current == self.ours() => return,
            Some(current) => self.displaced = current,
            None if first_inside => {}
            None => return,
        }
        self.set(self.ours());
    }

    fn restore(&self) {
        if self.current().is_none_or(|current| current == self.ours()) {
            self.set(self.displaced);
        }
    }
}

/// # Safety
///
/// `address` is zero or that of a handler.
unsafe fn as_function(address: usize) -> Option<FatalHandler> {
    // SAFETY: an optional function pointer is a pointer that may be null.
    unsafe { std::mem::transmute(ptr::with_exposed_provenance::<()>(address)) }
}

/// Keeps our handlers installed.
pub(super) struct Handlers(Option<Escape>);

impl Handlers {
    pub(super) fn install() -> Self {
        Self((keeper().arrive)(escape))
    }
}

impl Drop for Handlers {
    fn drop(&mut self) {
        (keeper().depart)(self.0);
    }
}

pub(super) extern "C" fn arrive(escape: Escape) -> Option<Escape> {
    let state = &mut *state();
    if !std::mem::replace(&mut state.searched, true) {
        let before = Snapshot::of_llvm();
        state.hooks.iter_mut().for_each(|hook| hook.locate(&before));
    }
    state.hooks.iter_mut().for_each(|hook| hook.install(state.threads_inside == 0));
    state.threads_inside += 1;
    ESCAPE.replace(Some(escape))
}

pub(super) extern "C" fn depart(outer: Option<Escape>) {
    ESCAPE.set(outer);
    let mut state = state();
    state.threads_inside -= 1;
    if state.threads_inside == 0 {
        state.hooks.iter().for_each(Hook::restore);
    }
}

unsafe extern "C" fn escape(reason: *const c_char) {
    // SAFETY: LLVM passes a string that outlives the call.
    abandon(|| excerpt(&String::from_utf8_lossy(unsafe { shim::borrow_c_string(reason) })));
}

unsafe extern "C" fn handle<const HOOK: usize>(_: *mut c_void, reason: *const c_char, crash: bool) {
    thread_local! {
        /// Another handler that forwards can have displaced ours, and been displaced by it.
        static FORWARDING: Cell<bool> = const { Cell::new(false) };
    }
    if let Some(escape) = ESCAPE.get() {
        // SAFETY: the reason is LLVM's.
        unsafe { escape(reason) };
    }

    let [function, data] = state().hooks[HOOK].displaced;
    // SAFETY: this is the call that LLVM would have made.
    unsafe {
        if let Some(displaced) = as_function(function)
            && !FORWARDING.replace(true)
        {
            displaced(ptr::with_exposed_provenance_mut(data), reason, crash);
            return FORWARDING.set(false);
        }
    }
    // The error is somebody else's and has no handler, so do as LLVM does without one. It ends the
    // process itself after a fatal error, but not after a failed allocation.
    // SAFETY: LLVM passes a string that outlives the call.
    let text = String::from_utf8_lossy(unsafe { shim::borrow_c_string(reason) });
    let _ = writeln!(std::io::stderr(), "LLVM ERROR: {text}");
    if HOOK == ALLOCATION {
        std::process::abort();
    }
}
