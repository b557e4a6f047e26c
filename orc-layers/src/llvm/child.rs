//! Trying work that may crash in a child process.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use crate::Error;

/// What the child leaves for its parent. The exit status will not do: the host may be ignoring
/// its children, or reaping them itself.
#[repr(C)]
struct Report {
    finished: bool,
    length: usize,
    text: [u8; 2048],
}

/// Runs `work`, which reads `size` bytes of IR, in a copy of this process. Gives the start of its
/// text, or `None` if it crashed or hung.
pub(crate) fn in_child(
    size: usize,
    work: impl FnOnce() -> String,
) -> Result<Option<String>, Error> {
    // LLVM reads megabytes a second, so only a reader that is stuck takes this long.
    let seconds = u32::try_from(20 + size / 100_000).unwrap_or(u32::MAX);
    fork_for(seconds, work)
        .map_err(|cause| Error::System { action: "start a process", cause: cause.kind() })
}

fn fork_for(seconds: u32, work: impl FnOnce() -> String) -> io::Result<Option<String>> {
    let (access, sharing) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANON);
    // SAFETY: the mapping is new and zeroed, which is a valid report. The child writes it, never
    // returns, and has gone by the time that the parent reads it.
    unsafe {
        let mapping = libc::mmap(ptr::null_mut(), size_of::<Report>(), access, sharing, -1, 0);
        if mapping == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let report = mapping.cast::<Report>();
        let result = match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => be_child(seconds, work, &mut *report),
            child => {
                while libc::waitpid(child, ptr::null_mut(), 0) == -1
                    && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
                {
                }
                let Report { finished, length, text } = &*report;
                Ok(text
                    .get(..*length)
                    .filter(|_| *finished)
                    .map(|text| String::from_utf8_lossy(text).into()))
            }
        };
        libc::munmap(mapping, size_of::<Report>());
        result
    }
}

fn be_child(seconds: u32, work: impl FnOnce() -> String, report: &mut Report) -> ! {
    // SAFETY: these calls affect only the child, which is to die without a word or a core file.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigprocmask(libc::SIG_SETMASK, &signals, ptr::null_mut());
        for signal in [
            libc::SIGSEGV,
            libc::SIGBUS,
            libc::SIGILL,
            libc::SIGFPE,
            libc::SIGTRAP,
            libc::SIGABRT,
            libc::SIGALRM,
        ] {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY), libc::STDERR_FILENO);
        libc::alarm(seconds);
    }
    if let Ok(text) = catch_unwind(AssertUnwindSafe(work)) {
        report.length = text.len().min(report.text.len());
        report.text[..report.length].copy_from_slice(&text.as_bytes()[..report.length]);
        report.finished = true;
    }
    // SAFETY: leaving this way runs none of the host's exit handlers.
    unsafe { libc::_exit(0) }
}
