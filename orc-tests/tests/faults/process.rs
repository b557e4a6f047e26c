//! Processes of a test's own, since limits and the figures that show a leak are the process's.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, ensure};

/// One heap that is large from the start, so that `malloc` makes no system call and meets no cap:
/// neither Rust nor LLVM can go on without it. What waits in a thread's cache would count as in use,
/// and so would the stacks that the C library keeps for threads to come.
const HEAP: &str = "glibc.malloc.arena_max=1:glibc.malloc.top_pad=67108864:\
    glibc.malloc.mmap_threshold=16777216:glibc.malloc.trim_threshold=1073741824:\
    glibc.malloc.tcache_count=0:glibc.pthread.stack_cache_size=0";

/// After this long, a child is taken to hang.
const SECONDS: u32 = 300;

/// Runs the calling test again as the only one of a process, where it runs `body`.
pub(crate) fn alone(body: impl FnOnce() -> Result<()>) {
    if orc_tests::is_alone(&[("GLIBC_TUNABLES", HEAP)]) {
        body().unwrap();
    }
}

/// Runs `body` in a fork, so that what a process does only once is done each time. The caller must
/// be [`alone`], and have started no thread.
pub(crate) fn forked(body: impl FnOnce() -> Result<bool>) -> Result<bool> {
    let mut status = 0;
    // SAFETY: the only other thread waits for the test, and the child runs nothing but `body`.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(SECONDS);
            let answer = catch_unwind(AssertUnwindSafe(|| body().unwrap()));
            libc::_exit(answer.map_or(2, i32::from));
        }
        ensure!(child > 0 && libc::waitpid(child, &mut status, 0) == child, "cannot fork");
    }
    ensure!(libc::WIFEXITED(status), "the child died of signal {}", libc::WTERMSIG(status));
    ensure!(libc::WEXITSTATUS(status) < 2, "the child failed");
    Ok(libc::WEXITSTATUS(status) == 1)
}
