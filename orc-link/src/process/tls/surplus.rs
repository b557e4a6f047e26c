//! Static storage for a JIT that was itself loaded by `dlopen`.
//!
//! Such a library's own thread-local variables have no fixed offset, and asking for one would make
//! all of them compete for the loader's spare static storage, about 1,600 bytes. So we load a
//! library of our own making, which has no code and asks for just what is needed.

use std::alloc::Layout;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::offset_of;
use std::os::fd::AsRawFd;

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Rela, PT_DYNAMIC, PT_GNU_STACK, PT_LOAD, PT_TLS};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::param::page_size;

use super::arch;
use crate::process::arch::ELF_MACHINE;
use crate::process::loader::SharedObject;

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
        let header = Elf64_Ehdr {
            // 64-bit, little-endian, version 1.
            e_ident: *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0",
            e_type: libc::ET_DYN,
            e_machine: ELF_MACHINE,
            e_version: libc::EV_CURRENT,
            e_entry: 0,
            e_phoff: offset_of!(Self, segments) as u64,
            e_shoff: 0,
            e_flags: 0,
            e_ehsize: size_of::<Elf64_Ehdr>() as u16,
            e_phentsize: size_of::<Elf64_Phdr>() as u16,
            e_phnum: segments.len() as u16,
            e_shentsize: 0,
            e_shnum: 0,
            e_shstrndx: 0,
        };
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
        let mut file = File::from(memfd_create("orc-static-tls", MemfdFlags::CLOEXEC)?);
        file.write_all(Library::new(block_start, block).as_bytes())?;
        file.set_len((block_start + block.size()) as u64)?;

        let base = load(file)?;
        // SAFETY: the library is mapped at `base`, and is never unloaded.
        let offset = unsafe { (*std::ptr::with_exposed_provenance::<Library>(base)).answer };
        Ok(Self { offset, template: base + block_start })
    }
}

/// Loads the library for good, and returns its address.
fn load(file: File) -> io::Result<usize> {
    // Not through `self`, which a debugger that reads this name would take to mean the debugger.
    let mut directory = format!("/proc/{}/fd/", fs::read_link("/proc/self")?.display());
    let path = loop {
        let path = format!("{directory}{}", file.as_raw_fd());
        // The loader answers a name that it knows with the library that it already has.
        if SharedObject::already_loaded(&CString::new(path.as_str())?).is_none() {
            break path;
        }
        directory.push_str("./");
    };
    // SAFETY: the library has no code.
    let library = unsafe { SharedObject::open(path.as_ref()) }.map_err(io::Error::other)?;
    let address = library.displacement();
    // The descriptor's number is part of the name, so it must not pass to another file.
    std::mem::forget((library, file));
    Ok(address)
}
