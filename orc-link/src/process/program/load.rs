//! Loading a program's libraries before the program exists.
//!
//! The program cannot be linked until its libraries have addresses, but they may refer to it, even
//! from their constructors. So two objects of our own making stand in for it. One depends on all
//! the libraries, which makes the loader bind them among themselves in link order. The other has
//! a placeholder for whatever they may still lack. Their constructors are put off until later.

use std::cell::RefCell;
use std::ffi::{CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::read::elf::{FileHeader, Sym};
use object::{LittleEndian as LE, elf};
use orc_core::{Address, ExecutorError};

use super::image::{ADDRESS_RELOCATIONS, Image};
use crate::process::loader::SharedObject;
use crate::process::{symbols, synthetic};

/// What a reference is bound to if only the program can satisfy it.
pub(super) fn placeholder() -> u64 {
    static PLACEHOLDER: u8 = 0;
    Address::from_ptr(&raw const PLACEHOLDER).get()
}

/// The constructors and destructors of a library, which the loader will not run.
pub(super) struct Postponed {
    pub(super) library: Address,
    /// Where the functions are is read when they are due, since rebinding may change it.
    constructors: (Option<u64>, &'static [[u64; 1]]),
    destructors: (Option<u64>, &'static [[u64; 1]]),
}

impl Postponed {
    /// # Safety
    ///
    /// The library must be relocated, not yet started, and never unloaded.
    unsafe fn take_from(image: &Image) -> Result<Self, ExecutorError> {
        extern "C" fn nothing() {}
        let take = |function, array, size| {
            // SAFETY: the library stays.
            let taken =
                (image.address(function), unsafe { &*(image.table(array, size) as *const _) });
            let nothing = Address::from_ptr(nothing as *const ()).get();
            // SAFETY: the loader then finds an empty function and an empty array.
            unsafe {
                let offset = nothing.wrapping_sub(image.displacement);
                image.entries(function).try_for_each(|entry| entry.set(offset))?;
                image.entries(size).try_for_each(|entry| entry.set(0)).map(|()| taken)
            }
        };
        Ok(Self {
            library: image.identity(),
            constructors: take(elf::DT_INIT, elf::DT_INIT_ARRAY, elf::DT_INIT_ARRAYSZ)?,
            destructors: take(elf::DT_FINI, elf::DT_FINI_ARRAY, elf::DT_FINI_ARRAYSZ)?,
        })
    }

    pub(super) fn constructors(&self) -> impl Iterator<Item = Address> {
        let (first, array) = self.constructors;
        first.into_iter().chain(array.iter().map(|[it]| *it)).map(Address::new)
    }

    pub(super) fn destructors(&self) -> impl Iterator<Item = Address> {
        let (last, array) = self.destructors;
        array.iter().rev().map(|[it]| *it).chain(last).map(Address::new)
    }
}

struct Loading {
    /// The objects that were there before.
    resident: Vec<Address>,
    postponed: Result<Vec<Postponed>, ExecutorError>,
}

thread_local! {
    static LOADING: RefCell<Option<Loading>> = const { RefCell::new(None) };
}

/// The loader calls this as the resolver of an indirect function in the object that it relocates
/// last, which is the only moment between relocating the libraries and starting them.
extern "C" fn postpone() -> usize {
    LOADING.with_borrow_mut(|loading| {
        let Some(Loading { resident, postponed }) = loading else { return };
        let mut images = Image::all();
        images.retain(|image| !resident.contains(&image.identity()));
        // SAFETY: this is that moment, and `load` never releases the libraries.
        *postponed = images.iter().map(|image| unsafe { Postponed::take_from(image) }).collect();
    });
    0
}

/// Loads `libraries` for good, behind the `preloaded` ones. The object depends on them all.
///
/// # Safety
///
/// The libraries' resolvers of indirect functions run now.
pub(super) unsafe fn load(
    preloaded: &[CString],
    libraries: &[PathBuf],
) -> Result<(SharedObject, Vec<Postponed>), ExecutorError> {
    let (mut placeholders, mut root) = (StandIn::default(), StandIn::default());
    preloaded.iter().for_each(|name| root.need(name.as_bytes()));
    for path in libraries {
        symbols::check_library(path)?;
        root.need(path.as_os_str().as_bytes());
        for name in imports(path).unwrap_or_default() {
            placeholders.define(&name, GLOBAL_WITHOUT_TYPE, placeholder());
        }
    }
    root.resolver = Some(Address::from_ptr(postpone as *const ()));
    let refused = |cause: std::io::Error| {
        let reason = cause.to_string();
        let named = libraries.iter().find(|path| reason.contains(&*path.to_string_lossy()));
        let path = named.or(libraries.first()).cloned().unwrap_or_default();
        ExecutorError::Library { path, reason }
    };
    const FOR_GOOD: c_int = libc::RTLD_GLOBAL | libc::RTLD_NODELETE;
    // SAFETY: the object has no code.
    let placeholders =
        unsafe { synthetic::load_with(&placeholders.contents(), FOR_GOOD) }.map_err(refused)?;
    let resident = Image::all().iter().map(Image::identity).collect();
    LOADING.set(Some(Loading { resident, postponed: Ok(Vec::new()) }));
    // Deep binding puts the libraries ahead of those that only the JIT uses.
    // SAFETY: as the caller promises.
    let root = unsafe { synthetic::load_with(&root.contents(), FOR_GOOD | libc::RTLD_DEEPBIND) };
    let bucket = std::ptr::with_exposed_provenance_mut::<u32>(placeholders.displacement() + BUCKET);
    // SAFETY: the object is writable. With its one bucket empty, nobody finds a placeholder again.
    unsafe { bucket.write_volatile(0) };
    let postponed = LOADING.take().map_or(Ok(Vec::new()), |loading| loading.postponed);
    Ok((root.map_err(refused)?, postponed?))
}

/// The functions and plain variables without which the loader would refuse the library. If the file
/// cannot be read, the loader will say so.
fn imports(path: &Path) -> Option<Vec<Vec<u8>>> {
    let file = object::ReadCache::new(std::fs::File::open(path).ok()?);
    let sections = elf::FileHeader64::<LE>::parse(&file).ok()?.sections(LE, &file).ok()?;
    let symbols = sections.symbols(LE, &file, elf::SHT_DYNSYM).ok()?;
    let required = symbols.iter().filter(|it| {
        it.is_undefined(LE) && it.st_bind() == elf::STB_GLOBAL && it.st_type() != elf::STT_TLS
    });
    required.map(|it| Some(symbols.symbol_name(LE, it).ok()?.to_vec())).collect()
}

/// Values of a symbol's `st_info`.
const GLOBAL_WITHOUT_TYPE: u8 = 0x10;
const LOCAL_INDIRECT_FUNCTION: u8 = 0x0a;

/// A stand-in has its headers, a word to relocate, and a hash table of one bucket.
const SEGMENTS: u16 = 3;
const RELOCATED: usize =
    size_of::<libc::Elf64_Ehdr>() + SEGMENTS as usize * size_of::<libc::Elf64_Phdr>();
const HASH_TABLE: usize = RELOCATED + 8;
const BUCKET: usize = HASH_TABLE + 8;

/// A shared object that has only absolute symbols and dependencies.
#[derive(Default)]
struct StandIn {
    /// All but the empty one that comes first.
    strings: Vec<u8>,
    /// All but the null one that comes first.
    symbols: Vec<[u64; 3]>,
    needed: Vec<u64>,
    /// Called when the object is relocated.
    resolver: Option<Address>,
}

impl StandIn {
    fn string(&mut self, text: &[u8]) -> u64 {
        let offset = self.strings.len() as u64 + 1;
        self.strings.extend(text.iter().chain(&[0]));
        offset
    }

    fn need(&mut self, library: &[u8]) {
        let name = self.string(library);
        self.needed.push(name);
    }

    fn define(&mut self, name: &[u8], info: u8, value: u64) {
        let head = self.string(name) | u64::from(info) << 32 | u64::from(elf::SHN_ABS.0) << 48;
        self.symbols.push([head, value, 0]);
    }

    fn contents(mut self) -> Vec<u8> {
        let relocation = self.resolver.map(|resolver| {
            self.define(b"", LOCAL_INDIRECT_FUNCTION, resolver.get());
            let info = (self.symbols.len() as u64) << 32 | u64::from(ADDRESS_RELOCATIONS[0]);
            [RELOCATED as u64, info, 0]
        });
        let count = self.symbols.len() as u32;
        let mut file = vec![0; HASH_TABLE];
        let mut append = |bytes: &[u8]| {
            let start = file.len();
            file.extend(bytes);
            file.resize(file.len().next_multiple_of(8), 0);
            start as u64
        };
        // The bucket leads to the last symbol, and each symbol to the one before.
        let hash: Vec<u32> = [1, count + 1, count, 0].into_iter().chain(0..count).collect();
        let relocation = object::bytes_of_slice(relocation.as_slice().as_flattened());
        let symbols = [&[0; 3], self.symbols.as_flattened()].concat();
        let entries = [
            (elf::DT_HASH, append(object::bytes_of_slice(&hash))),
            (elf::DT_SYMTAB, append(object::bytes_of_slice(&symbols))),
            (elf::DT_SYMENT, 24),
            (elf::DT_STRTAB, append(&[&[0], &self.strings[..]].concat())),
            (elf::DT_STRSZ, self.strings.len() as u64 + 1),
            (elf::DT_RELA, append(relocation)),
            (elf::DT_RELASZ, relocation.len() as u64),
            (elf::DT_RELAENT, 24),
            (elf::DT_NULL, 0),
        ];
        let entries = self.needed.iter().map(|&name| (elf::DT_NEEDED, name)).chain(entries);
        let entries: Vec<u64> = entries.flat_map(|(tag, value)| [tag.0 as u64, value]).collect();
        let dynamic = append(object::bytes_of_slice(&entries));

        let end = file.len() as u64;
        let segment = |kind: u32, start: u64, align: u64| {
            let head = u64::from(kind) | u64::from(libc::PF_R | libc::PF_W) << 32;
            [head, start, start, start, end - start, end - start, align]
        };
        let segments: [_; SEGMENTS as usize] = [
            segment(libc::PT_LOAD, 0, rustix::param::page_size() as u64),
            segment(libc::PT_DYNAMIC, dynamic, 8),
            // Without this, the loader would make every stack executable.
            segment(libc::PT_GNU_STACK, end, 16),
        ];
        // SAFETY: the header is integers without padding.
        let header: [u64; 8] = unsafe { std::mem::transmute(synthetic::header(SEGMENTS)) };
        let headers = [&header, segments.as_flattened()].concat();
        file[..RELOCATED].copy_from_slice(object::bytes_of_slice(&headers));
        file
    }
}
