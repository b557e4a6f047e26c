//! The dynamic sections of loaded shared objects.

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;

use libc::{Elf64_Phdr, Elf64_Sym};
use object::elf;
use orc_core::{Address, ExecutorError};
use rustix::mm::{MprotectFlags, mprotect};

use crate::process::loader::for_each_object;

/// The relocations that store a symbol's address: in data, in the GOT and for the PLT.
pub(super) const ADDRESS_RELOCATIONS: [u32; 3] = if cfg!(target_arch = "x86_64") {
    [elf::R_X86_64_64.0, elf::R_X86_64_GLOB_DAT.0, elf::R_X86_64_JUMP_SLOT.0]
} else {
    [elf::R_AARCH64_ABS64.0, elf::R_AARCH64_GLOB_DAT.0, elf::R_AARCH64_JUMP_SLOT.0]
};

/// A loaded object. It must stay loaded for as long as this is used.
pub(super) struct Image {
    pub(super) name: String,
    /// How far it lies from the addresses in its file.
    pub(super) displacement: u64,
    headers: Vec<Elf64_Phdr>,
}

/// A word that the loader has filled in from a symbol.
pub(super) struct Reference<'a> {
    image: &'a Image,
    pub(super) name: &'a [u8],
    place: u64,
    pub(super) addend: u64,
    /// Otherwise it is part of an access to a thread-local variable.
    pub(super) is_address: bool,
    /// Whether the object itself has the symbol as a weak or a unique one.
    pub(super) is_weak: bool,
}

impl Reference<'_> {
    pub(super) fn word(&self) -> Word {
        self.image.word(self.place)
    }
}

/// A word of an [`Image`].
#[derive(Clone, Copy)]
pub(super) struct Word {
    address: usize,
    /// Whether the loader has made it read-only, having relocated it.
    is_sealed: bool,
    is_data: bool,
}

impl Word {
    pub(super) fn get(self) -> u64 {
        // SAFETY: the word lies in a loaded object.
        unsafe { pointer::<u64>(self.address).read_unaligned() }
    }

    /// # Safety
    ///
    /// The object must work with `value` there.
    pub(super) unsafe fn set(self, value: u64) -> Result<(), ExecutorError> {
        let failed = |cause| ExecutorError::System { action: "rebind a shared library", cause };
        if !self.is_data {
            return Err(failed(io::Error::other("its code has relocations; build it with -fPIC")));
        }
        let page = self.address & !(rustix::param::page_size() - 1);
        let protect = |flags| match self.is_sealed {
            // SAFETY: the pages stay readable, and end as they began.
            true => unsafe { mprotect(pointer(page), self.address + 8 - page, flags) },
            false => Ok(()),
        };
        protect(MprotectFlags::READ | MprotectFlags::WRITE).map_err(|it| failed(it.into()))?;
        // SAFETY: the word is writable now, and the caller vouches for the value.
        unsafe { pointer::<u64>(self.address).write_unaligned(value) };
        protect(MprotectFlags::READ).map_err(|it| failed(it.into()))
    }
}

