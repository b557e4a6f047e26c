//! GDB's interface for JIT compilers.
//!
//! A debugger looks in every loaded file for two symbols: a list of object files in memory, and a
//! function to break at whenever the list changes. In our own file, stripping would remove them,
//! and exporting them would capture those of any other JIT, such as libLLVM's. So they have a tiny
//! shared library to themselves, in which the debugger sees them and the loader does not.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ptr::{NonNull, null_mut};

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr, Elf64_Sym, PF_R, PF_W, PF_X, PT_LOAD};
use object::elf;
use orc_core::fork::Lock;
use orc_core::{Address, ExecutorError, Registration};

use super::loader::SharedObject;
use super::{arch, synthetic};

const REGISTER: u32 = 1;
const UNREGISTER: u32 = 2;

/// `jit_descriptor`.
#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    relevant: *mut Entry,
    first: *mut Entry,
}

/// `jit_code_entry`.
#[repr(C)]
struct Entry {
    next: *mut Entry,
    previous: *mut Entry,
    image: *const u8,
    size: u64,
}

/// The lock also guards the descriptor and the links of every entry.
static LIBRARY: Lock<Option<Library>> = Lock::new(None);

struct Library {
    base: Address,
    _object: SharedObject,
    /// A debugger that attaches later reads the library through this.
    _file: File,
}

/// An entry of the list, which leaves it when dropped.
struct Listed {
    entry: NonNull<Entry>,
    _image: Vec<u8>,
}

// SAFETY: the entry is used only under the lock.
unsafe impl Send for Listed {}
// SAFETY: nothing can be done with a shared reference.
unsafe impl Sync for Listed {}

pub(super) fn register(image: Vec<u8>) -> Result<Registration, ExecutorError> {
    // The loader must not be called under the lock, so a thread that loses the race unloads its own.
    let is_loaded = LIBRARY.lock().is_some();
    let mut fresh = (!is_loaded)
        .then(Library::load)
        .transpose()
        .map_err(|cause| ExecutorError::System { action: "set up the debugger's list", cause })?;
    let mut slot = LIBRARY.lock();
    let library = slot.get_or_insert_with(|| fresh.take().expect("a library is never unloaded"));
    let (descriptor, size) = (library.descriptor(), image.len() as u64);
    // SAFETY: we hold the lock, and every entry in the list is alive.
    unsafe {
        let next = (*descriptor).first;
        let entry = Entry { next, previous: null_mut(), image: image.as_ptr(), size };
        let entry = NonNull::from(Box::leak(Box::new(entry)));
        if !next.is_null() {
            (*next).previous = entry.as_ptr();
        }
        (*descriptor).first = entry.as_ptr();
        library.announce(REGISTER, entry);
        Ok(Box::new(Listed { entry, _image: image }))
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let Some(library) = &*LIBRARY.lock() else { return };
        // SAFETY: we hold the lock, the entry and its neighbours are alive, and it came from a box.
        unsafe {
            let Entry { next, previous, .. } = self.entry.read();
            if !next.is_null() {
                (*next).previous = previous;
            }
            if previous.is_null() {
                (*library.descriptor()).first = next;
            } else {
                (*previous).next = next;
            }
            library.announce(UNREGISTER, self.entry);
            drop(Box::from_raw(self.entry.as_ptr()));
        }
    }
}

impl Library {
    fn load() -> io::Result<Self> {
        // SAFETY: the file has no constructors.
        let (object, file) = unsafe { synthetic::load_visibly(Contents::new().as_bytes()) }?;
        Ok(Self { base: Address::new(object.displacement() as u64), _object: object, _file: file })
    }

    fn descriptor(&self) -> *mut Descriptor {
        (self.base + WRITABLE + offset_of!(Contents, descriptor) as u64).as_ptr()
    }

    /// # Safety
    ///
    /// The lock must be held.
    unsafe fn announce(&self, action: u32, entry: NonNull<Entry>) {
        let function = (self.base + offset_of!(Contents, code) as u64).as_ptr::<()>();
        // SAFETY: the descriptor is ours to change, and the function only returns.
        unsafe {
            let descriptor = self.descriptor();
            ((*descriptor).action, (*descriptor).relevant) = (action, entry.as_ptr());
            std::mem::transmute::<*mut (), extern "C" fn()>(function)();
            ((*descriptor).action, (*descriptor).relevant) = (0, null_mut());
        }
    }
}

/// The file is mapped twice: as code at zero, and as data here, which suits every page size.
const WRITABLE: u64 = 64 << 10;

const STRINGS: &str =
    "\0.text\0.data\0.symtab\0.strtab\0__jit_debug_register_code\0__jit_debug_descriptor\0";

