//! Waiting for threads that are just being created.
//!
//! `pthread_create` copies the initial thread-local values, and only then puts the new thread on
//! the list. If we changed those values and walked the list between the two steps, the thread
//! would keep the old ones. `dlopen` lives with that race. We narrow it further: between the steps
//! the creator runs for microseconds and sleeps on nothing but the list's lock, so a thread that
//! sleeps elsewhere, or has run for much longer, is not there any more.

use std::fs;
use std::time::{Duration, Instant};

use super::glibc::ThreadList;

/// Far more processor time than lies between the two steps.
const ENOUGH_PROGRESS: Duration = Duration::from_micros(500);
/// How long to wait for a thread that is stopped, or is given no processor.
const PATIENCE: Duration = Duration::from_secs(1);

/// Returns once the threads that had already copied their initial values are on `list`.
///
/// Without `/proc`, or after [`PATIENCE`], it returns all the same, which leaves `dlopen`'s race.
pub(super) fn wait_until_listed(list: ThreadList) {
    let Ok(tasks) = fs::read_dir("/proc/self/task") else { return };
    let this_thread = rustix::thread::gettid().as_raw_pid();
    let mut suspects: Vec<_> = tasks
        .filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&thread| thread != this_thread)
        .filter_map(|thread| Some((thread, processor_time(thread)? + ENOUGH_PROGRESS)))
        .collect();

    let lock = format!("{:p}", list.lock_word());
    let start = Instant::now();
    loop {
        suspects.retain(|&(thread, enough)| {
            processor_time(thread).is_some_and(|time| time < enough) && is_busy(thread, &lock)
        });
        if suspects.is_empty() || start.elapsed() > PATIENCE {
            return;
        }
        std::thread::sleep(Duration::from_micros(50));
    }
}

/// Whether the thread is running, held up outside a system call, or waiting at the address `lock`.
fn is_busy(thread: libc::pid_t, lock: &str) -> bool {
    let state = fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).unwrap_or_default();
    match state.split_whitespace().collect::<Vec<_>>()[..] {
        // A thread that has exited has no stack pointer.
        [] | ["-1", "0x0", ..] => false,
        [_call, first_argument, _, _, ..] => first_argument == lock,
        _ => true,
    }
}

fn processor_time(thread: libc::pid_t) -> Option<Duration> {
    // The kernel's name for a thread's clock. `pthread_getcpuclockid` wants a thread that cannot
    // go away.
    let clock = !thread << 3 | 0b110;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` has room for the result.
    let found = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    found.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
