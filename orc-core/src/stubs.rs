//! Functions whose code is chosen later, and can be changed.

use std::sync::Arc;

use crate::{Address, Error, Executor, ExecutorError, Name, Result, Symbol, Value};

/// A block of stubs, from [`Executor::create_stubs`](crate::Executor::create_stubs). Dropping it
/// frees them, so nothing may be running in one.
///
/// A stub is a function of any type that jumps to the address in its *slot*. At first that leads to
/// the block's [`FirstCall`].
pub trait Stubs: Send + Sync + 'static {
    /// The address of a stub, which never changes. Meaningless if there is no such stub.
    fn address(&self, index: usize) -> Address;

    /// The address of its slot: an aligned pointer, which the slot of the next stub follows.
    ///
    /// Code that calls through the slot skips the stub, on a first call too. What the slot holds
    /// changes, so it must be loaded for each call and not be taken for the function's address.
    fn slot(&self, index: usize) -> Address;

    /// Sends further calls to `target`. Other threads may be calling the stub meanwhile.
    ///
    /// # Safety
    ///
    /// `target` must be ready, fit the stub's callers, and stay for as long as they may run it.
    unsafe fn redirect(&self, index: usize, target: Address) -> Result<(), ExecutorError>;
}

/// Produces the functions behind a block of stubs. A closure that does what
/// [`target`](Self::target) does is one.
pub trait FirstCall: Send + Sync + 'static {
    /// Says where to go when the stub with this index is called and has no target yet.
    ///
    /// It runs on a large stack, while the caller's arguments and `errno` are kept safe. Every thread
    /// that calls before the slot is set runs it, so the work belongs in a lookup, which does it once.
    ///
    /// An executor may also run it ahead of any call, and then ignores an error.
    ///
    /// The address goes into the slot, unless the stub has been redirected meanwhile. An error goes
    /// to the block's [`FailureHandler`].
    fn target(&self, index: usize) -> Result<Address>;

    /// The stubs, of any block, that the function may call. Other addresses are ignored.
    ///
    /// When a stub is installed as a signal handler, the executor has these produced too.
    fn callees(&self, index: usize) -> Vec<Address> {
        let _ = index;
        Vec::new()
    }
}

impl<F: Fn(usize) -> Result<Address> + Send + Sync + 'static> FirstCall for F {
    fn target(&self, index: usize) -> Result<Address> {
        self(index)
    }
}

/// Where a first call goes on, with its arguments as they were.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    /// Here, and so do later calls. If the stub has been redirected meanwhile, that counts instead.
    Always(Address),
    /// Here, but the next call is a first call again.
    Once(Address),
}

/// Decides what becomes of a first call whose function cannot be produced.
///
/// By default the calling process prints the cause and aborts, much as when the system's loader
/// cannot bind a function. Nothing else is safe for every caller: there is no result to return, and
/// the caller may not be able to unwind.
#[derive(Clone, Default)]
pub struct FailureHandler(Option<Arc<Handle>>);

type Handle = dyn Fn(&Error) -> Option<Address> + Send + Sync;

impl FailureHandler {
    /// Has `handle` called for each call that fails. It may exit, panic, return `None` for the
    /// default, or return a function to be called instead, which may throw.
    ///
    /// It runs in the JIT's process. A panic unwinds into the stub's caller if that is there too,
    /// and otherwise counts as `None`.
    ///
    /// # Safety
    ///
    /// A function that it returns must be sound to call in place of the one that failed. If that
    /// throws, or `handle` panics, the callers must allow unwinding.
    pub unsafe fn new(handle: impl Fn(&Error) -> Option<Address> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(handle)))
    }

    /// For executors: where a call goes on, given what the [`FirstCall`] has returned. After an
    /// error, the calling process must end.
    pub fn land(&self, target: Result<Address>) -> Result<Landing> {
        target.map(Landing::Always).or_else(|error| {
            self.0.as_ref().and_then(|handle| handle(&error)).map(Landing::Once).ok_or(error)
        })
    }
}

/// Where a call of `symbol`, which errors know as `name`, must jump.
///
/// # Safety
///
/// The symbol must be ready, and if it is an indirect function, its resolver safe to run.
pub(crate) unsafe fn entry_point(
    name: &Name,
    symbol: &Symbol,
    executor: &dyn Executor,
) -> Result<Address> {
    match symbol.value() {
        Some(Value::Address(address)) => Ok(address),
        Some(Value::Indirect(resolver)) => {
            // SAFETY: as the caller promises.
            unsafe { executor.run_resolver(resolver) }.map_err(|cause| Error::failed(name, cause))
        }
        _ => Err(Error::NoAddress { name: name.clone() }),
    }
}

impl std::fmt::Debug for FailureHandler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FailureHandler").field("is_default", &self.0.is_none()).finish()
    }
}
