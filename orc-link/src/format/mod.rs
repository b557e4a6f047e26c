//! Reading files into an [`Input`]. Nothing outside this module knows a file format.

mod elf;

pub(crate) use elf::debug::DebugInfo;
pub(crate) use elf::shared::{Export, SharedLibrary};
use orc_core::{Architecture, Object};

use crate::error::Result;
use crate::input::Input;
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
}

impl FileKind {
    /// The kind of `bytes`, unless they are no linker's business.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if bytes.starts_with(&object::archive::MAGIC)
            || bytes.starts_with(&object::archive::THIN_MAGIC)
        {
            Some(Self::Archive)
        } else if elf::is_shared_library(bytes) {
            Some(Self::SharedLibrary)
        } else {
            (elf::is_elf(bytes) || foreign_format(bytes).is_some()).then_some(Self::Object)
        }
    }
}

fn foreign_format(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, ..] => Some("Mach-O"),
        [0x64, 0x86 | 0xaa, ..] => Some("COFF"),
        [0, b'a', b's', b'm', ..] => Some("WebAssembly"),
        _ => None,
    }
}

/// The processor that an object or a shared library is for, if it is one that we link for.
pub(crate) fn architecture_of(bytes: &[u8]) -> Option<Architecture> {
    elf::architecture_of(bytes)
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
    Err(foreign_format(object.bytes()).map_or(LinkError::UnknownFormat, |format| {
        LinkError::Unsupported(format!("the {format} format"))
    }))
}
