//! Thread-local storage for JIT code.
//!
//! An object's thread-local variables form a *block*, of which every thread has a *copy*. Compiled
//! code reaches the copy in one of three ways, and all must arrive at the same bytes:
//!
//! - it passes an [`index`] to [`__tls_get_addr`](tls_get_addr) (general and local dynamic);
//! - it calls the resolver in a [`descriptor`] (TLSDESC);
//! - it adds a [constant](thread_pointer_offset) to the thread pointer (initial and local exec).
//!
//! The first two read a per-thread table of copies, which a thread fills on first access. The
//! third runs none of our code, so the block must be *static*: it lies in a [`reserve`] that the C
//! library gives every thread, and is initialised in all threads at once. The host's modules are
//! blocks too, whose copies belong to the C library.
//!
//! As with the system's loader, a thread's first access to a block allocates, and so must not come
//! from a signal handler.

mod blocks;
mod destructors;
mod glibc;
mod hooks;
mod modules;
mod newborn;
mod reserve;
mod surplus;
mod threads;

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use orc_core::{Address, ExecutorError, Extent, ThreadLocal, ThreadLocalBlock};

pub(crate) use destructors::thread_atexit;
use modules::Module;

use super::errno;

/// Makes a block whose copies have the given size and alignment.
pub(crate) fn create_block(extent: Extent) -> Result<Box<dyn ThreadLocalBlock>, ExecutorError> {
    hooks::install();
    Ok(Box::new(blocks::JitBlock::new(extent)?))
}

/// The host's thread-local variable whose copy for this thread is at `address`.
pub(crate) fn host_variable(address: Address) -> Option<ThreadLocal> {
    let (module, offset) = Module::with_thread_local(address.as_ptr::<u8>().addr())?;
    let offset = u32::try_from(offset).ok()?;
    hooks::install();
    Some(ThreadLocal { block: blocks::adopt(module), offset })
}

/// The two words that [`tls_get_addr`] takes a pointer to.
pub(crate) fn index(variable: ThreadLocal) -> Result<[u64; 2], ExecutorError> {
    blocks::fixed_offset(variable.block)?;
    Ok([variable.block.into(), variable.offset.into()])
}

/// The two words of a TLS descriptor. They stay valid if the block becomes static later.
pub(crate) fn descriptor(variable: ThreadLocal) -> Result<[u64; 2], ExecutorError> {
    let offset = u64::from(variable.offset);
    Ok(match blocks::fixed_offset(variable.block)? {
        Some(start) => [
            Address::from_ptr(arch::resolve_static as *const ()).get(),
            offset.wrapping_add_signed(start),
        ],
        None => [
            Address::from_ptr(arch::resolve_dynamic as *const ()).get(),
            offset << 32 | u64::from(variable.block),
        ],
    })
}

/// The variable's distance from the thread pointer. Makes its block static if it is not.
pub(crate) fn thread_pointer_offset(variable: ThreadLocal) -> Result<i64, ExecutorError> {
    Ok(blocks::make_static(variable.block)? + i64::from(variable.offset))
}

/// What JIT code calls as `__tls_get_addr`.
pub(crate) fn tls_get_addr() -> Address {
    Address::from_ptr(arch::get_address as *const ())
}

/// Where the entry points go when the thread's table lacks the block.
///
/// There is nobody to report to if the block is gone or memory has run out. The answer is then a
/// null pointer, so that the access faults and damages nothing.
extern "C" fn first_access(block: u32, offset: usize) -> *mut u8 {
    let copy = errno::preserving(|| blocks::this_threads_copy(block));
    copy.map_or(std::ptr::null_mut(), |copy| copy.as_ptr().wrapping_add(offset))
}

/// Why a block cannot be static.
#[derive(Debug, thiserror::Error)]
enum NotStatic {
    #[error("a thread is already using its own copy of the variable")]
    InUse,
    #[error("{0} was loaded after start-up, and its variables are allocated thread by thread")]
    DynamicLibrary(String),
    #[error(
        "{size} bytes do not fit in the static reserve, which has {free} of {total} bytes free \
         (ORC_STATIC_TLS_BYTES sets its size when the JIT is built)"
    )]
    Full { size: usize, free: usize, total: usize },
    #[error("the variables are aligned to {needed} bytes, and the static reserve only to {limit}")]
    Alignment { needed: usize, limit: usize },
    #[error(
        "this C library's list of threads has an unknown form (glibc 2.34 is the oldest known)"
    )]
    UnknownThreads,
    #[error("the initial values of the static reserve cannot be written: {0}")]
    ReadOnly(std::io::Error),
    #[error(
        "the JIT was loaded by dlopen, and the loader has no static storage to spare \
         (the tunable glibc.rtld.optional_static_tls gives it more): {0}"
    )]
    NoSurplus(std::io::Error),
}

impl From<NotStatic> for ExecutorError {
    fn from(reason: NotStatic) -> Self {
        Self::NoStaticThreadLocal { reason: reason.to_string() }
    }
}
