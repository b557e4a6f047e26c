//! A hash of a crate's source, for the keys of the code cache.
//!
//! A version number tells releases apart, but not the commits between them, nor a patched copy. The
//! build script of `orc-cod` has this file through a link, which `cargo package` follows.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// Gives the crate that is being built the variable `SOURCE_DIGEST`.
pub(crate) fn export() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=SOURCE_DIGEST={:016x}", of(Path::new("src"))?);
    Ok(())
}

/// The same for the same Rust and C++ files, wherever `directory` is.
pub(crate) fn of(directory: &Path) -> io::Result<u64> {
    let mut files = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    files.sort_by_key(fs::DirEntry::file_name);
    let mut hasher = DefaultHasher::new();
    for path in files.iter().map(fs::DirEntry::path) {
        if path.is_dir() {
            (path.file_name(), of(&path)?).hash(&mut hasher);
        } else if path.is_file() && path.extension().is_some_and(|it| it == "rs" || it == "cpp") {
            (path.file_name(), fs::read(&path)?).hash(&mut hasher);
        }
    }
    Ok(hasher.finish())
}
