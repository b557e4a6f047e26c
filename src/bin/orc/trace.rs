//! `--trace`: the library's spans in Chrome's trace format, which Perfetto opens.
//!
//! Each event overwrites the end of the file and puts it back, so the file is whole at any moment,
//! however the program ends.

use std::cell::Cell;
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use orc_jit::orc_core::fork::Lock;
use serde_json::{Map, Value, json};

use crate::spans::{Record, Sink};

const START: &str = "{\"traceEvents\":[\n";
const END: &str = "\n]}\n";

/// Keeps clear of the numbers that a program expects its own first files to get.
const LOWEST_DESCRIPTOR: libc::c_int = 32;

static OUTPUT: Lock<Option<Output>> = Lock::new(None);

struct Output {
    path: PathBuf,
    file: File,
    /// The file's device and inode.
    identity: (u64, u64),
    /// Where [`END`] is.
    length: u64,
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn open(path: &Path) -> io::Result<File> {
    let low = File::options().write(true).create(true).truncate(false).open(path)?;
    // SAFETY: the descriptor is open, and its copy is nobody else's.
    unsafe {
        match libc::fcntl(low.as_raw_fd(), libc::F_DUPFD_CLOEXEC, LOWEST_DESCRIPTOR) {
            -1 => Err(io::Error::last_os_error()),
            high => Ok(File::from_raw_fd(high)),
        }
    }
}

impl Output {
    fn create(path: &Path) -> Result<Self> {
        ensure!(path.is_file() || !path.exists(), "not a regular file");
        let (path, file) = (std::path::absolute(path)?, open(path)?);
        file.set_len(0)?;
        let mut output = Self { path, identity: identity(&file)?, file, length: 0 };
        let name =
            json!({ "ph": "M", "name": "process_name", "pid": 1, "args": { "name": "orc" } });
        output.append(format!("{START}{name}"))?;
        Ok(output)
    }

    fn append(&mut self, text: String) -> io::Result<()> {
        // The program may have closed our descriptor, and have a file of its own under its number.
        if identity(&self.file).ok() != Some(self.identity) {
            std::mem::forget(std::mem::replace(&mut self.file, open(&self.path)?));
        }
        let length = self.length + text.len() as u64;
        self.file.write_all_at((text + END).as_bytes(), self.length)?;
        self.length = length;
        Ok(())
    }
}

/// Waits for an event that is being written, and has no more written.
pub(crate) extern "C" fn finish() {
    // The descriptor may be the program's by now.
    std::mem::forget(OUTPUT.lock().take());
}

struct Trace {
    began: Instant,
    /// The program's children share the file, and must leave it alone.
    process: u32,
}

/// Returns what writes the trace to `path`.
pub(crate) fn start(path: &Path, inputs: &[PathBuf]) -> Result<Sink> {
    let start = || {
        let is_it = |input: &PathBuf| input.canonicalize().ok() == path.canonicalize().ok();
        ensure!(!path.exists() || !inputs.iter().any(is_it), "it is one of the inputs");
        let output = Output::create(path)?;
        *OUTPUT.lock() = Some(output);
        // SAFETY: the handler is ours and does not unwind.
        ensure!(unsafe { libc::atexit(finish) } == 0, "cannot register an exit handler");
        Ok(Trace { began: Instant::now(), process: std::process::id() })
    };
    let trace = start().with_context(|| format!("--trace {}", path.display()))?;
    Ok(Box::new(move |record| trace.write(record)))
}

impl Trace {
    /// Writes to the calling thread's track.
    fn write(&self, Record { name, began, duration, fields }: &Record) {
        static THREADS: AtomicU64 = AtomicU64::new(0);
        thread_local!(static TRACK: Cell<u64> = const { Cell::new(0) });
        if std::process::id() != self.process {
            return;
        }
        let mut text = String::new();
        if TRACK.get() == 0 {
            TRACK.set(THREADS.fetch_add(1, Relaxed) + 1);
            let (tid, args) = (TRACK.get(), json!({ "name": thread_name() }));
            let name =
                json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": args });
            text = format!(",\n{name}");
        }
        let args: Map<_, _> = fields.iter().map(|(key, it)| (key.to_string(), json!(it))).collect();
        let (tid, ts) = (TRACK.get(), microseconds(*began - self.began));
        let mut event = json!({ "name": name, "pid": 1, "tid": tid, "ts": ts, "args": args });
        match *duration {
            Some(duration) => (event["ph"], event["dur"]) = ("X".into(), microseconds(duration)),
            None => (event["ph"], event["s"]) = ("i".into(), "t".into()),
        }
        let mut output = OUTPUT.lock();
        if let Some(Err(error)) = output.as_mut().map(|it| it.append(format!("{text},\n{event}"))) {
            std::mem::forget(output.take());
            drop(output);
            crate::complain(anyhow::anyhow!("the trace ends here: {error}"));
        }
    }
}

fn microseconds(time: Duration) -> Value {
    (time.as_nanos() as f64 / 1e3).into()
}

fn thread_name() -> String {
    let mut name = [0_u8; 64];
    // SAFETY: this is the buffer's size. If that fails, the name stays empty.
    unsafe { libc::pthread_getname_np(libc::pthread_self(), name.as_mut_ptr().cast(), name.len()) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into()
}
