//! Sharing LLVM's process-wide handlers of fatal errors with its other users.
//!
//! Ours are installed only while one of our threads is inside LLVM. An error on any other thread
//! goes to the handler that ours displaced, and that handler is put back afterwards.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::io::Write;
use std::ptr;

use orc_core::fork::Lock;

use super::enter::abandon;
use super::shim::{self, FatalHandler};
use super::variables::{Snapshot, Variable};
use crate::error::excerpt;

type Setter = unsafe extern "C" fn(Option<FatalHandler>, *mut c_void);

/// A function and its first argument, as addresses. Zero is LLVM's default behaviour.
type Handler = [usize; 2];

const FATAL: usize = 0;
const ALLOCATION: usize = 1;

struct State {
    threads_inside: usize,
    /// Whether the hooks' variables have been looked for.
    searched: bool,
    hooks: [Hook; 2],
}

static STATE: Lock<State> = Lock::new(State {
    threads_inside: 0,
    searched: false,
    hooks: [
        Hook::new(shim::orc_set_fatal_handler, handle::<FATAL>),
        Hook::new(shim::orc_set_allocation_handler, handle::<ALLOCATION>),
    ],
});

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
pub(super) struct Handlers(());

impl Handlers {
    pub(super) fn install() -> Self {
        let state = &mut *STATE.lock();
        if !std::mem::replace(&mut state.searched, true) {
            let before = Snapshot::of_llvm();
            state.hooks.iter_mut().for_each(|hook| hook.locate(&before));
        }
        state.hooks.iter_mut().for_each(|hook| hook.install(state.threads_inside == 0));
        state.threads_inside += 1;
        Self(())
    }
}

impl Drop for Handlers {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        state.threads_inside -= 1;
        if state.threads_inside == 0 {
            state.hooks.iter().for_each(Hook::restore);
        }
    }
}

unsafe extern "C" fn handle<const HOOK: usize>(_: *mut c_void, reason: *const c_char, crash: bool) {
    thread_local! {
        /// Two copies of this library can each have displaced the other.
        static FORWARDING: Cell<bool> = const { Cell::new(false) };
    }
    // SAFETY: LLVM passes a string that outlives the call.
    let text = String::from_utf8_lossy(unsafe { shim::borrow_c_string(reason) });
    abandon(|| excerpt(&text));

    let [function, data] = STATE.lock().hooks[HOOK].displaced;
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
    let _ = writeln!(std::io::stderr(), "LLVM ERROR: {text}");
    if HOOK == ALLOCATION {
        std::process::abort();
    }
}
