//! Each system call that can run short of something fails in turn, from a process's first on.
//!
//! The product makes most of them without the C library, so only the kernel sees them all. A child
//! puts a seccomp filter on itself, which passes each to a thread of that child to allow or refuse.

use std::ffi::{c_int, c_long};
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use libc::{EAGAIN, EIO, EMFILE, ENOMEM, ENOSPC};
use orc_jit::cache::DirectoryStore;
use orc_jit::{Builder, Mode};

use crate::fuse;
use crate::leaks::Baseline;
use crate::process::forked;
use crate::requests::{self, Request};
use crate::trial::{self, Trial, in_every_mode};

in_every_mode!(system_call_fails, system_call_fails_with_a_cache);

/// The calls, and how each fails. Those that give something back or only wait are left alone.
const CALLS: &[(c_long, c_int)] = &[
    (libc::SYS_mmap, ENOMEM),
    (libc::SYS_mprotect, ENOMEM),
    (libc::SYS_madvise, ENOMEM),
    (libc::SYS_membarrier, ENOMEM),
    (libc::SYS_clone, EAGAIN),
    (libc::SYS_clone3, EAGAIN),
    (libc::SYS_openat, EMFILE),
    (libc::SYS_memfd_create, EMFILE),
    (libc::SYS_read, EIO),
    (libc::SYS_pread64, EIO),
    (libc::SYS_write, ENOSPC),
    (libc::SYS_pwrite64, ENOMEM),
    (libc::SYS_statx, ENOMEM),
    (libc::SYS_newfstatat, ENOMEM),
    (libc::SYS_readlinkat, ENOMEM),
    (libc::SYS_getdents64, ENOMEM),
    (libc::SYS_flock, ENOMEM),
    (libc::SYS_utimensat, EIO),
    (libc::SYS_renameat2, ENOSPC),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, EMFILE),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_readlink, ENOMEM),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, ENOSPC),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_renameat, ENOSPC),
];

/// How those errors are spelt.
pub(crate) const CAUSES: [&str; 5] = [
    "memory",
    "temporarily unavailable",
    "too many open files",
    "no space left",
    "input/output error",
];

static REFUSED: AtomicI64 = AtomicI64::new(-1);

/// The call that was refused last, or -1.
pub(crate) fn refused() -> c_long {
    REFUSED.load(SeqCst)
}

/// Puts the [`fuse`] before the [`CALLS`] of this thread, and of the threads and processes that it starts.
pub(crate) fn intercept() -> Result<()> {
    static LISTENER: OnceLock<c_int> = OnceLock::new();
    // It starts first, so that it has no filter.
    let started = Arc::new(std::sync::Barrier::new(2));
    let has_started = Arc::clone(&started);
    std::thread::spawn(move || {
        has_started.wait();
        answer(*LISTENER.wait());
    });
    started.wait();

    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &(call, _) in CALLS {
        filter.push(step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32));
        filter.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF));
    }
    filter.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program is valid for the length of the call.
    let listener = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64);
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    };
    ensure!(listener >= 0, "cannot filter system calls: {}", std::io::Error::last_os_error());
    LISTENER.get_or_init(|| listener as c_int);
    Ok(())
}

/// The thread that waits for an answer may hold any lock, so this takes none.
fn answer(listener: c_int) -> ! {
    loop {
        // SAFETY: zeros are a request, and the only one that the kernel will fill in.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: that is the type that this command writes.
        if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) } != 0 {
            continue;
        }
        let call = CALLS.iter().find(|(call, _)| *call == c_long::from(request.data.nr));
        let (error, flags) = match call.filter(|_| fuse::blows()) {
            Some(&(call, error)) => {
                REFUSED.store(call, SeqCst);
                (-error, 0)
            }
            None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let response = libc::seccomp_notif_resp { id: request.id, val: 0, error, flags };
        // SAFETY: that is the type that this command reads.
        unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}

fn builder(mode: Mode) -> Builder {
    trial::builder(mode).jobs(NonZeroUsize::new(2).unwrap())
}

fn system_call_fails(mode: Mode) -> Result<()> {
    in_turn(|count| forked(|| attempt(&[builder(mode)], &requests::ALL, count)))
}

/// With the directory empty, and then with the code in it.
fn system_call_fails_with_a_cache(mode: Mode) -> Result<()> {
    in_turn(|count| {
        let directory = tempfile::tempdir()?;
        let cached = builder(mode).cache(DirectoryStore::open(directory.path().join("cache"))?);
        forked(|| attempt(&[cached.clone(), cached], &requests::ALL[..1], count))
    })
}

pub(crate) fn in_turn(has_fault: impl Fn(u64) -> Result<bool>) -> Result<()> {
    let mut count = 0;
    while has_fault(count).with_context(|| format!("step {count}"))? {
        count += 1;
    }
    println!("{count} system calls");
    ensure!(count > 10, "too few faults");
    Ok(())
}

/// Has a JIT of each of `builders` serve `requests`, until one has met the fault and been made
/// again. Says whether there were more than `count` system calls.
fn attempt(builders: &[Builder], requests: &[(&'static str, Request)], count: u64) -> Result<bool> {
    intercept()?;
    let before = Baseline::now()?;
    fuse::light(count);
    let serve = |builder: &Builder| {
        let (trial, _) = Trial::despite(builder, &CAUSES, || ())?;
        for &(name, request) in requests {
            trial.fails(request, &CAUSES, || ()).context(name)?;
            if refused() >= 0 {
                trial.fails(request, &CAUSES, || ()).context(name)?;
                break;
            }
        }
        trial.finish()
    };
    let served = builders.iter().try_for_each(serve);
    let has_blown = fuse::put_out();
    served
        .and_then(|()| before.check_no_leak(1))
        .with_context(|| format!("system call {} was refused", refused()))?;
    Ok(has_blown)
}
