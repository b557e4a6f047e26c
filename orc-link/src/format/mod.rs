//! Reading files into an [`Input`]. Nothing outside this module knows a file format.

mod elf;
mod macho;
mod shared;

use std::borrow::Cow;

pub(crate) use elf::debug::DebugInfo;
use orc_core::{Architecture, Error, Object};
pub(crate) use shared::{Export, SharedLibrary};

use crate::error::Result;
use crate::input::{Input, Text};
use crate::{LinkError, limits};

/// What a file is, going by its first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// An object file, or something that only an object reader can explain.
    Object,
    /// A shared library.
    SharedLibrary,
    /// An archive, thin or not.
    Archive,
    /// One of the above for each of several processors: see [`universal_slice`].
    Universal,
}

impl FileKind {
    /// The kind of `bytes`, unless they are no linker's business.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if bytes.starts_with(&object::archive::MAGIC)
            || bytes.starts_with(&object::archive::THIN_MAGIC)
        {
            Some(Self::Archive)
        } else if macho::universal::is_universal(bytes) {
            Some(Self::Universal)
        } else if elf::is_shared_library(bytes) || macho::is_shared_library(bytes) {
            Some(Self::SharedLibrary)
        } else {
            (elf::is_elf(bytes) || macho::is_mach_o(bytes) || foreign_format(bytes).is_some())
                .then_some(Self::Object)
        }
    }
}

/// What a universal file holds for `architecture`, under the same name.
pub fn universal_slice(file: &Object, architecture: Architecture) -> orc_core::Result<Object> {
    match macho::universal::select(file.bytes(), architecture) {
        Ok(bytes) => Ok(Object::new(file.name(), bytes)),
        Err(cause) => Err(Error::failed(file.name(), cause)),
    }
}

/// The name of what an archive's index lists as `symbol`, for a member that starts with `magic`.
pub(crate) fn indexed_name(symbol: &[u8], magic: [u8; 4]) -> Cow<'_, [u8]> {
    /// LLVM wraps bitcode for Darwin, and for nothing else.
    const DARWIN_BITCODE: [u8; 4] = 0x0b17_c0de_u32.to_le_bytes();
    if macho::is_mach_o(&magic) || magic == DARWIN_BITCODE {
        macho::c_name(symbol)
    } else {
        symbol.into()
    }
}

fn foreign_format(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x64, 0x86 | 0xaa, ..] => Some("COFF"),
        [0, b'a', b's', b'm', ..] => Some("WebAssembly"),
        _ => None,
    }
}

/// The processor that an object or a shared library is for, if it is one that we link for.
pub(crate) fn architecture_of(bytes: &[u8]) -> Option<Architecture> {
    if macho::universal::is_universal(bytes) {
        return macho::universal::architecture_of(bytes);
    }
    elf::architecture_of(bytes).or_else(|| macho::architecture_of(bytes))
}

/// Whether such a file is for Apple's systems.
pub(crate) fn is_darwin(bytes: &[u8]) -> bool {
    !elf::is_elf(bytes)
}

/// The file of a linked object as a debugger needs it, if there is such a form of its format.
pub(crate) fn debug_image(input: &Input) -> Result<Option<Vec<u8>>> {
    elf::is_elf(input.object.bytes()).then(|| elf::debug::image(input)).transpose()
}

pub(crate) struct Reading {
    pub(crate) input: Input,
    /// Whether the object works only in the lowest part of the address space.
    pub(crate) position_dependent: bool,
}

pub(crate) fn read(object: Object, architecture: Architecture) -> Result<Reading> {
    limits::check("the size of the file", object.bytes().len() as u64, limits::FILE_SIZE)?;
    if elf::is_elf(object.bytes()) {
        return elf::read(object, architecture);
    }
    if macho::is_mach_o(object.bytes()) {
        return macho::read(object, architecture);
    }
    if macho::universal::is_universal(object.bytes()) {
        let slice = macho::universal::select(object.bytes(), architecture)?;
        return read(Object::new(object.name(), slice), architecture);
    }
    Err(foreign_format(object.bytes()).map_or(LinkError::UnknownFormat, |format| {
        LinkError::Unsupported(format!("the {format} format"))
    }))
}

/// Names in one string table.
struct Strings {
    start: u32,
    size: u32,
}

impl Strings {
    fn new(file: &[u8], start: u64, size: u64) -> Result<Self> {
        let table = file.get(start as usize..).and_then(|rest| rest.get(..size as usize));
        if table.and_then(<[u8]>::last) != Some(&0) {
            return Err(LinkError::malformed("a string table does not end with a zero"));
        }
        Ok(Self { start: start as u32, size: size as u32 })
    }

    fn text(&self, offset: u32) -> Result<Text> {
        if offset >= self.size {
            return Err(LinkError::malformed("a name lies outside its string table"));
        }
        Ok(Text::InFile(self.start + offset))
    }
}
