//! Files that are built once and kept under the target directory.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use crate::Run;
use crate::cargo::target_directory;

/// The file called `name` that `command` writes when it is given `-o`.
///
/// It is built again when the tool's version, an argument or the contents of a file that an
/// argument names have changed. Any number of threads and processes may ask at once.
pub fn cached(name: impl AsRef<OsStr>, command: &mut Command) -> PathBuf {
    let directory = target_directory().join(format!("fixtures/{:016x}", fingerprint(command)));
    let output = directory.join(name.as_ref());
    fs::create_dir_all(&directory).expect("the target directory should be writable");
    let lock = File::create(directory.join("lock")).expect("the lock file should open");
    lock.lock().expect("the file system should have locks");
    if !output.exists() {
        // An interrupted build must not be taken for a finished one.
        let partial = directory.join("partial");
        command.arg("-o").arg(&partial).succeed();
        fs::rename(partial, &output).expect("the command should write its output");
    }
    output
}

/// A file called `name` that holds `contents`, for a [`cached`] command to read.
pub fn written(name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let directory = target_directory().join("fixtures/written");
    let path = directory.join(name);
    let outcome = fs::create_dir_all(&directory).and_then(|()| fs::write(&path, contents));
    outcome.expect("the target directory should be writable");
    path
}

fn fingerprint(command: &Command) -> u64 {
    let mut hasher = DefaultHasher::new();
    version(command.get_program()).hash(&mut hasher);
    for argument in command.get_args() {
        (argument, fs::read(argument).ok()).hash(&mut hasher);
    }
    hasher.finish()
}

fn version(tool: &OsStr) -> String {
    static VERSIONS: Mutex<BTreeMap<OsString, String>> = Mutex::new(BTreeMap::new());
    let mut versions = VERSIONS.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let ask = || format!("{tool:?} {}", Command::new(tool).arg("--version").succeed());
    versions.entry(tool.into()).or_insert_with(ask).clone()
}
