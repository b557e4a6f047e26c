//! What a static link would have added to a program, and so the loader may not know.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orc_core::fork::Lock;
use orc_core::{Address, ExecutorError};

use super::{Query, darwin};
use crate::process::loader::{self, SharedObject};
use crate::process::{arch, exit, stubs, tls};

/// Looks a name up among functions that the static linker has put into this program.
macro_rules! linked {
    ($name:expr, [$($function:ident),* $(,)?]) => {{
        // Only the addresses are taken, so the signatures do not matter.
        #[allow(clashing_extern_declarations)]
        unsafe extern "C" {
            $(fn $function();)*
        }
        [$((stringify!($function), $function as *const ())),*]
            .into_iter()
            .find(|(name, _)| name.as_bytes() == $name)
            .map(|(_, function)| Address::from_ptr(function))
    }};
}

/// Our own version of a function, for those whose usual one knows nothing of JIT code.
pub(super) fn replacement(name: &CStr) -> Option<Address> {
    match name.to_bytes() {
        b"__tls_get_addr" => Some(tls::tls_get_addr()),
        b"__cxa_thread_atexit" | b"__cxa_thread_atexit_impl" => Some(tls::thread_atexit()),
        b"__cxa_atexit" => Some(Address::from_ptr(exit::register as *const ())),
        name => stubs::signals::replacement(name),
    }
}

/// The address of a function that nobody interposes.
pub(super) fn inside_libc() -> Address {
    Address::from_ptr(libc::gnu_get_libc_version as *const ())
}

/// Finds a symbol that is not in the global scope.
pub(super) fn find(query: Query<'_>) -> Result<Option<Address>, ExecutorError> {
    let query = Query { name: darwin::usual_name(query.name), ..query };
    let name = query.name.to_bytes();
    let found = replacement(query.name).or_else(|| match name {
        _ if name.starts_with(b"__atomic_") || name.starts_with(b"atomic_") => ATOMIC.find(query),
        // A mangled name is in none of these libraries, and is the commonest miss.
        [b'_', b'Z' | b'R', ..] => None,
        [b'_', ..] => GCC.find(query).or_else(|| MATH.find(query)),
        _ => MATH.find(query),
    });
    match found {
        None if query.version.is_none() => linked(name)
            .or_else(|| darwin::find(name))
            .map_or_else(|| arch::builtin(name), |it| Ok(Some(it))),
        found => Ok(found),
    }
}

fn linked(name: &[u8]) -> Option<Address> {
    let name = if name == b"__stack_chk_fail_local" { b"__stack_chk_fail" } else { name };
    // Rust's compiler builtins: those that libgcc lacks, or lacked before version 12.
    linked!(name, [__mulosi4, __mulodi4, __muloti4, __gnu_h2f_ieee, __gnu_f2h_ieee])
        .or_else(|| linked!(name, [__extendhfsf2, __extendhfdf2, __extendhftf2]))
        .or_else(|| linked!(name, [__truncsfhf2, __truncdfhf2, __trunctfhf2]))
        .or_else(|| linked!(name, [rust_eh_personality, __stack_chk_fail]))
        // Before version 2.33, glibc had these in its static archive only.
        .or_else(|| linked!(name, [stat, fstat, lstat, fstatat, mknod, mknodat]))
        .or_else(|| linked!(name, [stat64, fstat64, lstat64, fstatat64]))
}

static GCC: SystemLibrary = SystemLibrary::new(loader::LIBGCC);
static ATOMIC: SystemLibrary = SystemLibrary::new(c"libatomic.so.1");
/// Code generators turn instructions such as `frem` into calls to this one.
static MATH: SystemLibrary = SystemLibrary::new(c"libm.so.6");

/// A library that is loaded when first searched, and then stays.
struct SystemLibrary {
    name: &'static CStr,
    loaded: Lock<Option<&'static SharedObject>>,
}

impl SystemLibrary {
    const fn new(name: &'static CStr) -> Self {
        Self { name, loaded: Lock::new(None) }
    }

    fn find(&self, query: Query<'_>) -> Option<Address> {
        let loaded = *self.loaded.lock();
        query.find_in(loaded.or_else(|| self.load())?.scope())
    }

    fn load(&self) -> Option<&'static SharedObject> {
        let path = Path::new(OsStr::from_bytes(self.name.to_bytes()));
        // SAFETY: the system's runtime libraries are safe to load.
        let object = unsafe { SharedObject::open(path) }.ok()?;
        let object = &*Box::leak(Box::new(object));
        *self.loaded.lock() = Some(object);
        Some(object)
    }
}