impl Image {
    pub(super) fn all() -> Vec<Self> {
        let mut images = Vec::new();
        for_each_object(&mut |info, headers| {
            // SAFETY: the loader's names are terminated.
            let name = unsafe { CStr::from_ptr(info.dlpi_name) }.to_string_lossy().into_owned();
            images.push(Self { name, displacement: info.dlpi_addr, headers: headers.to_vec() });
        });
        images
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<u64>, u32)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.displacement.wrapping_add(header.p_vaddr);
            (start..start + header.p_memsz, header.p_flags)
        })
    }

    /// The address of the dynamic section, which tells the object from all others.
    pub(super) fn identity(&self) -> Address {
        Address::new(self.segments(libc::PT_DYNAMIC).next().map_or(0, |(range, _)| range.start))
    }

    fn word(&self, address: u64) -> Word {
        let page_of = |address: u64| address / rustix::param::page_size() as u64;
        Word {
            address: address as usize,
            // The loader rounds both ends down.
            is_sealed: (self.segments(libc::PT_GNU_RELRO))
                .any(|(it, _)| (page_of(it.start)..page_of(it.end)).contains(&page_of(address))),
            is_data: (self.segments(libc::PT_LOAD))
                .any(|(range, flags)| range.contains(&address) && flags & libc::PF_W != 0),
        }
    }

    /// The values of the dynamic section's entries with this tag.
    pub(super) fn entries(&self, tag: elf::DynamicTag) -> impl Iterator<Item = Word> {
        let entries = self.segments(libc::PT_DYNAMIC).flat_map(|(range, _)| range.step_by(16));
        // SAFETY: the entry lies in the dynamic section.
        let tags = entries.map(|at| (at, unsafe { pointer::<u64>(at as usize).read() }));
        tags.take_while(|&(_, found)| found != 0)
            .filter(move |&(_, found)| found == tag.0 as u64)
            .map(|(at, _)| self.word(at + 8))
    }

    /// Where an entry points. The loader adds the displacement to some in place, and not to others.
    pub(super) fn address(&self, tag: elf::DynamicTag) -> Option<u64> {
        let value = self.entries(tag).next()?.get();
        let is_displaced = self.segments(libc::PT_LOAD).any(|(range, _)| range.contains(&value));
        Some(if is_displaced { value } else { value.wrapping_add(self.displacement) })
    }

    /// The table that one entry points to and another gives the size of.
    pub(super) fn table<const WORDS: usize>(
        &self,
        start: elf::DynamicTag,
        size: elf::DynamicTag,
    ) -> &[[u64; WORDS]] {
        let Some((start, size)) = self.address(start).zip(self.entries(size).next()) else {
            return &[];
        };
        let length = size.get() as usize / size_of::<[u64; WORDS]>();
        // SAFETY: the loader relies on the same table.
        unsafe { std::slice::from_raw_parts(pointer(start as usize), length) }
    }

    /// The names of the libraries that it depends on.
    pub(super) fn needed(&self) -> impl Iterator<Item = &CStr> {
        let strings = self.address(elf::DT_STRTAB).unwrap_or_default();
        // SAFETY: the loader has read the same strings.
        (self.entries(elf::DT_NEEDED)).map(move |offset| unsafe {
            CStr::from_ptr(pointer((strings + offset.get()) as usize))
        })
    }

    /// Its references that another object's definition could satisfy.
    pub(super) fn references(&self) -> impl Iterator<Item = Reference<'_>> {
        let [symbols, strings] =
            [elf::DT_SYMTAB, elf::DT_STRTAB].map(|it| self.address(it).unwrap_or(0) as usize);
        let calls = self.table(elf::DT_JMPREL, elf::DT_PLTRELSZ);
        let relocations = self.table(elf::DT_RELA, elf::DT_RELASZ).iter().chain(calls);
        relocations.filter(|[_, info, _]| info >> 32 != 0).filter_map(move |&[at, info, addend]| {
            // SAFETY: the loader relies on the same symbol and name.
            let (symbol, name) = unsafe {
                let symbol = pointer::<Elf64_Sym>(symbols).add((info >> 32) as usize).read();
                (symbol, CStr::from_ptr(pointer(strings + symbol.st_name as usize)))
            };
            let is_global_and_visible = symbol.st_info >> 4 != 0 && symbol.st_other & 3 == 0;
            is_global_and_visible.then(|| Reference {
                name: name.to_bytes(),
                image: self,
                place: self.displacement.wrapping_add(at),
                addend,
                is_weak: symbol.st_info >> 4 != elf::STB_GLOBAL.0,
                is_address: ADDRESS_RELOCATIONS.contains(&(info as u32)),
            })
        })
    }
}
