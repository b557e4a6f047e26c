//! The system's dynamic loader.
//!
//! It has locks of its own, under which it runs constructors that may use a JIT. So nothing here
//! may be called while holding a [`Lock`](orc_core::fork::Lock).

#[cfg(target_os = "linux")]
mod glibc;

use std::ffi::{CStr, CString, c_int, c_void};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use orc_core::Address;

#[cfg(target_os = "linux")]
pub(super) use self::glibc::{LIBGCC, LoadedSegments, for_each_object};

/// A loaded shared object, released when dropped.
pub(super) struct SharedObject(NonNull<c_void>);

// SAFETY: the loader's functions may be given a handle from any thread.
unsafe impl Send for SharedObject {}
// SAFETY: likewise.
unsafe impl Sync for SharedObject {}

impl SharedObject {
    /// Loads an object without adding its symbols to the global scope, or says why it cannot.
    ///
    /// # Safety
    ///
    /// The object's constructors run now, and its destructors when it is dropped.
    pub(super) unsafe fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: as the caller promises.
        unsafe { Self::open_with(path, libc::RTLD_LOCAL) }
    }

    /// The same, with other flags of `dlopen`.
    ///
    /// # Safety
    ///
    /// As for [`open`](Self::open).
    pub(super) unsafe fn open_with(path: &Path, flags: c_int) -> Result<Self, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // Binding lazily would turn a missing function into a crash at its first call.
        // SAFETY: as the caller promises.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | flags) };
        NonNull::new(handle).map(Self).ok_or_else(take_error)
    }

    /// The object's symbols, followed by those of its dependencies.
    pub(super) fn scope(&self) -> Scope<'_> {
        Scope(self.0.as_ptr(), PhantomData)
    }
}

impl Drop for SharedObject {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and whoever opened it accepted that destructors run.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

fn take_error() -> String {
    // SAFETY: the message is this thread's, and is copied before the loader is called again.
    unsafe { NonNull::new(libc::dlerror()).map(|text| CStr::from_ptr(text.as_ptr())) }
        .map_or_else(String::new, |text| text.to_string_lossy().into_owned())
}

/// A list of objects to search for symbols.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a>(*mut c_void, PhantomData<&'a SharedObject>);

impl Scope<'_> {
    /// What this library's own references are bound to.
    pub(super) const GLOBAL: Self = Self(libc::RTLD_DEFAULT, PhantomData);

    /// For a thread-local variable, Linux gives the calling thread's copy and macOS the descriptor.
    pub(super) fn find(self, name: &CStr, version: Option<&CStr>) -> Option<Address> {
        // SAFETY: the handle is open, and the strings are terminated.
        let found = unsafe {
            match version {
                #[cfg(target_os = "linux")]
                Some(version) => libc::dlvsym(self.0, name.as_ptr(), version.as_ptr()),
                #[cfg(target_os = "macos")]
                Some(_) => return None,
                None => libc::dlsym(self.0, name.as_ptr()),
            }
        };
        (!found.is_null()).then(|| Address::from_ptr(found))
    }
}
