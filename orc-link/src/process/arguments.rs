//! The `argc`, `argv` and `envp` of constructors and `main`.

use std::ffi::{CString, c_char};
use std::os::unix::ffi::OsStringExt;

use orc_core::fork::Lock;

/// An argument vector. It is never freed, because a program may keep `argv` for as long as it runs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arguments {
    count: usize,
    vector: usize,
}

impl Arguments {
    pub(super) fn new(arguments: impl IntoIterator<Item = CString>) -> Self {
        let strings = arguments.into_iter().map(CString::into_raw);
        let vector = strings.chain([std::ptr::null_mut()]).collect::<Vec<_>>().leak();
        Self { count: vector.len() - 1, vector: vector.as_mut_ptr().expose_provenance() }
    }

    /// A copy of the process's own, which the program may change without harming the host.
    pub(super) fn of_process() -> Self {
        static COPY: Lock<Option<Arguments>> = Lock::new(None);
        *COPY.lock().get_or_insert_with(|| {
            Self::new(std::env::args_os().filter_map(|text| CString::new(text.into_vec()).ok()))
        })
    }

    /// The three arguments, with the environment as it is now.
    pub(super) fn with_environment(self) -> [usize; 3] {
        [self.count, self.vector, environment().expose_provenance()]
    }
}

#[cfg(target_os = "linux")]
fn environment() -> *mut *mut c_char {
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }
    // SAFETY: whoever changes the environment must keep other threads from reading it.
    unsafe { environ }
}

/// Only a main program can refer to `environ` there.
#[cfg(target_os = "macos")]
fn environment() -> *mut *mut c_char {
    // SAFETY: whoever changes the environment must keep other threads from reading it.
    unsafe { *libc::_NSGetEnviron() }
}
