//! The functions by which JIT code installs signal handlers.
//!
//! A first call allocates and takes locks, which the code that a signal interrupts may hold. So
//! these have a lazy handler produced, with all that it may call, before they install it.

use std::ffi::c_int;

use libc::sighandler_t;
use orc_core::Address;

/// `SIG_DFL`, `SIG_IGN` and their kin are below this.
const LOWEST_FUNCTION: sighandler_t = 4096;

fn prepare(handler: sighandler_t) {
    if handler >= LOWEST_FUNCTION {
        super::ahead::bind_with_callees(Address::new(handler as u64));
    }
}

/// Our version of a function that has the type of `signal`.
macro_rules! like_signal {
    ($name:ident) => {{
        unsafe extern "C" {
            fn $name(signal: c_int, handler: sighandler_t) -> sighandler_t;
        }
        unsafe extern "C" fn install(signal: c_int, handler: sighandler_t) -> sighandler_t {
            prepare(handler);
            // SAFETY: it is the caller's own request.
            unsafe { $name(signal, handler) }
        }
        install as *const ()
    }};
}

unsafe extern "C" fn sigaction(
    signal: c_int,
    action: *const libc::sigaction,
    previous: *mut libc::sigaction,
) -> c_int {
    if !action.is_null() {
        // SAFETY: the caller has set this field. It may have left others unset, or have passed one
        // record as both, so no reference is made.
        prepare(unsafe { (*action).sa_sigaction });
    }
    // SAFETY: it is the caller's own request.
    unsafe { libc::sigaction(signal, action, previous) }
}

/// What JIT code gets in place of the C library's function of this name.
pub(crate) fn replacement(name: &[u8]) -> Option<Address> {
    Some(Address::from_ptr(match name {
        b"sigaction" => sigaction as *const (),
        b"signal" | b"bsd_signal" | b"ssignal" => like_signal!(signal),
        b"sigset" => like_signal!(sigset),
        // What `signal` stands for in strict ISO C.
        #[cfg(target_os = "linux")]
        b"__sysv_signal" | b"sysv_signal" => like_signal!(sysv_signal),
        _ => return None,
    }))
}
