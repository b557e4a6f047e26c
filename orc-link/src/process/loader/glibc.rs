//! What only glibc's loader offers.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::ptr::NonNull;

use orc_core::{Address, fork};

use super::SharedObject;

pub(in crate::process) const LIBGCC: &CStr = c"libgcc_s.so.1";

/// The start of the loader's record of an object, as `<link.h>` declares it.
#[repr(C)]
struct LinkMap {
    displacement: usize,
    name: *mut c_char,
    dynamic_section: *const c_void,
}

impl SharedObject {
    pub(in crate::process) fn already_loaded(name: &CStr) -> Option<Self> {
        // SAFETY: nothing is loaded, so nothing runs.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        NonNull::new(handle).map(Self)
    }

    fn link_map(&self) -> *const LinkMap {
        let mut map = std::ptr::null::<LinkMap>();
        // SAFETY: this request stores one pointer, and cannot fail for an open handle.
        unsafe { libc::dlinfo(self.0.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) };
        map
    }

    /// How far the object lies from the addresses in its file.
    pub(in crate::process) fn displacement(&self) -> usize {
        // SAFETY: the record lasts as long as the object.
        unsafe { (*self.link_map()).displacement }
    }

    /// Some address inside the object.
    pub(in crate::process) fn interior(&self) -> Address {
        // SAFETY: the record lasts as long as the object.
        Address::from_ptr(unsafe { (*self.link_map()).dynamic_section })
    }

    /// Makes the object nameless to debuggers and to `dl_iterate_phdr`.
    pub(in crate::process) fn erase_name(&mut self) {
        // SAFETY: the name is the loader's own copy on the heap. A thread that is reading it
        // finds a terminated string either way.
        unsafe { (*self.link_map()).name.write_volatile(0) };
    }
}

type Visitor<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info, &[libc::Elf64_Phdr]);

/// Shows `visitor` every loaded object, with its program headers.
pub(in crate::process) fn for_each_object(mut visitor: Visitor<'_>) {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the visitor below.
        let (info, visitor) = unsafe { (&*info, &mut *to.cast::<Visitor<'_>>()) };
        // SAFETY: an object has as many program headers as the loader says.
        visitor(info, unsafe {
            std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into())
        });
        0
    }

    // A child of `fork` would inherit the lock that this takes.
    // SAFETY: `visit` gets the visitor that it expects.
    fork::uninterrupted(|| unsafe {
        libc::dl_iterate_phdr(Some(visit), (&raw mut visitor).cast())
    });
}

/// A loadable segment of some object.
pub(in crate::process) struct LoadedSegment {
    range: Range<Address>,
    /// The same for all the segments of one object.
    pub(in crate::process) object: usize,
    pub(in crate::process) is_executable: bool,
}

/// The segments of all loaded objects at one moment.
pub(in crate::process) struct LoadedSegments(Vec<LoadedSegment>);

impl LoadedSegments {
    pub(in crate::process) fn now() -> Self {
        let mut segments = Vec::with_capacity(128);
        for_each_object(&mut |info, headers| {
            segments.extend(headers.iter().filter(|it| it.p_type == libc::PT_LOAD).map(|header| {
                let start = Address::new(info.dlpi_addr) + header.p_vaddr;
                LoadedSegment {
                    range: start..start + header.p_memsz,
                    object: info.dlpi_phdr.addr(),
                    is_executable: header.p_flags & libc::PF_X != 0,
                }
            }));
        });
        Self(segments)
    }

    pub(in crate::process) fn holding(&self, address: Address) -> Option<&LoadedSegment> {
        self.0.iter().find(|segment| segment.range.contains(&address))
    }
}
