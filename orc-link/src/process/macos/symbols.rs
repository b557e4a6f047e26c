//! The symbols of this process and of dynamic libraries.
//!
//! Names have no leading underscore here, which is how `dlsym` takes them.

use std::ffi::{CStr, CString, c_char, c_int, c_ulong, c_void};
use std::mem::transmute;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orc_core::{Absolute, Address, ExecutorError, Flags, Library, Name, Value};

use super::tls;
use crate::process::loader::{Scope, SharedObject};
use crate::process::{exit, stubs, thread_locals};

unsafe extern "C" {
    fn getsegmentdata(header: *const c_void, name: *const c_char, size: &mut c_ulong) -> *mut u8;
    fn getsectiondata(
        header: *const c_void,
        segment: *const c_char,
        section: *const c_char,
        size: &mut c_ulong,
    ) -> *mut u8;
}

/// Our own version of a function, for those that know nothing of JIT code or that macOS lacks.
fn replacement(name: &[u8]) -> Option<Address> {
    let function = match name {
        b"_tlv_bootstrap" => tls::thunk as *const (),
        b"__cxa_thread_atexit" => tls::thread_atexit as _,
        b"__cxa_atexit" => exit::register as _,
        b"__register_atfork" => register_at_fork as _,
        b"__cxa_at_quick_exit" => register_at_quick_exit as _,
        _ => return stubs::signals::replacement(name),
    };
    Some(Address::from_ptr(function))
}

type Handler = Option<unsafe extern "C" fn()>;

/// macOS cannot withdraw the handlers below, so their code stays for good.
fn keep_for_ever(handle: Address) -> bool {
    thread_locals::claimant(handle).and_then(|code| code.upgrade()).map(std::mem::forget).is_some()
}

unsafe extern "C" fn register_at_fork(
    before: Handler,
    in_parent: Handler,
    in_child: Handler,
    handle: *const c_void,
) -> c_int {
    if !keep_for_ever(Address::from_ptr(handle)) {
        return libc::ENOMEM;
    }
    // SAFETY: the caller's request, whose code stays.
    unsafe { libc::pthread_atfork(before, in_parent, in_child) }
}

unsafe extern "C" fn register_at_quick_exit(handler: Handler, handle: *const c_void) -> c_int {
    // Only recent versions of macOS have it.
    let register = Scope::GLOBAL.find(c"at_quick_exit", None);
    // SAFETY: that is the function's type. This is the caller's request, whose code stays.
    register.filter(|_| keep_for_ever(Address::from_ptr(handle))).map_or(-1, |it| unsafe {
        transmute::<*mut (), unsafe extern "C" fn(Handler) -> c_int>(it.as_ptr())(handler)
    })
}

/// Works out what kind of symbol lies at `address`.
fn classify(address: Address) -> Absolute {
    // SAFETY: zeros are a valid record, which the call fills if it knows the address.
    let header = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address.as_ptr(), &mut info);
        info.dli_fbase
    };
    if header.is_null() {
        return Absolute::data(address);
    }
    let holds = |segment: &CStr, section: Option<&CStr>| {
        let (segment, mut size) = (segment.as_ptr(), 0);
        // SAFETY: the header is that of a loaded image, and the names are terminated.
        let start = Address::from_ptr(unsafe {
            match section {
                Some(section) => getsectiondata(header, segment, section.as_ptr(), &mut size),
                None => getsegmentdata(header, segment, &mut size),
            }
        });
        start != Address::NULL && (start..start + size).contains(&address)
    };
    if holds(c"__TEXT", None) && !holds(c"__TEXT", Some(c"__const")) {
        Absolute::function(address)
    } else if [c"__DATA", c"__DATA_DIRTY"].iter().any(|it| holds(it, Some(c"__thread_vars"))) {
        // For a thread-local variable, `dlsym` gives the descriptor.
        Absolute { value: Value::ThreadLocal(tls::host_variable(address)), flags: Flags::EXPORTED }
    } else {
        Absolute::data(address)
    }
}

fn find_each(names: &[Name], scope: Scope<'_>) -> Vec<Option<Absolute>> {
    let find = |name: &Name| match replacement(name.as_bytes()) {
        Some(ours) => Some(Absolute::function(ours)),
        None => {
            // The suffix asks for Darwin's own version of a function, and here there is no other.
            let name = name.as_bytes().strip_suffix(b"$darwin").unwrap_or(name.as_bytes());
            scope.find(&CString::new(name).ok()?, None).map(classify)
        }
    };
    let found = names.iter().map(find).collect();
    // The host must not find the message of a failed lookup waiting for it.
    // SAFETY: `dlerror` has no preconditions.
    unsafe { libc::dlerror() };
    found
}

/// Every image that is not hidden, in load order. `libSystem` has the compilers' runtime support.
pub(in crate::process) struct ProcessSymbols;

impl Library for ProcessSymbols {
    fn name(&self) -> Name {
        Name::new("<process>")
    }

    fn find(&self, names: &[Name]) -> Result<Vec<Option<Absolute>>, ExecutorError> {
        Ok(find_each(names, Scope::GLOBAL))
    }
}

/// A dynamic library and its dependencies.
pub(in crate::process) struct SharedLibrary {
    name: Name,
    pub(in crate::process) object: SharedObject,
}

impl SharedLibrary {
    /// # Safety
    ///
    /// The library's constructors run now, and its destructors when it is dropped.
    pub(in crate::process) unsafe fn open(path: &Path) -> Result<Self, ExecutorError> {
        // SAFETY: as the caller promises.
        let object = unsafe { SharedObject::open(path) }
            .map_err(|reason| ExecutorError::Library { path: path.to_owned(), reason })?;
        Ok(Self { name: Name::new(path.as_os_str().as_bytes()), object })
    }
}

impl Library for SharedLibrary {
    fn name(&self) -> Name {
        self.name.clone()
    }

    fn find(&self, names: &[Name]) -> Result<Vec<Option<Absolute>>, ExecutorError> {
        Ok(find_each(names, self.object.scope()))
    }
}
