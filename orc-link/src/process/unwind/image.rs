//! An arena as a shared object.
//!
//! Every unwinder asks the dynamic loader which object holds an address, and then searches that
//! object's `PT_GNU_EH_FRAME`. So an arena is reserved by loading a tiny ELF file whose segments
//! span it. The file is mapped twice: as the arena's first page, where tools expect a header, and
//! as the first page of the search table, which must be valid from the moment the loader lists it.

use std::ffi::CStr;
use std::io;
use std::mem::offset_of;
use std::ops::Range;

use libc::{Elf64_Ehdr, Elf64_Phdr, PF_R, PF_W, PF_X, PT_LOAD};
use orc_core::Segment;

use super::table::{Preamble, SearchTable};
use crate::process::loader::SharedObject;
use crate::process::memory::{Layout, pages};
use crate::process::synthetic;

const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;

/// Depending on the C library lets code in the arena find it with `dlsym(RTLD_NEXT, ...)`.
const C_LIBRARY: &CStr = c"libc.so.6";

/// The whole file. It has no padding.
#[repr(C)]
struct Contents {
    header: Elf64_Ehdr,
    segments: [Elf64_Phdr; 7],
    dynamic: [[u64; 2]; 5],
    /// With no hash table, `dladdr` takes the symbols to end where the strings begin.
    null_symbol: [u64; 3],
    strings: [u8; 16],
    preamble: Preamble,
}

const _: () = assert!(size_of::<Contents>() <= SearchTable::PREFIX);

impl Contents {
    fn new(layout: &Layout, base: usize) -> Self {
        let (code, table) = (&layout.regions[Segment::Code], &layout.table);
        let segment = |p_type, p_flags, at: Range<usize>, file: Range<usize>| Elf64_Phdr {
            p_type,
            p_flags,
            p_offset: file.start as u64,
            p_vaddr: (base + at.start) as u64,
            p_paddr: (base + at.start) as u64,
            p_filesz: file.len() as u64,
            p_memsz: at.len() as u64,
            p_align: if p_type == PT_LOAD { pages::size() as u64 } else { 4 },
        };
        let in_table = |file: &Range<usize>| table.start + file.start..table.start + file.end;
        let whole = 0..size_of::<Self>();
        let dynamic = offset_of!(Self, dynamic)..offset_of!(Self, null_symbol);
        let search = offset_of!(Self, preamble) + Preamble::HEADER..size_of::<Self>();

        let mut strings = [0; 16];
        strings[1..=C_LIBRARY.count_bytes()].copy_from_slice(C_LIBRARY.to_bytes());
        Self {
            header: synthetic::header(7),
            segments: [
                segment(PT_LOAD, PF_R, 0..code.start, whole.clone()),
                segment(PT_LOAD, PF_R | PF_X, code.clone(), 0..0),
                segment(PT_LOAD, PF_R | PF_W, table.clone(), whole),
                segment(PT_LOAD, PF_R, table.end..layout.size, 0..0),
                segment(libc::PT_DYNAMIC, PF_R | PF_W, in_table(&dynamic), dynamic),
                segment(libc::PT_GNU_EH_FRAME, PF_R, table.start + search.start..table.end, search),
                // Without this, the loader would make every stack executable.
                segment(libc::PT_GNU_STACK, PF_R | PF_W, 0..0, 0..0),
            ],
            dynamic: [
                [DT_NEEDED, 1],
                [DT_SYMTAB, (base + offset_of!(Self, null_symbol)) as u64],
                [DT_STRTAB, (base + offset_of!(Self, strings)) as u64],
                [DT_STRSZ, strings.len() as u64],
                [0, 0],
            ],
            null_symbol: [0; 3],
            strings,
            preamble: Preamble::new(code.len()),
        }
    }

    fn as_bytes(&self) -> &[u8] {
        // SAFETY: the type is made of integers, with no padding between them.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

/// An arena's address space as the loader holds it, given back when dropped.
pub(in crate::process) struct Image {
    start: usize,
    table: usize,
    _object: SharedObject,
}

impl Image {
    /// Loads an image that asks to be at `hint`, or anywhere if that is zero.
    ///
    /// One that did not get its wish is of no use: it may lie below its stated addresses, and
    /// LLVM's libunwind skips such objects.
    pub(in crate::process) fn load(layout: &Layout, hint: usize) -> io::Result<Self> {
        // SAFETY: the file has no code.
        let object = unsafe { synthetic::load(Contents::new(layout, hint).as_bytes()) }?;
        let start = hint.wrapping_add(object.displacement());
        Ok(Self { start, table: start + layout.table.start, _object: object })
    }

    pub(in crate::process) fn start(&self) -> usize {
        self.start
    }

    pub(in crate::process) fn table_preamble(&self) -> usize {
        self.table + offset_of!(Contents, preamble)
    }
}
