//! Writing out what passes through a pipeline.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use orc_core::{Name, fork};

/// File systems allow 255 bytes.
const LONGEST_STEM: usize = 100;

/// What a [`Dump`] can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Artifact {
    /// IR text, before any transform.
    Ir,
    /// IR text, as the code generator gets it.
    OptimizedIr,
    /// The object, as the linker gets it.
    Object,
}

impl Artifact {
    fn extension(self) -> &'static str {
        match self {
            Self::Ir => "ll",
            Self::OptimizedIr => "opt.ll",
            Self::Object => "o",
        }
    }
}

/// Where a [`Pipeline`](crate::Pipeline) writes IR and objects. Clones write to the same place.
///
/// A failure to write fails the module. A pipeline with a dump has no identity, so that no cache
/// keeps a module from it.
#[derive(Clone)]
#[must_use]
pub struct Dump {
    artifacts: Vec<Artifact>,
    shared: Arc<Shared>,
}

struct Shared {
    place: Place,
    modules: AtomicU64,
}

enum Place {
    Directory(PathBuf),
    /// Locked only inside [`fork::uninterrupted`], since a writer can take any time.
    Writer(Mutex<Box<dyn Write + Send>>),
}

/// Why a [`Dump`] could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot dump {}: {cause}", file.display())]
#[non_exhaustive]
pub struct DumpError {
    /// The file, or what the part of a writer's output is called.
    pub file: PathBuf,
    /// The system's reason.
    pub cause: io::Error,
}

impl Dump {
    /// Writes all artifacts as `NUMBER-NAME.ll`, `.opt.ll` and `.o` in `directory`, which is
    /// created if need be. Numbers go on from the highest that is there, and no file is replaced.
    ///
    /// # Errors
    ///
    /// If the directory cannot be created or listed.
    pub fn to_directory(directory: impl AsRef<Path>) -> Result<Self, DumpError> {
        let open = || {
            let directory = std::path::absolute(&directory)?;
            fs::create_dir_all(&directory)?;
            let mut highest = 0;
            for entry in directory.read_dir()? {
                let name = entry?.file_name();
                let number = name.to_str().and_then(|name| name.split_once('-')?.0.parse().ok());
                highest = highest.max(number.unwrap_or(0_u32));
            }
            let all = [Artifact::Ir, Artifact::OptimizedIr, Artifact::Object];
            Ok(Self::new(Place::Directory(directory), highest.into()).of(all))
        };
        open().map_err(|cause| DumpError { file: directory.as_ref().into(), cause })
    }

    /// Writes IR before and after the transforms, each text whole and after a comment that names
    /// it. An object, if asked for, is written as it is.
    pub fn to_writer(writer: impl Write + Send + 'static) -> Self {
        Self::new(Place::Writer(Mutex::new(Box::new(writer))), 0)
    }

    /// Writes just these.
    pub fn of(self, artifacts: impl IntoIterator<Item = Artifact>) -> Self {
        Self { artifacts: artifacts.into_iter().collect(), ..self }
    }

    fn new(place: Place, modules: u64) -> Self {
        let artifacts = vec![Artifact::Ir, Artifact::OptimizedIr];
        Self { artifacts, shared: Arc::new(Shared { place, modules: modules.into() }) }
    }

    /// Gives a module its number.
    pub(crate) fn begin(&self, module: &Name) -> Dumping<'_> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let file = module.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let stem = file.iter().copied().filter(|&byte| is_plain(byte)).map(char::from);
        let stem: String = stem.take(LONGEST_STEM).collect();
        let number = self.shared.modules.fetch_add(1, Relaxed) + 1;
        Dumping { dump: self, stem: format!("{number:04}-{stem}") }
    }
}

impl std::fmt::Debug for Dump {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Dump").field(&self.artifacts).finish()
    }
}

/// One module's part of a dump.
pub(crate) struct Dumping<'a> {
    dump: &'a Dump,
    stem: String,
}

impl Dumping<'_> {
    pub(crate) fn wants(&self, artifact: Artifact) -> bool {
        self.dump.artifacts.contains(&artifact)
    }

    pub(crate) fn write(&self, artifact: Artifact, bytes: &[u8]) -> Result<(), DumpError> {
        let name = format!("{}.{}", self.stem, artifact.extension());
        match &self.dump.shared.place {
            Place::Directory(directory) => {
                let file = directory.join(name);
                let written = File::create_new(&file).and_then(|mut it| it.write_all(bytes));
                written.map_err(|cause| DumpError { file, cause })
            }
            Place::Writer(writer) => {
                let written = fork::uninterrupted(|| {
                    let mut writer = writer.lock().unwrap_or_else(PoisonError::into_inner);
                    if artifact != Artifact::Object {
                        writeln!(writer, "; {name}")?;
                    }
                    writer.write_all(bytes).and_then(|()| writer.flush())
                });
                written.map_err(|cause| DumpError { file: name.into(), cause })
            }
        }
    }
}
