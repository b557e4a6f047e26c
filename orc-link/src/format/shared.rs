//! Shared libraries, as a link that loads nothing sees them.

use std::path::{Path, PathBuf};

use orc_core::{Architecture, Name};

use super::{elf, macho};
use crate::LinkError;
use crate::error::Result;

/// How a symbol is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Export {
    Function,
    Variable,
    ThreadLocal,
}

#[derive(Default)]
pub(crate) struct SharedLibrary {
    /// Each as `name@VERSION` if it has a version, and as plain `name` if that is the default.
    pub(crate) exports: Vec<(Name, Export)>,
    /// The libraries that it depends on.
    pub(crate) needed: Vec<PathBuf>,
    /// Where it says to look for those.
    pub(crate) directories: Vec<PathBuf>,
}

impl SharedLibrary {
    /// Reads `bytes`, which are those of a file in `directory`.
    pub(crate) fn read(bytes: &[u8], directory: &Path, target: Architecture) -> Result<Self> {
        if elf::is_shared_library(bytes) {
            elf::shared::read(bytes, directory, target)
        } else if macho::is_shared_library(bytes) {
            macho::shared::read(bytes, target)
        } else if macho::universal::is_universal(bytes) {
            let slice = macho::universal::select(&bytes::Bytes::copy_from_slice(bytes), target)?;
            macho::shared::read(&slice, target)
        } else {
            Err(LinkError::malformed("not a shared library"))
        }
    }
}
