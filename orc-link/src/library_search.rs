//! What `-l` means to a C compiler.
//!
//! A library's file may be a linker script that names the real ones, as glibc's `libm.so` does.
//! And the names that a linker looks for come with development packages, which a machine that only
//! runs code may lack, so the versioned files that programs load are accepted in their place.

mod script;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// No linker script that stands for a library comes near this size.
const LARGEST_SCRIPT: u64 = 1 << 20;

/// Nor are any nested nearly this deep.
const DEEPEST_SCRIPT: usize = 32;

const SHARED_SUFFIX: &str = if cfg!(target_os = "macos") { ".dylib" } else { ".so" };

/// Why the files of a library could not be determined.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LibrarySearchError {
    /// No directory has the library.
    #[error("cannot find library -l{name}")]
    NotFound {
        /// What followed `-l`.
        name: String,
        /// The directories that were searched.
        searched: Vec<PathBuf>,
    },
    /// A file could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// The system's answer.
        cause: io::Error,
    },
    /// A linker script is malformed, does more than name files, or names one that is missing.
    #[error("linker script {}: {reason}", path.display())]
    Script {
        /// The script.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
}

type Result<T> = std::result::Result<T, LibrarySearchError>;

/// The files that `-l name` stands for, in link order: shared libraries, archives or objects.
///
/// `directories` are searched first, then those of `LIBRARY_PATH`, GCC and the system. In each,
/// `libNAME.so` is preferred to `libNAME.a`. If no directory has either, the highest
/// `libNAME.so.VERSION` is taken. A name of the form `:FILE` asks for exactly that file. Linker
/// scripts are expanded. On macOS the suffix is `.dylib`, and a result may be a
/// [system library](is_system_library).
pub fn find_library(name: &str, directories: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut search = Search::new(directories);
    let Some(path) = search.library(name.as_ref()) else {
        let searched = search.directories().collect();
        return Err(LibrarySearchError::NotFound { name: name.to_owned(), searched });
    };
    search.add(path, 0)?;
    Ok(search.files)
}

/// The files that `path` stands for: those it names if it is a GNU linker script, or else itself.
///
/// Names in a script are searched for as by [`find_library`].
pub fn expand_linker_script(path: &Path, directories: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut search = Search::new(directories);
    search.add(path.to_owned(), 0)?;
    Ok(search.files)
}

/// Whether `path` is a shared library that can be loaded although there is no such file. macOS
/// keeps the system's libraries only in dyld's shared cache.
pub fn is_system_library(path: &Path) -> bool {
    #[cfg(target_os = "macos")]
    {
        unsafe extern "C" {
            fn _dyld_shared_cache_contains_path(path: *const std::ffi::c_char) -> bool;
        }
        let path = std::ffi::CString::new(path.as_os_str().as_bytes());
        // SAFETY: the string is terminated.
        path.is_ok_and(|path| unsafe { _dyld_shared_cache_contains_path(path.as_ptr()) })
    }
    #[cfg(not(target_os = "macos"))]
    {
        let _ = path;
        false
    }
}

struct Search {
    given: Vec<PathBuf>,
    /// The real paths of the files met so far, so that each counts once and cycles end.
    seen: HashSet<PathBuf>,
    files: Vec<PathBuf>,
}

impl Search {
    fn new(directories: &[PathBuf]) -> Self {
        Self { given: directories.to_vec(), seen: HashSet::new(), files: Vec::new() }
    }

    fn directories(&self) -> impl Iterator<Item = PathBuf> {
        let system = std::iter::once_with(system_directories).flatten();
        self.given.iter().cloned().chain(system)
    }

    fn first_of(&self, names: &[&OsStr]) -> Option<PathBuf> {
        self.directories()
            .flat_map(|directory| names.iter().map(move |name| directory.join(name)))
            .find(|path| path.is_file() || is_system_library(path))
    }

    fn library(&self, name: &OsStr) -> Option<PathBuf> {
        if let Some(file) = name.as_bytes().strip_prefix(b":") {
            return self.first_of(&[OsStr::from_bytes(file)]);
        }
        let file = |suffix: &str| OsString::from_iter(["lib".as_ref(), name, suffix.as_ref()]);
        self.first_of(&[&file(SHARED_SUFFIX), &file(".a")])
            .or_else(|| self.directories().find_map(|it| by_version(&it, &file(".so.")).next()))
    }

