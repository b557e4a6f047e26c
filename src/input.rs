//! Files, told apart by what is in them.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orc_core::process::prefer_huge_pages;
use orc_core::{Architecture, Bytes, Error, Name, Object, Result};
#[cfg(feature = "llvm")]
use orc_layers::Module;
use orc_link::{Archive, FileKind, LibrarySearchError};

/// One input of a program, for [`Jit::add_program`](crate::Jit::add_program).
#[derive(Debug)]
#[non_exhaustive]
pub enum Input {
    /// LLVM IR.
    #[cfg(feature = "llvm")]
    Module(Module),
    /// An object file.
    Object(Object),
    /// An archive, of which only the members that are needed become part of the program.
    Archive(Archive),
    /// An archive, all of which becomes part of the program.
    WholeArchive(Archive),
    /// A shared library.
    Library(PathBuf),
    /// A universal file, which stands for what it holds for the JIT's processor.
    Universal {
        /// The file, under the name of its path.
        file: Object,
        /// Whether all of an archive becomes part of the program.
        whole: bool,
    },
}

/// Why a file cannot be an [`Input`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    /// It cannot be read.
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    /// There is nothing in it.
    #[error("the file is empty")]
    Empty,
    /// It is none of the things that can be run.
    #[error("not an object, an archive, a shared library{}", if cfg!(feature = "llvm") {
        " or LLVM IR"
    } else {
        ", and this build has no LLVM to compile IR with"
    })]
    UnknownFormat,
}

impl Input {
    /// Reads IR text, bitcode, an object, an archive or a shared library, whatever it is called.
    ///
    /// IR is not parsed yet, since a cache may make that needless, so its errors come later.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if orc_link::is_system_library(path) {
            return Ok(Self::Library(path.to_owned()));
        }
        match read_unless_library(path) {
            Ok(bytes) => Self::recognize(path, bytes.into()),
            Err(cause) => Err(Error::failed(name_of(path), InputError::Unreadable(cause))),
        }
    }

    fn recognize(path: &Path, bytes: Bytes) -> Result<Self> {
        let name = name_of(path);
        let refuse = |cause: InputError| Error::failed(&name, cause);
        match FileKind::of(&bytes) {
            Some(FileKind::Archive) => Archive::parse(path, bytes).map(Self::Archive),
            // With no slash in it, the loader would search for the name.
            Some(FileKind::SharedLibrary) => Ok(Self::Library(Path::new(".").join(path))),
            Some(FileKind::Universal) => {
                Ok(Self::Universal { file: Object::new(name, bytes), whole: false })
            }
            Some(_) => Ok(Self::Object(Object::new(name, bytes))),
            None if bytes.is_empty() => Err(refuse(InputError::Empty)),
            #[cfg(feature = "llvm")]
            None if orc_layers::is_bitcode(&bytes) || !bytes.contains(&0) => {
                Ok(Self::Module(Module::unparsed(name, bytes)))
            }
            None => Err(refuse(InputError::UnknownFormat)),
        }
    }

    /// The same, or if `path` is a GNU linker script, the files that it names.
    pub fn open_all(path: impl AsRef<Path>, directories: &[PathBuf]) -> Result<Vec<Self>> {
        let path = path.as_ref();
        let paths = orc_link::expand_linker_script(path, directories);
        match paths {
            // Reading it again gives a message that names it only once.
            Err(LibrarySearchError::Unreadable { path: unread, .. }) if unread == path => {
                Ok(vec![Self::open(path)?])
            }
            paths => paths
                .map_err(|cause| Error::failed(name_of(path), cause))?
                .iter()
                .map(Self::open)
                .collect(),
        }
    }

    /// What `-l name` means to a C compiler that is given `directories` with `-L`.
    pub fn library(name: &str, directories: &[PathBuf]) -> Result<Vec<Self>> {
        let paths = orc_link::find_library(name, directories);
        paths
            .map_err(|cause| Error::failed(format!("-l {name}"), cause))?
            .iter()
            .map(Self::open)
            .collect()
    }

    /// Makes all of an archive part of the program. Other inputs stay as they are.
    #[must_use]
    pub fn whole(self) -> Self {
        match self {
            Self::Archive(archive) => Self::WholeArchive(archive),
            Self::Universal { file, .. } => Self::Universal { file, whole: true },
            other => other,
        }
    }

    /// What a [`Universal`](Self::Universal) input stands for.
    pub(crate) fn slice(file: &Object, whole: bool, architecture: Architecture) -> Result<Self> {
        let slice = orc_link::universal_slice(file, architecture)?;
        let path = Path::new(OsStr::from_bytes(file.name().as_bytes()));
        let input = Self::recognize(path, slice.bytes().clone())?;
        Ok(if whole { input.whole() } else { input })
    }
}

/// The contents of a file, or only the start of a shared library, which is the loader's to read.
fn read_unless_library(path: &Path) -> std::io::Result<Vec<u8>> {
    const HEADER: usize = 64;
    let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::with_capacity(HEADER));
    (&mut file).take(HEADER as u64).read_to_end(&mut bytes)?;
    if !matches!(FileKind::of(&bytes), Some(FileKind::SharedLibrary)) {
        let rest = (file.metadata()?.len() as usize).saturating_sub(bytes.len());
        bytes.try_reserve_exact(rest)?;
        prefer_huge_pages(bytes.spare_capacity_mut());
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn name_of(path: &Path) -> Name {
    Name::new(path.as_os_str().as_bytes())
}
