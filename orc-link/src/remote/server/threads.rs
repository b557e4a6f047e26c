//! The threads that run the program's code.
//!
//! Code runs on the main thread, as it would in a linked program, unless that is busy.

use std::ffi::c_void;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use crate::process::countdown::is_watching;
use crate::remote::signals::Mask;

static MAIN_IS_BUSY: AtomicBool = AtomicBool::new(false);

/// How many threads the process has when none of them is the program's, an emulator's included.
static OWN_THREADS: OnceLock<Option<usize>> = OnceLock::new();

/// It calls its argument when the program's code has returned, and before it tells the JIT, whose
/// next call must find the main thread free.
type Job = Box<dyn FnOnce(&dyn Fn()) + Send>;

pub(super) struct Runner {
    main_thread: Sender<Job>,
    /// What the process started with.
    mask: Mask,
}

pub(super) struct MainThread(Receiver<Job>);

pub(super) fn runner() -> (Runner, MainThread) {
    let (main_thread, jobs) = mpsc::channel();
    (Runner { main_thread, mask: Mask::current() }, MainThread(jobs))
}

impl Runner {
    pub(super) fn start(&self, job: impl FnOnce(&dyn Fn()) + Send + 'static) -> io::Result<()> {
        if !MAIN_IS_BUSY.swap(true, SeqCst) {
            return self.main_thread.send(Box::new(job)).map_err(|_| io::ErrorKind::Other.into());
        }
        let mask = self.mask;
        let work = move || {
            mask.apply();
            job(&|| ());
        };
        orc_core::process::spawn_deaf("orc-run", work).map(drop)
    }

    /// Has the main thread drop `value` as soon as it is free, or never if it has left.
    pub(super) fn drop_on_main_thread(&self, value: impl Send + 'static) {
        std::mem::forget(self.main_thread.send(Box::new(move |_| drop(value))));
    }
}

impl MainThread {
    pub(super) fn work(self) -> ! {
        OWN_THREADS.get_or_init(count_threads);
        let mut key = 0;
        // SAFETY: the destructor ignores its argument, which must only not be null.
        unsafe {
            if libc::pthread_key_create(&mut key, Some(main_has_left)) == 0 {
                libc::pthread_setspecific(key, std::ptr::dangling());
            }
        }
        self.0.iter().for_each(|job| job(&|| MAIN_IS_BUSY.store(false, SeqCst)));
        super::give_up()
    }
}

/// Runs if the main thread calls `pthread_exit`. A process then ends with its last thread, but the
/// listener never ends, so somebody must watch for the program's last.
extern "C" fn main_has_left(_: *mut c_void) {
    let Some(own) = OWN_THREADS.get().copied().flatten() else { return };
    if super::CHANNEL.wait().is_forked() {
        return;
    }
    // The watcher is one more. Linux goes on listing a main thread that has left.
    let own = own + usize::from(cfg!(target_os = "linux"));
    let watcher = orc_core::process::spawn_deaf("orc-last", move || {
        while count_all_but_countdown().is_none_or(|count| count > own) {
            std::thread::sleep(Duration::from_millis(2));
        }
        std::process::exit(0)
    });
    if watcher.is_err() {
        super::give_up();
    }
}

/// The thread that watches countdowns comes and goes. In doubt, it is counted.
fn count_all_but_countdown() -> Option<usize> {
    let (before, count, after) = (is_watching(), count_threads()?, is_watching());
    Some(count - usize::from(before && after))
}

#[cfg(not(target_vendor = "apple"))]
fn count_threads() -> Option<usize> {
    Some(std::fs::read_dir("/proc/self/task").ok()?.count())
}

#[cfg(target_vendor = "apple")]
fn count_threads() -> Option<usize> {
    let size = size_of::<libc::proc_taskinfo>() as libc::c_int;
    // SAFETY: zeros are a valid record, and it has the size that the call is told.
    unsafe {
        let mut info: libc::proc_taskinfo = std::mem::zeroed();
        let record = (&raw mut info).cast();
        let filled = libc::proc_pidinfo(libc::getpid(), libc::PROC_PIDTASKINFO, 0, record, size);
        (filled == size).then_some(info.pti_threadnum as usize)
    }
}
