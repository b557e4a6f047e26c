//! Destructors of thread-local objects.
//!
//! Each goes on the C library's own list for the thread, so it runs when, and in the order that, a
//! native one would. What we add is that its code stays alive until then.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::io::Error;
use std::mem::ManuallyDrop;

use orc_core::{Address, Code, WeakCode};

use super::{hooks, modules};
use crate::process::thread_locals::claimant;
use crate::process::{errno, paging};

type Destructor = unsafe extern "C-unwind" fn(*mut c_void);

unsafe extern "C" {
    /// `module` is any address in the library that must stay loaded until `destructor` has run.
    fn __cxa_thread_atexit_impl(
        destructor: Destructor,
        object: *mut c_void,
        module: *const c_void,
    ) -> c_int;
}

thread_local! {
    /// The code of this thread's pending destructors, in the order of the C library's list. It has
    /// no destructor itself, so that it can be used to the end.
    static HELD: ManuallyDrop<RefCell<Vec<Code>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// What JIT code calls as `__cxa_thread_atexit` and `__cxa_thread_atexit_impl`.
pub(crate) fn thread_atexit() -> Address {
    Address::from_ptr(register as *const ())
}

struct Pending {
    destructor: Destructor,
    object: *mut c_void,
    code: WeakCode,
}

/// Refuses a destructor whose code nothing could keep alive, since it might run after that code is
/// unmapped. Likewise a native one never runs if it is registered by a static destructor.
unsafe extern "C" fn register(
    destructor: Destructor,
    object: *mut c_void,
    handle: *const c_void,
) -> c_int {
    const REFUSED: c_int = -1;
    errno::preserving(|| {
        let Some(code) = owner(handle) else {
            let is_native = |address| modules::containing(address).is_some();
            if !is_native(handle) || !is_native(destructor as *const c_void) {
                return REFUSED;
            }
            // SAFETY: the caller's request, which involves no JIT code.
            return unsafe { __cxa_thread_atexit_impl(destructor, object, handle) };
        };
        let Some(alive) = code.upgrade() else { return REFUSED };
        HELD.with(|held| held.borrow_mut().push(alive));
        hooks::watch_this_thread();
        let pending = Box::into_raw(Box::new(Pending { destructor, object, code }));
        // SAFETY: `run` takes a boxed `Pending`, and lies in the library that must stay loaded.
        unsafe { __cxa_thread_atexit_impl(run, pending.cast(), run as *const c_void) }
    })
}

/// The code that `handle` stands for.
///
/// Rust's `std` imports `__dso_handle` weakly, and what it passes is the address of a word that
/// holds the handle. The C library accepts that, as it does any address in the module.
fn owner(handle: *const c_void) -> Option<WeakCode> {
    claimant(Address::from_ptr(handle)).or_else(|| claimant(Address::new(read_word(handle)?)))
}

/// The word at a handle. The C library never reads one, so code may get away with a wild pointer.
fn read_word(address: *const c_void) -> Option<u64> {
    if address.addr() < paging::size() {
        return None;
    }
    let mut word = 0;
    let local = libc::iovec { iov_base: (&raw mut word).cast(), iov_len: size_of::<u64>() };
    let remote = libc::iovec { iov_base: address.cast_mut(), ..local };
    // SAFETY: the kernel checks the address, and `word` has room.
    match unsafe { libc::process_vm_readv(libc::gettid(), &local, 1, &remote, 1, 0) } {
        8 => Some(word),
        -1 if Error::last_os_error().raw_os_error() != Some(libc::EFAULT) => {
            // SAFETY: a sandbox forbids the call. By the ABI a handle lies in its module, which is
            // mapped, and whoever added code that breaks the ABI has vouched for it wrongly.
            Some(unsafe { address.cast::<u64>().read_unaligned() })
        }
        _ => None,
    }
}

unsafe extern "C-unwind" fn run(pending: *mut c_void) {
    // SAFETY: `register` boxed it, and the C library calls us once.
    let Pending { destructor, object, code } = *unsafe { Box::from_raw(pending.cast()) };
    let held = HELD.with(|held| held.borrow_mut().pop());
    if let Some(_alive) = held.or_else(|| code.upgrade()) {
        // SAFETY: the code asked for this call, and is still mapped.
        unsafe { destructor(object) };
    }
}

/// Lets go of the code of destructors that were registered after the thread had run its list.
///
/// Those run only if this thread goes on to end the process, and then only if their code is alive.
pub(super) fn release_stranded() {
    drop(HELD.with(|held| held.take()));
}
