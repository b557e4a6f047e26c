//! LLVM trusts its input, and some damaged bitcode crashes it. A library may not catch that; this
//! command owns its process, and can.

use std::ffi::c_int;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};

/// A crash may leave the allocator locked, and then not even an error can be reported.
const SECONDS_TO_REPORT: u32 = 10;

/// Turns crashes inside LLVM into errors. Those of the program still kill it.
pub(crate) fn report_those_of_llvm() {
    for signal in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV] {
        // SAFETY: an action of all zeros is valid, and so is the handler.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handle as extern "C" fn(c_int) as usize;
            // The handler may never return, and so must not leave the signal blocked.
            action.sa_flags = libc::SA_NODEFER;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

extern "C" fn handle(signal: c_int) {
    // SAFETY: the handler runs on the stack of the thread that crashed, and after an error the
    // command ends.
    unsafe {
        orc_jit::orc_layers::process::abandon_after_crash(|| _ = libc::alarm(SECONDS_TO_REPORT));
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
