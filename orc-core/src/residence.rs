//! Living in a shared library.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Keeps `dlclose` from unmapping the shared library that this crate is part of, if it is in one.
///
/// Call it before handing the process a pointer to a function that cannot be taken back, or making
/// what may start a thread that nobody joins. Making a [`Session`](crate::Session) does. The first
/// call takes the loader's lock, so no [`Lock`](crate::fork::Lock) may be held.
#[inline]
pub fn stay_loaded() {
    // Not a `Once`: a thread that waited for another might hold the loader's lock.
    static IS_PINNED: AtomicBool = AtomicBool::new(false);
    if !IS_PINNED.load(Acquire) {
        pin();
        IS_PINNED.store(true, Release);
    }
}

#[cold]
fn pin() {
    let Some(ours) = file_containing(pin as *const c_void) else { return };
    // The loader knows the executable only by `argv[0]`, and would search for a file of that name.
    #[cfg(target_os = "linux")]
    {
        // SAFETY: always safe to call.
        let headers = unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void;
        if file_containing(headers).is_some_and(|program| program.dli_fbase == ours.dli_fbase) {
            return;
        }
    }
    // SAFETY: the name is a C string, and nothing is loaded.
    unsafe {
        libc::dlopen(ours.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE)
    };
}

fn file_containing(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the address is only compared, and success fills `info`.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}
