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

use orc_core::{Address, Name};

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

    /// A symbol of the object itself, and not of its dependencies.
    pub(super) fn find_own(&self, name: &CStr) -> Option<Address> {
        let found = self.scope().find(name, None).filter(|&address| {
            let Some(file) = describe(address).map(|info| info.dli_fname) else { return false };
            // SAFETY: this object keeps the file loaded, and so nothing is loaded or run.
            let holder = unsafe { libc::dlopen(file, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            NonNull::new(holder).map(Self).is_some_and(|holder| holder.0 == self.0)
        });
        // The host must not find the message of a failed lookup waiting for it.
        take_error();
        found
    }
}

fn describe(address: Address) -> Option<libc::Dl_info> {
    let mut info = std::mem::MaybeUninit::uninit();
    // SAFETY: the address is only compared, and `info` is filled if it is found.
    unsafe { (libc::dladdr(address.as_ptr(), info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

/// The dynamic symbol that starts at `address`.
///
/// # Safety
///
/// The object that has the address, if any does, must stay loaded during the call.
pub(super) unsafe fn symbol_at(address: Address) -> Option<Name> {
    let info = describe(address)?;
    let is_start = info.dli_saddr == address.as_ptr() && !info.dli_sname.is_null();
    // SAFETY: the name is in the object that has the address, which stays until it is copied.
    is_start.then(|| Name::new(unsafe { CStr::from_ptr(info.dli_sname) }.to_bytes()))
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
