//! Telling Apple's libunwind about JIT code.
//!
//! From macOS 14 on, it calls back for addresses that dyld does not know, and on Apple silicon an
//! exception needs the Mach-O header that only this way can supply. Before that, it takes one frame
//! description at a time.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ops::Range;

use object::macho;
use orc_core::fork::Lock;
use orc_core::{Address, Registration, UnwindTable};

use crate::process::loader::Scope;

unsafe extern "C" {
    fn __register_frame(description: *const c_void);
    /// Forgets the cached descriptions of a group. A registered description is its own group, and
    /// those that were found through the callback are in that of their header.
    fn __deregister_frame(group: *const c_void);
}

/// libunwind's `unw_dynamic_unwind_sections`. It arrives as zeros.
#[repr(C)]
struct Sections {
    header: u64,
    frames: u64,
    frames_size: u64,
    compact: u64,
    compact_size: u64,
}

/// A `mach_header_64` without load commands.
type Header = [u32; 8];

const HEADER: Header = {
    let (processor, variant) = if cfg!(target_arch = "aarch64") {
        (macho::CPU_TYPE_ARM64, macho::CPU_SUBTYPE_ARM64_ALL)
    } else {
        (macho::CPU_TYPE_X86_64, macho::CPU_SUBTYPE_X86_64_ALL)
    };
    [macho::MH_MAGIC_64, processor.0, variant.0, macho::MH_DYLIB.0, 0, 0, 0, 0]
};

struct Object {
    code_end: Address,
    frames: Range<Address>,
    /// Its own, so that its descriptions can be dropped from the cache.
    header: Box<Header>,
}

/// By the start of their code.
static OBJECTS: Lock<BTreeMap<Address, Object>> = Lock::new(BTreeMap::new());

type Finder = extern "C" fn(u64, &mut Sections) -> c_int;

extern "C" fn find(address: u64, sections: &mut Sections) -> c_int {
    let (objects, address) = (OBJECTS.lock(), Address::new(address));
    let nearest = objects.range(..=address).next_back().map(|(_, object)| object);
    let Some(object) = nearest.filter(|object| address < object.code_end) else { return 0 };
    sections.header = Address::from_ptr(&*object.header).get();
    sections.frames = object.frames.start.get();
    sections.frames_size = object.frames.end.get() - object.frames.start.get();
    1
}

/// Whether libunwind calls [`find`].
fn has_callback() -> bool {
    /// The answers `UNW_ESUCCESS`, and `UNW_EINVAL` to a thread that has lost the race.
    const INSTALLED: [c_int; 2] = [0, -6547];
    static KNOWN: Lock<Option<bool>> = Lock::new(None);
    let known = *KNOWN.lock();
    known.unwrap_or_else(|| {
        // The SDK does not declare it.
        let add = Scope::GLOBAL.find(c"__unw_add_find_dynamic_unwind_sections", None);
        // SAFETY: that is the function's type.
        let answer = add.map(|add| unsafe {
            transmute::<*mut (), unsafe extern "C" fn(Finder) -> c_int>(add.as_ptr())(find)
        });
        *KNOWN.lock().insert(answer.is_some_and(|answer| INSTALLED.contains(&answer)))
    })
}

enum Registered {
    Object(Address),
    Descriptions(Vec<Address>),
}

/// # Safety
///
/// `table` must describe memory that is written, and outlives the registration.
pub(in crate::process) unsafe fn register(table: &UnwindTable<'_>) -> Registration {
    if table.functions.is_empty() {
        return Box::new(());
    }
    if has_callback() {
        let (code_end, frames) = (table.code.end, table.frames.clone());
        OBJECTS.lock().insert(table.code.start, Object { code_end, frames, header: HEADER.into() });
        return Box::new(Registered::Object(table.code.start));
    }
    let descriptions: Vec<_> = table.functions.iter().map(|it| it.description).collect();
    // SAFETY: as the caller promises.
    descriptions.iter().for_each(|it| unsafe { __register_frame(it.as_ptr()) });
    Box::new(Registered::Descriptions(descriptions))
}

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: the argument is only compared.
        let forget = |group: Address| unsafe { __deregister_frame(group.as_ptr()) };
        match self {
            Self::Object(code) => {
                let object = OBJECTS.lock().remove(code);
                object.iter().for_each(|object| forget(Address::from_ptr(&*object.header)));
            }
            Self::Descriptions(descriptions) => descriptions.iter().copied().for_each(forget),
        }
    }
}
