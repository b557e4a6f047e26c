//! One object in memory: its layout, its relocations, and what the process is told about it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::{io, ptr};

use object::{
    Architecture, Object as _, ObjectSection, ObjectSymbol, Relocation, RelocationKind,
    RelocationTarget, SectionFlags, SymbolIndex, elf,
};
use orc_jit::orc_core::{Address, BoxError, Name, Resource, Symbol};

const PAGE: usize = 4096;

/// An image starts with an entry for each symbol: this jump, and then the address that it goes to.
/// The first half serves as the symbol's stub, and the second as its place in the GOT.
const JUMP: [u8; 8] = [0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc];
const ENTRY: usize = 16;

unsafe extern "C" {
    fn __register_frame(frames: *const u8);
    fn __deregister_frame(frames: *const u8);
}

pub(crate) struct Import {
    pub(crate) index: SymbolIndex,
    pub(crate) name: Name,
    pub(crate) is_optional: bool,
}

#[derive(Default)]
pub(crate) struct Image {
    pub(crate) exports: HashMap<Name, SymbolIndex>,
    pub(crate) imports: Vec<Import>,
    base: usize,
    /// The contents, until they are copied to `base`. Those before `writable` will be executable.
    bytes: Vec<u8>,
    writable: usize,
    sections: Vec<(String, Range<usize>)>,
    addresses: HashMap<SymbolIndex, usize>,
    relocations: Vec<(usize, Relocation)>,
    registered_frames: Option<usize>,
    _census: Arc<()>,
}

impl Image {
    /// Lays the sections out and reserves pages for them.
    pub(crate) fn load(file: &object::File<'_>, census: Arc<()>) -> Result<Self, BoxError> {
        if file.architecture() != Architecture::X86_64 {
            return Err("not an object for x86-64".into());
        }
        let mut image = Self::default();
        image._census = census;
        image.bytes.resize((file.symbols().count() + 1) * ENTRY, 0);
        let mut offsets = HashMap::new();
        for is_writable in [false, true] {
            for section in file.sections() {
                let SectionFlags::Elf { sh_flags, .. } = section.flags() else { continue };
                if sh_flags.contains(elf::SHF_ALLOC)
                    && sh_flags.contains(elf::SHF_WRITE) == is_writable
                {
                    offsets.insert(section.index(), image.append(&section)?);
                }
            }
            image.bytes.resize(image.bytes.len().next_multiple_of(PAGE), 0);
            if !is_writable {
                image.writable = image.bytes.len();
            }
        }

        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: the system chooses pages that are not in use.
        let base = unsafe { libc::mmap(ptr::null_mut(), image.bytes.len(), access, kind, -1, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error().into());
        }
        image.base = base as usize;
        for symbol in file.symbols() {
            if let Some(offset) = symbol.section_index().and_then(|index| offsets.get(&index)) {
                let address = image.base + offset + symbol.address() as usize;
                image.addresses.insert(symbol.index(), address);
            }
        }
        Ok(image)
    }

    fn append(&mut self, section: &object::Section<'_, '_>) -> Result<usize, BoxError> {
        if section.align() > PAGE as u64 {
            return Err("a section is aligned to more than a page".into());
        }
        let start = self.bytes.len().next_multiple_of(section.align().max(1) as usize);
        let end = start + section.size() as usize;
        self.bytes.resize(start, 0);
        self.bytes.extend(section.data()?);
        // The unwinder reads `.eh_frame` until it comes to four zero bytes.
        self.bytes.resize(end + 4, 0);
        self.sections.push((section.name()?.into(), start..end));
        self.relocations.extend(section.relocations().map(|(at, it)| (start + at as usize, it)));
        Ok(start)
    }

    pub(crate) fn export(&self, name: &Name) -> Option<Address> {
        Some(Address::new(*self.addresses.get(self.exports.get(name)?)? as u64))
    }