/// The whole file. It has no padding.
#[repr(C)]
struct Contents {
    header: Elf64_Ehdr,
    segments: [Elf64_Phdr; 4],
    sections: [Elf64_Shdr; 5],
    symbols: [Elf64_Sym; 3],
    /// For the loader, which takes the symbols to end where the strings begin: there are none.
    dynamic: [[u64; 2]; 3],
    descriptor: Descriptor,
    code: [u8; 8],
    strings: [u8; STRINGS.len().next_multiple_of(8)],
}

impl Contents {
    fn new() -> Self {
        /// The offset and the size of a field.
        macro_rules! part {
            ($field:ident..$next:ident) => {{
                let start = offset_of!(Self, $field) as u64;
                (start, offset_of!(Self, $next) as u64 - start)
            }};
        }
        let whole = (0, size_of::<Self>() as u64);
        let (symbols, dynamic) = (part!(symbols..dynamic), part!(dynamic..descriptor));
        let (data, code) = (part!(descriptor..code), part!(code..strings));
        let strings = (offset_of!(Self, strings) as u64, STRINGS.len() as u64);
        let name = |name| STRINGS.find(name).unwrap_or(0) as u32;

        let segment = |p_type, p_flags, base: u64, (offset, size): (u64, u64)| Elf64_Phdr {
            p_type,
            p_flags,
            p_offset: offset,
            p_vaddr: base + offset,
            p_paddr: base + offset,
            p_filesz: size,
            p_memsz: size,
            p_align: if p_type == PT_LOAD { WRITABLE } else { 8 },
        };
        let section = |title, kind: elf::SectionType, (sh_offset, sh_size)| Elf64_Shdr {
            sh_name: name(title),
            sh_type: kind.0,
            sh_flags: 0,
            sh_addr: 0,
            sh_offset,
            sh_size,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: 0,
            sh_entsize: 0,
        };
        let loaded = |title, flag: elf::SectionFlags, base: u64, part: (u64, u64)| Elf64_Shdr {
            sh_flags: elf::SHF_ALLOC.0 | flag.0,
            sh_addr: base + part.0,
            ..section(title, elf::SHT_PROGBITS, part)
        };
        let symbol = |title, bind, kind, st_shndx, (st_value, st_size)| Elf64_Sym {
            st_name: name(title),
            st_info: elf::SymbolInfo::new(bind, kind).0,
            st_other: 0,
            st_shndx,
            st_value,
            st_size,
        };
        let [text_index, data_index, strings_index] = [1, 2, 4];
        Self {
            header: Elf64_Ehdr {
                e_shoff: offset_of!(Self, sections) as u64,
                e_shnum: 5,
                e_shstrndx: strings_index,
                ..synthetic::header(4)
            },
            segments: [
                segment(PT_LOAD, PF_R | PF_X, 0, whole),
                segment(PT_LOAD, PF_R | PF_W, WRITABLE, whole),
                segment(libc::PT_DYNAMIC, PF_R | PF_W, WRITABLE, dynamic),
                segment(libc::PT_GNU_STACK, PF_R | PF_W, 0, (0, 0)),
            ],
            sections: [
                section("", elf::SHT_NULL, (0, 0)),
                loaded(".text", elf::SHF_EXECINSTR, 0, code),
                loaded(".data", elf::SHF_WRITE, WRITABLE, data),
                Elf64_Shdr {
                    sh_link: strings_index.into(),
                    // The first symbol that is not local.
                    sh_info: 1,
                    sh_entsize: size_of::<Elf64_Sym>() as u64,
                    ..section(".symtab", elf::SHT_SYMTAB, symbols)
                },
                section(".strtab", elf::SHT_STRTAB, strings),
            ],
            symbols: [
                symbol("", elf::STB_LOCAL, elf::STT_NOTYPE, 0, (0, 0)),
                symbol(
                    "__jit_debug_register_code",
                    elf::STB_GLOBAL,
                    elf::STT_FUNC,
                    text_index,
                    code,
                ),
                Elf64_Sym {
                    st_value: WRITABLE + data.0,
                    ..symbol(
                        "__jit_debug_descriptor",
                        elf::STB_GLOBAL,
                        elf::STT_OBJECT,
                        data_index,
                        data,
                    )
                },
            ],
            dynamic: [
                [elf::DT_SYMTAB.0 as u64, symbols.0],
                [elf::DT_STRTAB.0 as u64, symbols.0],
                [0, 0],
            ],
            descriptor: Descriptor {
                version: 1,
                action: 0,
                relevant: null_mut(),
                first: null_mut(),
            },
            code: arch::EMPTY_FUNCTION,
            strings: std::array::from_fn(|at| STRINGS.as_bytes().get(at).copied().unwrap_or(0)),
        }
    }

    fn as_bytes(&self) -> &[u8] {
        // SAFETY: the type is made of integers and null pointers, with no padding between them.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}
