//! A store in a directory, which any number of processes share.
//!
//! Readers take no lock: an entry appears whole, by a rename. Writers take turns by locking the
//! *ledger*, which holds no less than the size of all entries, so that only a write that finds it
//! full need list the directory. A file's modification time is that of its last use.
//!
//! No descriptor stays open between calls, since the program that we run may close or reuse any.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use orc_core::process::prefer_huge_pages;
use orc_core::{BoxError, Bytes};
use rustix::process::{Resource, geteuid, getrlimit};

use super::{CacheError, DEFAULT_LIMIT, Key, Store};

/// Ends the name of each of our files.
const EXTENSION: &str = ".orc-cache";
const LEDGER: &str = "ledger.orc-cache";
/// The entry that is being written. There is only one, so killed writers leave no heap of them.
const INCOMING: &str = "incoming.orc-cache";

/// What a file takes of a typical disk is a multiple of this.
const BLOCK: u64 = 4096;
/// How long a writer waits for its turn.
const PATIENCE: Duration = Duration::from_secs(2);

/// A store for the processes of one user on one machine.
#[derive(Debug)]
pub struct DirectoryStore {
    path: PathBuf,
    limit: u64,
    /// Whether the last wait for the ledger was in vain, as when its holder has been suspended.
    is_jammed: AtomicBool,
}

/// How much a [`DirectoryStore`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The number of entries.
    pub entries: u64,
    /// Their size, with each rounded up to 4 KiB.
    pub bytes: u64,
}

struct Listed {
    used: SystemTime,
    size: u64,
    path: PathBuf,
}

impl DirectoryStore {
    /// The store in `path`, which is created, for this user alone, if it does not exist.
    ///
    /// # Errors
    ///
    /// [`CacheError::NotPrivate`] or [`CacheError::Directory`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, CacheError> {
        let path = path.as_ref();
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            // The process may change its working directory.
            Ok((fs::canonicalize(path)?, fs::metadata(path)?))
        };
        match open() {
            Ok((path, metadata)) if is_private(&metadata) => {
                Ok(Self { path, limit: DEFAULT_LIMIT, is_jammed: false.into() })
            }
            Ok(_) => Err(CacheError::NotPrivate { path: path.into() }),
            Err(cause) => Err(CacheError::Directory { path: path.into(), cause }),
        }
    }

    /// Keeps the entries within `limit` bytes, instead of [`DEFAULT_LIMIT`]. A write that would
    /// exceed that first frees a tenth of it, taking the entries that were used longest ago.
    #[must_use]
    pub fn with_limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// How much it holds.
    ///
    /// # Errors
    ///
    /// [`CacheError::Directory`].
    pub fn usage(&self) -> Result<Usage, CacheError> {
        self.list().map(|entries| usage_of(&entries)).map_err(|cause| self.blame(cause))
    }

    /// Deletes the store's own files and no others. Returns how much it held.
    ///
    /// # Errors
    ///
    /// [`CacheError::Directory`].
    pub fn clear(&self) -> Result<Usage, CacheError> {
        let clear = || {
            let entries = self.list()?;
            entries.iter().try_for_each(|entry| remove(&entry.path))?;
            // The next writer counts what has been added meanwhile.
            [INCOMING, LEDGER].iter().try_for_each(|name| remove(&self.path.join(name)))?;
            Ok(usage_of(&entries))
        };
        clear().map_err(|cause| self.blame(cause))
    }

    fn blame(&self, cause: io::Error) -> CacheError {
        CacheError::Directory { path: self.path.clone(), cause }
    }

    fn path_of(&self, key: &Key) -> PathBuf {
        self.path.join(format!("{key}{EXTENSION}"))
    }

    fn list(&self) -> io::Result<Vec<Listed>> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.path)? {
            let file = file?;
            if is_entry(&file.file_name())
                && let Some(metadata) = unless_gone(file.metadata())?.filter(Metadata::is_file)
            {
                let size = metadata.len().next_multiple_of(BLOCK);
                entries.push(Listed { used: metadata.modified()?, size, path: file.path() });
            }
        }
        Ok(entries)
    }

    fn read(&self, key: &Key) -> io::Result<Bytes> {
        let file = options().read(true).open(self.path_of(key))?;
        let metadata = file.metadata()?;
        // Whoever can write to a parent of the directory can put another in its place.
        if !is_private(&metadata) {
            return Err(io::Error::other("an entry is writable by other users"));
        }
        if metadata.len() > self.limit.max(DEFAULT_LIMIT) {
            return Err(ErrorKind::FileTooLarge.into());
        }
        let mut bytes = vec![0; metadata.len() as usize];
        prefer_huge_pages(&mut bytes);
        file.read_exact_at(&mut bytes, 0)?;
        // A directory that is read-only serves just as well.
        let _ = file.set_modified(SystemTime::now());
        Ok(bytes.into())
    }

    fn write(&self, key: &Key, entry: &[u8], size: u64) -> io::Result<()> {
        // Going past this limit raises a signal, which ends the process.
        if getrlimit(Resource::Fsize).current.is_some_and(|most| size > most) {
            return Err(ErrorKind::FileTooLarge.into());
        }
        let ledger = self.lock_ledger()?;
        let held = match ledger.total().filter(|&total| total <= self.limit - size) {
            Some(total) => total,
            None => self.shrink_to((self.limit - self.limit / 10).saturating_sub(size))?,
        };
        // First, so that a writer that is killed leaves the total too high, and not too low.
        ledger.set_total(held + size)?;

        let incoming = self.path.join(INCOMING);
        remove(&incoming)?;
        let mut file = options().write(true).create_new(true).open(&incoming)?;
        // There is no sync: the seal shows an entry that a crash of the system has torn. The time
        // is set since the kernel's own is too coarse to put uses in order.
        file.write_all(entry)
            .and_then(|()| file.set_modified(SystemTime::now()))
            .and_then(|()| fs::rename(&incoming, self.path_of(key)))
            .inspect_err(|_| drop(remove(&incoming)))
    }

    /// Deletes the entries that were used longest ago, and returns the size of the rest.
    fn shrink_to(&self, size: u64) -> io::Result<u64> {
        let mut entries = self.list()?;
        entries.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.used));
        let mut held = usage_of(&entries).bytes;
        while held > size
            && let Some(oldest) = entries.pop()
        {
            remove(&oldest.path)?;
            held -= oldest.size;
        }
        Ok(held)
    }

    fn lock_ledger(&self) -> io::Result<Ledger> {
        let file = options().read(true).write(true).create(true).open(self.path.join(LEDGER))?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(cause)) => return Err(cause),
                Err(_) if self.is_jammed.load(Relaxed) || began.elapsed() > PATIENCE => {
                    self.is_jammed.store(true, Relaxed);
                    return Err(io::Error::other("another writer does not end its turn"));
                }
                Err(_) => std::thread::sleep(Duration::from_micros(100) + began.elapsed() / 16),
            }
        }
        self.is_jammed.store(false, Relaxed);
        Ok(Ledger(file))
    }
}

