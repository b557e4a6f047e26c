//! The system's dynamic loader.
//!
//! It has locks of its own, under which it runs constructors that may use a JIT. So nothing here
//! may be called while holding a [`Lock`](orc_core::fork::Lock).

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use orc_core::{Address, fork};

pub(super) const LIBGCC: &CStr = c"libgcc_s.so.1";

/// The start of the loader's record of an object, as `<link.h>` declares it.
#[repr(C)]
struct LinkMap {
    displacement: usize,
    name: *mut c_char,
    dynamic_section: *const c_void,
}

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
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // Binding lazily would turn a missing function into a crash at its first call.
        // SAFETY: as the caller promises.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        NonNull::new(handle).map(Self).ok_or_else(take_error)
    }

    pub(super) fn already_loaded(name: &CStr) -> Option<Self> {
        // SAFETY: nothing is loaded, so nothing runs.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        NonNull::new(handle).map(Self)
    }

    /// The object's symbols, followed by those of its dependencies.
    pub(super) fn scope(&self) -> Scope<'_> {
        Scope(self.0.as_ptr(), PhantomData)
    }

    fn link_map(&self) -> *const LinkMap {
        let mut map = std::ptr::null::<LinkMap>();
        // SAFETY: this request stores one pointer, and cannot fail for an open handle.
        unsafe { libc::dlinfo(self.0.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) };
        map
    }

    /// How far the object lies from the addresses in its file.
    pub(super) fn displacement(&self) -> usize {
        // SAFETY: the record lasts as long as the object.
        unsafe { (*self.link_map()).displacement }
    }

    /// Some address inside the object.
    pub(super) fn interior(&self) -> Address {
        // SAFETY: the record lasts as long as the object.
        Address::from_ptr(unsafe { (*self.link_map()).dynamic_section })
    }

    /// Makes the object nameless to debuggers and to `dl_iterate_phdr`.
    pub(super) fn erase_name(&mut self) {
        // SAFETY: the name is the loader's own copy on the heap. A thread that is reading it
        // finds a terminated string either way.
        unsafe { (*self.link_map()).name.write_volatile(0) };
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

    /// For a thread-local variable, the result is the calling thread's copy.
    pub(super) fn find(self, name: &CStr, version: Option<&CStr>) -> Option<Address> {
        // SAFETY: the handle is open, and the strings are terminated.
        let found = unsafe {
            match version {
                Some(version) => libc::dlvsym(self.0, name.as_ptr(), version.as_ptr()),
                None => libc::dlsym(self.0, name.as_ptr()),
            }
        };
        (!found.is_null()).then(|| Address::from_ptr(found))
    }
}

/// A loadable segment of some object.
pub(super) struct LoadedSegment {
    range: Range<Address>,
    /// The same for all the segments of one object.
    pub(super) object: usize,
    pub(super) is_executable: bool,
}

/// The segments of all loaded objects at one moment.
pub(super) struct LoadedSegments(Vec<LoadedSegment>);

impl LoadedSegments {
    pub(super) fn now() -> Self {
        unsafe extern "C" fn visit(
            info: *mut libc::dl_phdr_info,
            _: usize,
            segments: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a valid description, and the vector below.
            let (info, segments) = unsafe { (&*info, &mut *segments.cast::<Vec<LoadedSegment>>()) };
            // SAFETY: an object has as many program headers as the loader says.
            let headers =
                unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            segments.extend(headers.iter().filter(|it| it.p_type == libc::PT_LOAD).map(|header| {
                let start = Address::new(info.dlpi_addr) + header.p_vaddr;
                LoadedSegment {
                    range: start..start + header.p_memsz,
                    object: info.dlpi_phdr.addr(),
                    is_executable: header.p_flags & libc::PF_X != 0,
                }
            }));
            0
        }

        let mut segments = Vec::<LoadedSegment>::with_capacity(128);
        // A child of `fork` would inherit the lock that this takes.
        // SAFETY: `visit` gets the vector that it expects.
        fork::uninterrupted(|| unsafe {
            libc::dl_iterate_phdr(Some(visit), (&raw mut segments).cast())
        });
        Self(segments)
    }

    pub(super) fn holding(&self, address: Address) -> Option<&LoadedSegment> {
        self.0.iter().find(|segment| segment.range.contains(&address))
    }
}
