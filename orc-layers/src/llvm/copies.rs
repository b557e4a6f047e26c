//! Several copies of this crate in one process, as when two plugins each hold a JIT.
//!
//! They share LLVM's handlers and its registry of targets, and no static variable. So the first
//! copy to use LLVM looks after those for all of them. The others find it through LLVM's own table
//! of symbols.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, PoisonError};

use llvm_sys::support::{LLVMAddSymbol, LLVMSearchForAddressOfSymbol};
use llvm_sys::target::LLVM_InitializeAllTargetInfos;

use super::fatal::{self, Escape};
use super::shim;

/// What the first copy does for all. Each function is called inside the caller's
/// [`uninterrupted`](orc_core::fork::uninterrupted), so its locks are free in a child process.
#[repr(C)]
pub(super) struct Keeper {
    /// Sends this thread's fatal errors to the argument, and returns where they went before.
    pub(super) arrive: extern "C" fn(Escape) -> Option<Escape>,
    /// Undoes `arrive`, given its result.
    pub(super) depart: extern "C" fn(Option<Escape>),
    /// Calls a function that registers targets, which LLVM takes no lock for.
    pub(super) register: extern "C" fn(extern "C" fn()),
}

/// Copies may be of different versions, so the number changes whenever [`Keeper`] does.
const NAME: &CStr = c"orc-layers keeper 1";

static OURS: Keeper = Keeper { arrive: fatal::arrive, depart: fatal::depart, register };

pub(super) fn keeper() -> &'static Keeper {
    static FOUND: AtomicPtr<Keeper> = AtomicPtr::new(ptr::null_mut());
    if FOUND.load(Acquire).is_null() {
        // Others may come to call this copy, and LLVM keeps a record of the election in it.
        orc_core::process::stay_loaded();
        // SAFETY: this copy stays loaded, and the shim is never given another function.
        FOUND.store(unsafe { shim::orc_create_once(elect) }.cast(), Release);
    }
    // SAFETY: it is the static variable of a copy that stays loaded.
    unsafe { &*FOUND.load(Acquire) }
}

/// Finds the keeper, which is this copy if there is none. No other copy does so meanwhile.
extern "C" fn elect() -> *mut c_void {
    // SAFETY: the name is a C string, and LLVM only stores the address. While there is no keeper,
    // no thread of any copy is in LLVM to read the list of targets.
    unsafe {
        if LLVMSearchForAddressOfSymbol(NAME.as_ptr()).is_null() {
            // LLVM puts a target on its list before filling it in, and reads that list with no
            // lock. So all are listed now, and only their back ends are left until they are wanted.
            LLVM_InitializeAllTargetInfos();
            LLVMAddSymbol(NAME.as_ptr(), ptr::from_ref(&OURS).cast_mut().cast());
        }
        LLVMSearchForAddressOfSymbol(NAME.as_ptr())
    }
}

extern "C" fn register(targets: extern "C" fn()) {
    static LOCK: Mutex<()> = Mutex::new(());
    let _held = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    targets();
}
