//! Static storage for a JIT that was itself loaded by `dlopen`.
//!
//! Such a library's own thread-local variables have no fixed offset, and asking for one would make
//! all of them compete for the loader's spare static storage, about 1,600 bytes. So we load a
//! library of our own making, which has no code and asks for just what is needed.

use std::alloc::Layout;
use std::io;
use std::mem::{ManuallyDrop, offset_of};

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Rela, PT_DYNAMIC, PT_GNU_STACK, PT_LOAD, PT_TLS};
use rustix::param::page_size;

use super::arch;
use crate::process::synthetic;

const DT_NULL: usize = 0;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_RELAENT: usize = 9;
const DT_STRSZ: usize = 10;

/// Zeros that every thread has at the same distance from its thread pointer, for good.
pub(super) struct Surplus {
    pub(super) offset: i64,
    /// The address of the values that new threads start with, which is writable.
    pub(super) template: usize,
}

/// The start of the library. Its thread-local block follows.
#[repr(C)]
struct Library {
    header: Elf64_Ehdr,
    segments: [Elf64_Phdr; 4],
    dynamic: [[usize; 2]; 7],
    relocation: Elf64_Rela,
    /// Serves as the string table too.
    null_symbol: [u64; 3],
    /// Where the relocation leaves the block's offset.
    answer: i64,
}

impl Library {
    fn new(block_start: usize, block: Layout) -> Self {
        let segment = |kind, start: usize, size: usize, align: usize| Elf64_Phdr {
            p_type: kind,
            p_flags: libc::PF_R | libc::PF_W,
            p_offset: start as u64,
            p_vaddr: start as u64,
            p_paddr: start as u64,
            p_filesz: size as u64,
            p_memsz: size as u64,
            p_align: align as u64,
        };
        let dynamic = [
            [DT_SYMTAB, offset_of!(Self, null_symbol)],
            [DT_STRTAB, offset_of!(Self, null_symbol)],
            [DT_STRSZ, 1],
            [DT_RELA, offset_of!(Self, relocation)],
            [DT_RELASZ, size_of::<Elf64_Rela>()],
            [DT_RELAENT, size_of::<Elf64_Rela>()],
            [DT_NULL, 0],
        ];
        let segments = [
            segment(PT_LOAD, 0, block_start + block.size(), page_size()),
            segment(PT_DYNAMIC, offset_of!(Self, dynamic), size_of_val(&dynamic), 8),
            segment(PT_TLS, block_start, block.size(), block.align()),
            // Without this the loader would make every stack executable.
            segment(PT_GNU_STACK, 0, 0, 16),
        ];
        let header = synthetic::header(segments.len() as u16);
        let relocation = Elf64_Rela {
            r_offset: offset_of!(Self, answer) as u64,
            r_info: arch::THREAD_POINTER_RELOCATION,
            r_addend: 0,
        };
        Self { header, segments, dynamic, relocation, null_symbol: [0; 3], answer: 0 }
    }

    fn as_bytes(&self) -> &[u8] {
        // SAFETY: the fields are integers, with no padding between them.
        unsafe { std::slice::from_raw_parts((&raw const *self).cast(), size_of::<Self>()) }
    }
}

impl Surplus {
    /// Takes room for `block` from the loader. No lock of ours may be held.
    pub(super) fn take(block: Layout) -> io::Result<Self> {
        let block_start = size_of::<Library>().next_multiple_of(block.align());
        let mut contents = Library::new(block_start, block).as_bytes().to_vec();
        contents.resize(block_start + block.size(), 0);
        // SAFETY: the library has no code.
        let base = ManuallyDrop::new(unsafe { synthetic::load(&contents) }?).displacement();
        // SAFETY: the library is mapped at `base`, and is never unloaded.
        let offset = unsafe { (*std::ptr::with_exposed_provenance::<Library>(base)).answer };
        Ok(Self { offset, template: base + block_start })
    }
}
