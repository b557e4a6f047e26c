//! LLVM contexts, shared between threads under a lock.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::{fmt, ptr};

use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMContextRef, LLVMDiagnosticInfoRef};
use llvm_sys::{LLVMContext, LLVMDiagnosticSeverity};
use orc_core::fork;

use super::{enter, shim};
use crate::error::excerpt;
use crate::{Error, Pool, Pooled};

/// Making a context costs a tenth of what a tiny module does, so more would gain nothing.
const MAX_USES: u64 = 64;

/// An LLVM context, which owns the types and constants of the modules in it.
///
/// Clones share one context, and it lives as long as any clone or module does. One thread uses it
/// at a time, so modules compile in parallel only if they are in different contexts. LLVM frees no
/// type or constant before its context, so one that is kept for module after module grows without
/// limit. A [pooled](Self::pooled) one does not.
#[derive(Clone, Default)]
pub struct Context {
    shared: Arc<Shared>,
    /// Returns it to its pool with the last clone.
    _lease: Option<Arc<Pooled<Context>>>,
}

/// The lock orders all access to `raw` and `abandoned`.
#[derive(Default)]
struct Shared {
    /// Taken only inside [`fork::uninterrupted`], so that it is free in a child process.
    lock: Mutex<()>,
    /// The thread that holds the lock, or zero.
    holder: AtomicUsize,
    /// Null until first used.
    raw: AtomicPtr<LLVMContext>,
    abandoned: AtomicBool,
}

impl Context {
    /// An empty context.
    pub fn new() -> Self {
        Self::default()
    }

    /// A context from a pool that the process shares: see [`from_pool`](Self::from_pool).
    pub fn pooled() -> Self {
        static POOL: LazyLock<Pool<Context>> = LazyLock::new(Pool::default);
        Self::from_pool(fork::uninterrupted(|| &*POOL))
    }

    /// A context that goes back to `pool` with its last clone or module, and is retired after it has
    /// been lent 64 times. At the pool's limit, this waits for a module to be compiled or dropped.
    ///
    /// It may hold the named structures of earlier modules, in which case LLVM renames new ones.
    pub fn from_pool(pool: &Pool<Context>) -> Self {
        loop {
            let mut lease = pool.get(Self::new);
            let is_abandoned = lease.shared.abandoned.load(Relaxed);
            if is_abandoned || Pooled::uses(&lease) >= MAX_USES {
                Pooled::retire(&mut lease);
            }
            if !is_abandoned {
                return Self { shared: Arc::clone(&lease.shared), _lease: Some(Arc::new(lease)) };
            }
        }
    }

    /// Takes over a context, and disposes of it with the last clone or module.
    ///
    /// # Safety
    ///
    /// `raw` is a context that nothing else will dispose of, which rules out LLVM's global one.
    /// While another thread may be using it through this crate, it is used only inside
    /// [`with_raw`](Self::with_raw).
    pub unsafe fn from_raw(raw: LLVMContextRef) -> Self {
        let context = Self::new();
        context.shared.raw.store(raw, Relaxed);
        context
    }

    /// Locks the context and calls `work` with its handle, on a large stack.
    ///
    /// `work` may use this context and its modules through this crate as well. While it calls LLVM
    /// itself, it must hold nothing whose destructor is needed for soundness, such as a scope of
    /// threads or a pinned value.
    ///
    /// # Errors
    ///
    /// [`Error::Diagnostic`] if LLVM reports an error meanwhile. [`Error::Fatal`] if a call that
    /// `work` makes to LLVM ends in a fatal error: `work` then stops there without running its
    /// destructors, and from then on the context gives [`Error::ContextAbandoned`].
    pub fn with_raw<R>(&self, work: impl FnOnce(LLVMContextRef) -> R) -> orc_core::Result<R> {
        self.enter(|raw| Ok(work(raw))).map_err(|error| error.blame("LLVM context"))
    }

