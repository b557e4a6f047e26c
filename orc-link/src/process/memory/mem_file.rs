//! Writing to pages that are not writable, as a debugger does: through `/proc/self/mem`.
//!
//! The descriptor is the weak point. The program may close it and get its number back for a file
//! of its own, and a forked child that kept it would write to its parent.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::mem::{ManuallyDrop, transmute};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use orc_core::Segment;
use orc_core::fork::{self, Lock};
use rustix::io::Errno;
use rustix::mm::Advice;

use super::pages::{self, Mapping};
use crate::process::{LOWEST_DESCRIPTOR, arch};

const UNOPENED: RawFd = -1;

static DESCRIPTOR: AtomicI32 = AtomicI32::new(UNOPENED);
static IS_REFUSED: AtomicBool = AtomicBool::new(false);

/// The file position that marks a descriptor as ours. `pwrite` leaves the position alone, and an
/// ordinary file cannot have one with the top bit set.
const SIGNATURE: u64 = 0x8000_6f72_636a_6974;

/// Whether a [`write()`] can be expected to work.
pub(super) fn is_available() -> bool {
    !IS_REFUSED.load(Acquire)
        && (DESCRIPTOR.load(Acquire) != UNOPENED || matches!(descriptor(), Ok(Some(_))))
}

/// Stores `bytes` at `address`, or returns `false` if the system does not let this process do so.
///
/// # Safety
///
/// The caller must own the memory, which must be a private mapping.
pub(super) unsafe fn write(address: usize, bytes: &[u8]) -> io::Result<bool> {
    let Some(descriptor) = descriptor()? else { return Ok(false) };
    refusal_as_none(borrow(descriptor).write_all_at(bytes, address as u64)).map(|it| it.is_some())
}

/// Passes on a shortage, which may end. Any other failure is policy, and is remembered.
fn refusal_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|cause| match Errno::from_io_error(&cause) {
        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => Err(cause),
        _ => {
            tracing::debug!(%cause, "cannot write through /proc; objects get whole pages");
            // Another thread may be using the descriptor, so it cannot be closed.
            IS_REFUSED.store(true, Release);
            Ok(None)
        }
    })
}

fn borrow(descriptor: RawFd) -> ManuallyDrop<File> {
    // SAFETY: the file is never closed through this value, and is written only if `is_ours`.
    ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) })
}

fn is_ours(descriptor: RawFd) -> bool {
    // SAFETY: asking for the position has no effect, whatever the number stands for.
    descriptor >= 0 && unsafe { libc::lseek(descriptor, 0, libc::SEEK_CUR) } as u64 == SIGNATURE
}

fn descriptor() -> io::Result<Option<RawFd>> {
    if IS_REFUSED.load(Acquire) {
        return Ok(None);
    }
    let Some(is_same_process) = refusal_as_none(watch_for_forks())? else { return Ok(None) };
    if !is_same_process.load(Acquire) {
        forget_inherited(is_same_process);
    }
    match DESCRIPTOR.load(Acquire) {
        current if is_ours(current) => Ok(Some(current)),
        stale => fork::uninterrupted(|| reopen(stale)),
    }
}

/// A flag that the kernel clears in a child. Unlike a fork handler, it also notices a child that
/// was made with `_Fork` or a bare system call.
fn watch_for_forks() -> io::Result<&'static AtomicBool> {
    static FLAG: AtomicUsize = AtomicUsize::new(0);
    if FLAG.load(Acquire) == 0 {
        let page = Mapping::new(0, pages::size())?;
        // SAFETY: the page was mapped just now. Kernels before 4.14 refuse the advice, and leave
        // it to the handler, which the C library forgets if this library is unloaded.
        unsafe {
            pages::renew(page.range(), Segment::Data)?;
            let start = pages::pointer(page.range().start);
            let _ = rustix::mm::madvise(start, pages::size(), Advice::LinuxWipeOnFork);
            libc::pthread_atfork(None, None, Some(close_in_child));
        }
        if FLAG.compare_exchange(0, page.range().start, AcqRel, Acquire).is_ok() {
            std::mem::forget(page);
        }
    }
    // SAFETY: the page is writable, and is never unmapped.
    Ok(unsafe { AtomicBool::from_ptr(pages::pointer(FLAG.load(Acquire))) })
}

#[cold]
fn forget_inherited(is_same_process: &AtomicBool) {
    static ONE_AT_A_TIME: Lock<()> = Lock::new(());
    let _only_thread = ONE_AT_A_TIME.lock();
    if !is_same_process.load(Acquire) {
        close_in_child();
        is_same_process.store(true, Release);
    }
}

#[cold]
fn reopen(stale: RawFd) -> io::Result<Option<RawFd>> {
    let Some(file) = refusal_as_none(open())? else { return Ok(None) };
    match DESCRIPTOR.compare_exchange(stale, file.as_raw_fd(), AcqRel, Acquire) {
        Ok(_) => Ok(Some(file.into_raw_fd())),
        Err(_) => descriptor(),
    }
}

fn open() -> io::Result<File> {
    // `/proc/self` stops working when the main thread exits.
    let first = File::options().write(true).open("/proc/thread-self/mem")?;
    let mut file =
        rustix::io::fcntl_dupfd_cloexec(&first, LOWEST_DESCRIPTOR).map_or(first, File::from);
    file.seek(SeekFrom::Start(SIGNATURE))?;

    // A kernel may allow the file to be opened, and still not override page permissions. An
    // emulator may miss the write, and go on running its translation of the code before it.
    let trial = Mapping::new(0, pages::size())?;
    let start = trial.range().start;
    // SAFETY: the page was mapped just now.
    unsafe { pages::renew(trial.range(), Segment::Code) }?;
    for value in [1, 2] {
        let code = arch::function_returning(value);
        file.write_all_at(&code, start as u64)?;
        arch::publish_instructions(start..start + code.len());
        // SAFETY: the page is readable, and is called only if it holds the function.
        let works = unsafe {
            let function = transmute::<*mut u8, extern "C" fn() -> u8>(pages::pointer(start));
            std::slice::from_raw_parts(pages::pointer::<u8>(start), code.len()) == code
                && function() == value
        };
        if !works {
            return Err(io::ErrorKind::Unsupported.into());
        }
    }
    Ok(file)
}

extern "C" fn close_in_child() {
    let inherited = DESCRIPTOR.swap(UNOPENED, AcqRel);
    if is_ours(inherited) {
        drop(ManuallyDrop::into_inner(borrow(inherited)));
    }
}
