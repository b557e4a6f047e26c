//! What this process holds.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use orc_jit::{Jit, MemoryUsage, Name};

use crate::requests::LIVE;

/// Far longer than a loaded machine takes to end the threads that have no work.
const PATIENCE: Duration = Duration::from_secs(60);

/// The figures that a leak would raise.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resources {
    /// The bytes that `malloc` has handed out.
    pub(crate) heap: usize,
    pub(crate) resident: usize,
    pub(crate) mappings: usize,
    pub(crate) descriptors: usize,
    pub(crate) threads: usize,
    pub(crate) names: usize,
}

impl Resources {
    pub(crate) fn now() -> Result<Self> {
        let heap = trimmed_heap()?;
        let statm = fs::read_to_string("/proc/self/statm")?;
        let pages: usize = statm.split(' ').nth(1).context("statm has a second field")?.parse()?;
        Ok(Self {
            heap,
            resident: pages * rustix::param::page_size(),
            mappings: fs::read_to_string("/proc/self/maps")?.lines().count(),
            descriptors: fs::read_dir("/proc/self/fd")?.count(),
            threads: threads()?,
            names: Name::interned(),
        })
    }

    /// The figures once the process is down to `threads`. Every destructor must have run by then.
    pub(crate) fn at_rest(threads: usize) -> Result<Self> {
        wait_until(|| self::threads().is_ok_and(|count| count <= threads));
        let (now, live) = (Self::now()?, LIVE.load(Relaxed));
        ensure!(now.threads <= threads, "{} threads stay, not {threads}", now.threads);
        ensure!(live == 0, "{live} more constructors have run than destructors");
        Ok(now)
    }
}

/// Checks that `jit` has freed all its code. One of its threads may be the last to let go.
pub(crate) fn check_empty(jit: &Jit) -> Result<()> {
    let is_empty = wait_until(|| jit.memory_usage() == MemoryUsage::default());
    ensure!(is_empty, "removed code stays: {:?}", jit.memory_usage());
    Ok(())
}

/// The bytes in use. Free ones go back to the system, so that they do not count as resident.
#[cfg(target_env = "gnu")]
fn trimmed_heap() -> Result<usize> {
    // SAFETY: neither has a precondition.
    let heap = unsafe {
        libc::malloc_trim(0);
        libc::mallinfo2()
    };
    Ok(heap.uordblks + heap.hblkhd)
}

#[cfg(not(target_env = "gnu"))]
fn trimmed_heap() -> Result<usize> {
    anyhow::bail!("measuring the process needs Linux and glibc")
}

fn threads() -> Result<usize> {
    Ok(fs::read_dir("/proc/self/task")?.count())
}

pub(crate) fn wait_until(condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}