    /// Whether there is a clone of it.
    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.shared) > 1
    }

    pub(super) fn enter<R>(
        &self,
        work: impl FnOnce(LLVMContextRef) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let shared = &*self.shared;
        fork::uninterrupted(|| {
            let _held = shared.hold();
            if shared.abandoned.load(Relaxed) {
                return Err(Error::ContextAbandoned);
            }
            let mut diagnostic = None;
            // Out here it is dropped after a fatal error too, as an enclosing call may go on.
            let mut listener = None;
            let result = enter(|| {
                let raw = shared.get_or_create();
                // SAFETY: the context is locked, and `diagnostic` is left alone until the drop.
                listener = Some(unsafe { Listener::new(raw, &raw mut diagnostic) });
                work(raw)
            });
            drop(listener);
            if let Err(Error::Fatal { .. }) = result {
                shared.abandoned.store(true, Relaxed);
            }
            // LLVM carries on after most errors, so the first is the cause of whatever followed.
            match (diagnostic, result) {
                (None, result) => result?,
                (Some(reason), Err(_)) => Err(Error::Fatal { reason }),
                (Some(message), Ok(_)) => Err(Error::Diagnostic { message }),
            }
        })
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.shared.raw).finish()
    }
}

impl Shared {
    /// Takes the lock, unless this thread has it already.
    fn hold(&self) -> Option<Held<'_>> {
        thread_local!(static THREAD: u8 = const { 0 });
        let this_thread = THREAD.with(|marker| ptr::from_ref(marker).addr());
        (self.holder.load(Relaxed) != this_thread).then(|| {
            let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
            self.holder.store(this_thread, Relaxed);
            Held { holder: &self.holder, _guard: guard }
        })
    }

    fn get_or_create(&self) -> LLVMContextRef {
        if self.raw.load(Relaxed).is_null() {
            // SAFETY: creating a context has no preconditions.
            self.raw.store(unsafe { LLVMContextCreate() }, Relaxed);
        }
        self.raw.load(Relaxed)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let raw = *self.raw.get_mut();
        if !raw.is_null() && !*self.abandoned.get_mut() {
            // SAFETY: this was the last reference. If there is no stack, the context leaks.
            let _ = enter(|| unsafe { LLVMContextDispose(raw) });
        }
    }
}

struct Held<'a> {
    holder: &'a AtomicUsize,
    _guard: MutexGuard<'a, ()>,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.holder.store(0, Relaxed);
    }
}

/// Records a context's first error. Left to itself, LLVM prints diagnostics and exits on errors.
struct Listener {
    context: LLVMContextRef,
    previous: (llvm_sys::LLVMDiagnosticHandler, *mut c_void),
}

impl Listener {
    /// # Safety
    ///
    /// The context and `first_error` are the listener's to use for as long as it lives.
    unsafe fn new(context: LLVMContextRef, first_error: *mut Option<String>) -> Self {
        extern "C" fn record(diagnostic: LLVMDiagnosticInfoRef, first_error: *mut c_void) {
            // SAFETY: LLVM passes a live diagnostic, and the pointer that it was given.
            unsafe {
                let first_error = &mut *first_error.cast::<Option<String>>();
                let severity = LLVMGetDiagInfoSeverity(diagnostic);
                if severity == LLVMDiagnosticSeverity::LLVMDSError && first_error.is_none() {
                    let message = shim::take_message(LLVMGetDiagInfoDescription(diagnostic));
                    *first_error = message.as_deref().map(excerpt);
                }
            }
        }
        // SAFETY: the caller lends the context.
        unsafe {
            let previous = (
                LLVMContextGetDiagnosticHandler(context),
                LLVMContextGetDiagnosticContext(context),
            );
            LLVMContextSetDiagnosticHandler(context, Some(record), first_error.cast());
            Self { context, previous }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // SAFETY: the context is still lent, and gets back the handler that it had. That only
        // stores two words, and so suits an abandoned context too.
        unsafe { LLVMContextSetDiagnosticHandler(self.context, self.previous.0, self.previous.1) };
    }
}