    fn add(&mut self, path: PathBuf, depth: usize) -> Result<()> {
        let unreadable = |cause| LibrarySearchError::Unreadable { path: path.clone(), cause };
        // A pipe has no real path, and reading it here would take its contents from the caller.
        if is_system_library(&path) || !path.metadata().map_err(unreadable)?.is_file() {
            self.files.push(path);
            return Ok(());
        }
        if !self.seen.insert(path.canonicalize().map_err(unreadable)?) {
            return Ok(());
        }
        let Some(text) = read_script(&path).map_err(unreadable)? else {
            self.files.push(path);
            return Ok(());
        };
        let error = |reason| LibrarySearchError::Script { path: path.clone(), reason };
        if depth == DEEPEST_SCRIPT {
            return Err(error("scripts are nested too deeply".to_owned()));
        }
        for item in script::parse(&text).map_err(error)? {
            let (name, found) = match item {
                script::Item::Directory(directory) => {
                    self.given.push(directory.into());
                    continue;
                }
                script::Item::Library(name) => {
                    (format!("-l{}", name.display()), self.library(name))
                }
                script::Item::File(name) => (name.display().to_string(), self.file(name, &path)),
            };
            self.add(found.ok_or_else(|| error(format!("cannot find {name}")))?, depth + 1)?;
        }
        Ok(())
    }

    /// As GNU ld does, looks beside the script, in the current directory, then among the libraries.
    fn file(&self, name: &OsStr, script: &Path) -> Option<PathBuf> {
        let nearby = script.parent().into_iter().chain([Path::new(".")]).map(|it| it.join(name));
        nearby.into_iter().find(|path| path.is_file()).or_else(|| self.first_of(&[name]))
    }
}

/// The file's contents, if it is a linker script.
fn read_script(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let (mut file, mut text) = (File::open(path)?, Vec::new());
    (&mut file).take(64).read_to_end(&mut text)?;
    if text.contains(&0) {
        return Ok(None);
    }
    file.take(LARGEST_SCRIPT).read_to_end(&mut text)?;
    Ok((text.len() as u64 <= LARGEST_SCRIPT && script::is_script(&text)).then_some(text))
}

/// Where GCC and the system's linker look.
fn system_directories() -> Vec<PathBuf> {
    let variable = std::env::var_os("LIBRARY_PATH");
    let chosen = variable.iter().flat_map(std::env::split_paths);
    if cfg!(target_os = "macos") {
        let system = ["/usr/lib", "/usr/local/lib", "/opt/homebrew/lib"];
        return chosen.chain(system.map(PathBuf::from)).collect();
    }
    let architecture = std::env::consts::ARCH;
    let roots = ["/usr", "", "/usr/local"];
    let system = [&format!("lib/{architecture}-linux-gnu"), "lib64", "lib"]
        .map(|directory| roots.map(|root| PathBuf::from(format!("{root}/{directory}"))));
    chosen.chain(gcc_directories(architecture)).chain(system.into_iter().flatten()).collect()
}

/// Where a cross compiler for `triple` finds its libraries. None if that is this machine's
/// architecture. Give them to [`find_library`] after the user's own.
pub fn cross_directories(triple: &str) -> Vec<PathBuf> {
    let architecture = triple.split('-').next().unwrap_or_default();
    if architecture == std::env::consts::ARCH {
        return Vec::new();
    }
    let system = [
        format!("/usr/{architecture}-linux-gnu/lib"),
        format!("/usr/lib/{architecture}-linux-gnu"),
    ];
    gcc_directories(architecture).into_iter().chain(system.map(PathBuf::from)).collect()
}

/// GCC's own directories for `architecture`, newest version first.
fn gcc_directories(architecture: &str) -> Vec<PathBuf> {
    let mut targets = ["/usr/lib/gcc", "/usr/lib64/gcc", "/usr/lib/gcc-cross"]
        .into_iter()
        .flat_map(|directory| entries(Path::new(directory)))
        .filter(|(name, _)| {
            name.to_str().is_some_and(|it| it.starts_with(architecture) && it.contains("linux"))
        })
        .map(|(_, path)| path)
        .collect::<Vec<_>>();
    targets.sort();
    targets.iter().flat_map(|target| by_version(target, OsStr::new(""))).collect()
}

fn entries(directory: &Path) -> impl Iterator<Item = (OsString, PathBuf)> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|it| (it.file_name(), it.path()))
}

/// The entries of `directory` named `prefix` and a version such as `6.0.30`, highest first.
fn by_version(directory: &Path, prefix: &OsStr) -> impl Iterator<Item = PathBuf> + use<> {
    let version = |name: &OsStr| {
        let text = str::from_utf8(name.as_bytes().strip_prefix(prefix.as_bytes())?).ok()?;
        text.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>()
    };
    let mut found = entries(directory)
        .filter_map(|(name, path)| Some((version(&name)?, path)))
        .filter(|(_, path)| path.exists())
        .collect::<Vec<_>>();
    found.sort();
    found.into_iter().rev().map(|(_, path)| path)
}