impl Store for DirectoryStore {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, BoxError> {
        Ok(unless_gone(self.read(key)).map_err(|cause| self.blame(cause))?)
    }

    fn put(&self, key: &Key, entry: Bytes) -> Result<(), BoxError> {
        let size = (entry.len() as u64).next_multiple_of(BLOCK);
        if size > self.limit {
            return Err(CacheError::TooLarge.into());
        }
        Ok(self.write(key, &entry, size).map_err(|cause| self.blame(cause))?)
    }
}

/// The locked file with the total: eight bytes, little-endian, and their complement as a check.
struct Ledger(File);

impl Ledger {
    fn total(&self) -> Option<u64> {
        let mut words = [[0; 8]; 2];
        self.0.read_exact_at(words.as_flattened_mut(), 0).ok()?;
        let [total, check] = words.map(u64::from_le_bytes);
        (total == !check).then_some(total)
    }

    fn set_total(&self, total: u64) -> io::Result<()> {
        self.0.write_all_at([total, !total].map(u64::to_le_bytes).as_flattened(), 0)
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // Closing is not enough if a child has inherited the descriptor meanwhile.
        let _ = self.0.unlock();
    }
}

/// Opens only the name itself, and never waits, whatever kind of file has been given it.
fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

/// Whether only this user and root can change it.
fn is_private(metadata: &Metadata) -> bool {
    [geteuid().as_raw(), 0].contains(&metadata.uid()) && metadata.mode() & 0o022 == 0
}

fn is_entry(name: &OsStr) -> bool {
    let digits = name.to_str().and_then(|name| name.strip_suffix(EXTENSION));
    digits.is_some_and(|digits| blake3::Hash::from_hex(digits).is_ok())
}

fn usage_of(entries: &[Listed]) -> Usage {
    Usage { entries: entries.len() as u64, bytes: entries.iter().map(|entry| entry.size).sum() }
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn remove(path: &Path) -> io::Result<()> {
    unless_gone(fs::remove_file(path)).map(drop)
}
