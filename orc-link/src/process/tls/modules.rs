//! The thread-local blocks of the executable and its shared libraries.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;

use libc::{PT_GNU_RELRO, PT_TLS, dl_phdr_info};
use orc_core::fork;

use super::{arch, glibc};

/// A loaded ELF file that has thread-local variables.
pub(super) struct Module {
    pub(super) path: String,
    is_executable: bool,
    /// The loader's number for its block, which passes to another module after `dlclose`.
    pub(super) id: usize,
    /// How many modules had been unloaded when this one was found.
    pub(super) unloads: u64,
    /// The initial values that each new thread copies.
    pub(super) template: Range<usize>,
    /// What the loader made read-only after relocating it.
    pub(super) relro: Range<usize>,
    /// The block's distance from the thread pointer, if that is the same in every thread.
    pub(super) fixed_offset: Option<i64>,
}

impl Module {
    /// The module whose copy for this thread holds `address`, and the offset in that copy.
    pub(super) fn with_thread_local(address: usize) -> Option<(Self, usize)> {
        let mut search = Search { address, found: None };
        // A child of `fork` would inherit the lock that this takes.
        // SAFETY: `visit` is given the `Search` that it expects.
        fork::uninterrupted(|| unsafe {
            libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast())
        });
        let (mut module, copy) = search.found?;

        // Outside the iteration, which holds a lock that ranks below the one taken here.
        let here = copy.wrapping_sub(arch::thread_pointer()) as i64;
        let is_fixed =
            module.is_executable || glibc::static_block_offset(module.template.start) == Some(here);
        module.fixed_offset = is_fixed.then_some(here);
        Some((module, address - copy))
    }
}

struct Search {
    address: usize,
    /// The module, and where this thread's copy starts.
    found: Option<(Module, usize)>,
}

unsafe extern "C" fn visit(info: *mut dl_phdr_info, _size: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader describes a module, and hands back the pointer that it was given.
    let (info, search) = unsafe { (&*info, &mut *search.cast::<Search>()) };
    // SAFETY: the module's program headers are mapped, and its name is a C string.
    let (headers, path) = unsafe {
        let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        (headers, CStr::from_ptr(info.dlpi_name))
    };
    let header = |kind| headers.iter().find(|header| header.p_type == kind);
    let loaded = |start: u64, size: u64| {
        let start = info.dlpi_addr.wrapping_add(start) as usize;
        start..start + size as usize
    };

    let copy = info.dlpi_tls_data.addr();
    let Some(block) = header(PT_TLS) else { return 0 };
    if copy == 0 || !(copy..copy + block.p_memsz as usize).contains(&search.address) {
        return 0;
    }
    let module = Module {
        path: path.to_string_lossy().into_owned(),
        is_executable: info.dlpi_phdr.cast() == executable_headers(),
        id: info.dlpi_tls_modid,
        unloads: info.dlpi_subs,
        template: loaded(block.p_vaddr, block.p_filesz),
        relro: header(PT_GNU_RELRO).map_or(0..0, |relro| loaded(relro.p_vaddr, relro.p_memsz)),
        fixed_offset: None,
    };
    search.found = Some((module, copy));
    1
}

/// This thread's copy of a module's block, which the loader allocates if need be.
///
/// # Safety
///
/// `id` must belong to a module that is still loaded.
pub(super) unsafe fn this_threads_copy(id: usize) -> Option<NonNull<u8>> {
    unsafe extern "C" {
        fn __tls_get_addr(index: &[usize; 2]) -> *mut u8;
    }
    // SAFETY: the caller vouches for the module.
    NonNull::new(unsafe { __tls_get_addr(&[id, 0]) })
}

/// The executable or shared library that has `address` in one of its segments.
///
/// The loader knows the arenas of JIT code too, but they have no name.
pub(super) fn containing(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the address is only compared, and success fills `info`, whose name is a C string.
    unsafe {
        let info = (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init());
        info.filter(|info| *info.dli_fname != 0)
    }
}

/// The executable's program headers.
fn executable_headers() -> *const c_void {
    // SAFETY: always safe to call.
    unsafe { libc::getauxval(libc::AT_PHDR) as *const c_void }
}
