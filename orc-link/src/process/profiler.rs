//! The two files from which Linux's `perf` learns of JIT code.
//!
//! The map is a line of text for each function, and `perf report` reads it by itself. The dump has
//! instructions, lines and times too, so it stays right when an address is used again, but it takes
//! `perf record -k mono` and `perf inject --jit`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use orc_core::fork::{self, Lock};
use orc_core::{ExecutorError, ProfiledFunction, ProfiledLine};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::time::{ClockId, clock_gettime};

use super::arch;

const DUMP_MAGIC: u32 = 0x4a69_5444;
const DUMP_VERSION: u32 = 1;
const DUMP_HEADER_SIZE: u32 = 40;
const RECORD_HEADER_SIZE: usize = 16;
const CODE_LOAD: u32 = 0;
const CODE_DEBUG_INFO: u32 = 2;

static FILES: Lock<Option<Files>> = Lock::new(None);

struct Files {
    /// The [`fork::generation`] of the process that they are named after.
    generation: u64,
    map: Log,
    dump: Log,
    /// How many functions are in the dump. `perf inject` names a file after each one's number.
    count: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {} for the profiler: {cause}", path.display())]
struct Unwritable {
    path: PathBuf,
    cause: io::Error,
}

type Result<T> = std::result::Result<T, Unwritable>;

fn blame(path: &Path) -> impl Fn(io::Error) -> Unwritable {
    |cause| Unwritable { path: path.to_owned(), cause }
}

pub(super) fn record(functions: &[ProfiledFunction]) -> std::result::Result<(), ExecutorError> {
    let append = |slot: &mut Option<Files>| match slot {
        Some(files) if files.generation == fork::generation() => files.append(functions),
        _ => slot.insert(Files::create(slot.as_ref())?).append(functions),
    };
    append(&mut FILES.lock()).map_err(|cause| ExecutorError::Other(cause.into()))
}

impl Files {
    fn create(parent: Option<&Self>) -> Result<Self> {
        let process = std::process::id();
        // `perf` looks nowhere else.
        let mut map = Log::create(Path::new(&format!("/tmp/perf-{process}.map")))?;
        // A child has its parent's code, unless somebody has tidied the parent's map away.
        map.append(&parent.and_then(|parent| parent.map.contents().ok()).unwrap_or_default())?;

        let directory = std::env::var_os("JITDUMPDIR").map_or_else(std::env::temp_dir, Into::into);
        let mut dump = Log::create(&directory.join(format!("jit-{process}.dump")))?;
        let words =
            [DUMP_MAGIC, DUMP_VERSION, DUMP_HEADER_SIZE, arch::ELF_MACHINE.into(), 0, process];
        let mut header = words.map(u32::to_ne_bytes).concat();
        header.extend([now(), 0].map(u64::to_ne_bytes).as_flattened());
        dump.append(&header)?;
        dump.open().and_then(|file| show_to_perf(&file)).map_err(blame(&dump.path))?;
        Ok(Self { generation: fork::generation(), map, dump, count: 0 })
    }

    fn append(&mut self, functions: &[ProfiledFunction]) -> Result<()> {
        let (mut map, mut dump) = (String::new(), Vec::new());
        let ids = [std::process::id(), rustix::thread::gettid().as_raw_pid().cast_unsigned()];
        for ProfiledFunction { name, address, code, lines } in functions {
            let (name, start, size) = (printable(name), address.get(), code.len() as u64);
            map += &format!("{start:x} {size:x} {name}\n");
            // A function's lines must come before it.
            if let Some(last) = lines.last() {
                // The last entry only marks the end of the one before.
                let end = ProfiledLine { address: *address + size, ..last.clone() };
                let mut body = [start, lines.len() as u64 + 1].map(u64::to_ne_bytes).concat();
                for ProfiledLine { address, file, line } in lines.iter().chain([&end]) {
                    body.extend(address.get().to_ne_bytes());
                    body.extend([*line, 0].map(u32::to_ne_bytes).as_flattened());
                    body.extend(printable(file).bytes().chain([0]));
                }
                push_record(&mut dump, CODE_DEBUG_INFO, &[&body]);
            }
            let ids = ids.map(u32::to_ne_bytes);
            let place = [start, start, size, self.count].map(u64::to_ne_bytes);
            let body = [ids.as_flattened(), place.as_flattened(), name.as_bytes(), &[0], code];
            push_record(&mut dump, CODE_LOAD, &body);
            self.count += 1;
        }
        self.map.append(map.as_bytes())?;
        self.dump.append(&dump)
    }
}

fn push_record(dump: &mut Vec<u8>, kind: u32, body: &[&[u8]]) {
    let size = RECORD_HEADER_SIZE + body.iter().map(|part| part.len()).sum::<usize>();
    dump.extend([kind, size as u32].map(u32::to_ne_bytes).as_flattened());
    dump.extend(now().to_ne_bytes());
    body.iter().for_each(|part| dump.extend_from_slice(part));
}

fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned()
}

/// A newline would end a line of the map, and a zero a string of the dump.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// `perf` finds the dump among a process's executable mappings. This one is never removed.
fn show_to_perf(dump: &File) -> io::Result<()> {
    let (size, access) = (DUMP_HEADER_SIZE as usize, ProtFlags::READ | ProtFlags::EXEC);
    // SAFETY: the system chooses the address, and nothing uses the mapping.
    unsafe { rustix::mm::mmap(std::ptr::null_mut(), size, access, MapFlags::PRIVATE, dump, 0) }?;
    Ok(())
}

/// A private file with a predictable name, in a directory that others can write to.
///
/// It is opened for each use, because the program may close a descriptor and reuse its number.
struct Log {
    path: PathBuf,
    identity: [u64; 3],
    /// How much this process and its ancestors have written.
    size: u64,
}

fn identity(file: &File) -> io::Result<[u64; 3]> {
    file.metadata().map(|metadata| [metadata.dev(), metadata.ino(), metadata.uid().into()])
}

impl Log {
    fn create(path: &Path) -> Result<Self> {
        let create = || {
            let path = std::path::absolute(path)?;
            // An earlier process may have had our number. If its file stays, creating ours fails.
            let _ = fs::remove_file(&path);
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            Ok(Self { identity: identity(&file)?, path, size: 0 })
        };
        create().map_err(blame(path))
    }

    fn open(&self) -> io::Result<File> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).append(true).custom_flags(flags).open(&self.path)?;
        if identity(&file)? != self.identity {
            return Err(io::Error::other("another file has taken its place"));
        }
        Ok(file)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        match self.open() {
            // Whoever deleted it has stopped profiling, and does not mean to stop the program.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file.and_then(|mut file| file.write_all(bytes)).map_err(blame(&self.path))?,
        }
        self.size += bytes.len() as u64;
        Ok(())
    }

    fn contents(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.take(self.size).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
