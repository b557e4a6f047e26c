//! What is set up once for the process, and what happens when a thread ends.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::{arch, blocks, destructors, threads};

const NO_KEY: libc::pthread_key_t = !0;

/// The key whose destructor tells us that a thread is ending.
static EXIT_KEY: AtomicU32 = AtomicU32::new(NO_KEY);

/// Readies the entry points. No lock of ours may be held.
///
/// Threads that race all do the work. One that waited for another might hold the loader's lock,
/// which that other needs.
pub(super) fn install() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.load(Acquire) {
        arch::prepare();
        threads::place_slot();
        exit_key();
        INSTALLED.store(true, Release);
    }
}

/// Asks to be told when this thread ends. If the process is out of keys, clean-up comes later.
pub(super) fn watch_this_thread() {
    if let Some(key) = exit_key() {
        // SAFETY: the key is never deleted, and its value only has to be other than null.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
}

fn exit_key() -> Option<libc::pthread_key_t> {
    if EXIT_KEY.load(Acquire) == NO_KEY {
        // Threads will call this library when they end.
        orc_core::process::stay_loaded();
        let mut key = NO_KEY;
        // SAFETY: the destructor stays loaded, and a key that lost the race is known to nobody.
        unsafe {
            if libc::pthread_key_create(&mut key, Some(thread_ends)) == 0
                && EXIT_KEY.compare_exchange(NO_KEY, key, AcqRel, Acquire).is_err()
            {
                libc::pthread_key_delete(key);
            }
        }
    }
    Some(EXIT_KEY.load(Acquire)).filter(|&key| key != NO_KEY)
}

/// Runs after the destructors of the thread's variables, among those of other keys.
extern "C" fn thread_ends(_: *mut c_void) {
    destructors::release_stranded();
    blocks::thread_ends();
}