    /// Makes the code ready to run, given what was `found` for each import.
    pub(crate) fn finish(&mut self, found: &[Option<Symbol>]) -> Result<(), BoxError> {
        for (import, symbol) in self.imports.iter().zip(found) {
            let address = symbol.as_ref().map_or(Some(Address::NULL), Symbol::address);
            let address = address.ok_or_else(|| format!("`{}` has no address", import.name))?;
            self.addresses.insert(import.index, address.get() as usize);
        }
        for (offset, relocation) in std::mem::take(&mut self.relocations) {
            self.relocate(offset, &relocation)?;
        }

        let base = self.base as *mut u8;
        // SAFETY: the pages are ours, and as many as `bytes` fill.
        unsafe {
            base.copy_from_nonoverlapping(self.bytes.as_ptr(), self.bytes.len());
            if libc::mprotect(base.cast(), self.writable, libc::PROT_READ | libc::PROT_EXEC) != 0 {
                return Err(io::Error::last_os_error().into());
            }
        }
        if let Some((_, frames)) = self.sections.iter().find(|(name, _)| name == ".eh_frame") {
            let frames = *self.registered_frames.insert(self.base + frames.start);
            // SAFETY: the records are relocated, and stay until `drop` takes them back.
            unsafe { __register_frame(frames as *const u8) };
        }
        Ok(())
    }

    fn relocate(&mut self, offset: usize, relocation: &Relocation) -> Result<(), BoxError> {
        let unsupported = || format!("unsupported relocation {:?}", relocation.flags());
        let RelocationTarget::Symbol(symbol) = relocation.target() else {
            return Err(unsupported().into());
        };
        let address = *self.addresses.get(&symbol).ok_or_else(unsupported)?;
        let entry = symbol.0 * ENTRY;
        self.write(entry, [JUMP, address.to_le_bytes()].as_flattened())?;

        let target = match (relocation.kind(), relocation.size()) {
            (RelocationKind::Absolute, 64) => {
                return self.write(offset, &(address as i64 + relocation.addend()).to_le_bytes());
            }
            (RelocationKind::Relative, 32) => address,
            (RelocationKind::PltRelative, 32) => self.base + entry,
            (RelocationKind::GotRelative, 32) => self.base + entry + JUMP.len(),
            _ => return Err(unsupported().into()),
        };
        let distance = target as i64 + relocation.addend() - (self.base + offset) as i64;
        self.write(offset, &i32::try_from(distance)?.to_le_bytes())
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), BoxError> {
        let place = self.bytes.get_mut(offset..offset + bytes.len());
        place.ok_or("a relocation is outside the object")?.copy_from_slice(bytes);
        Ok(())
    }

    pub(crate) fn constructors(&self) -> Vec<(i32, extern "C" fn())> {
        self.functions_in(".init_array")
    }

    /// The pointers in the sections called `kind` or `kind.PRIORITY`, in order of priority.
    fn functions_in(&self, kind: &str) -> Vec<(i32, extern "C" fn())> {
        let mut functions = Vec::new();
        for (name, range) in &self.sections {
            let Some(suffix) = name.strip_prefix(kind) else { continue };
            let priority = suffix.trim_start_matches('.').parse().unwrap_or(65535);
            for &pointer in self.bytes[range.clone()].as_chunks().0 {
                // SAFETY: whoever added the object has vouched for its constructors and destructors.
                let function = unsafe { std::mem::transmute::<[u8; 8], extern "C" fn()>(pointer) };
                functions.push((priority, function));
            }
        }
        functions.sort_by_key(|&(priority, _)| priority);
        functions
    }
}

/// The JIT keeps the image for as long as anything can reach its code.
impl Resource for Image {
    fn finalize(&mut self) {
        self.functions_in(".fini_array").iter().rev().for_each(|(_, destructor)| destructor());
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // SAFETY: both are ours, and nothing runs in the code any more.
        unsafe {
            if let Some(frames) = self.registered_frames {
                __deregister_frame(frames as *const u8);
            }
            if self.base != 0 {
                libc::munmap(self.base as *mut _, self.bytes.len());
            }
        }
    }
}
