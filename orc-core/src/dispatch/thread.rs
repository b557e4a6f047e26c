//! A thread that either starts or is an error.
//!
//! One from `std` maps a signal stack for itself once it runs, and aborts the process if it cannot.

use std::ffi::{CString, c_int, c_void};
use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::{Arc, Weak};

use super::STACK_SIZE;
use crate::fork;

/// A thread from [`spawn_deaf`](crate::process::spawn_deaf). It goes on if this is dropped.
#[derive(Debug)]
pub struct Thread {
    /// Neither joined nor detached.
    id: libc::pthread_t,
    /// The [`fork::generation`] that it runs in.
    generation: u64,
    running: Weak<()>,
}

struct Start {
    name: CString,
    body: Box<dyn FnOnce() + Send>,
    _running: Arc<()>,
}

impl Thread {
    pub(super) fn start(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let (token, generation) = (Arc::new(()), fork::generation());
        let running = Arc::downgrade(&token);
        let start = Start { name: CString::new(name)?, body: Box::new(body), _running: token };
        let (mut attributes, mut id) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the attributes are initialised first. A thread that is made sets `id`, and owns
        // `start`, which is otherwise still ours.
        unsafe {
            check(libc::pthread_attr_init(attributes))?;
            let start = Box::into_raw(Box::new(start));
            let created =
                check(libc::pthread_attr_setstacksize(attributes, STACK_SIZE)).and_then(|()| {
                    check(libc::pthread_create(id.as_mut_ptr(), attributes, run, start.cast()))
                });
            libc::pthread_attr_destroy(attributes);
            created.inspect_err(|_| drop(Box::from_raw(start)))?;
            Ok(Self { id: id.assume_init(), generation, running })
        }
    }

    /// In the child of a `fork`, the C library frees what `id` stands for, or gives it to another.
    fn is_in_this_process(&self) -> bool {
        self.generation == fork::generation()
    }

    /// Waits for the thread to end, unless it is the caller or was left behind by a `fork`.
    pub fn join(self) {
        if !self.is_in_this_process() {
            return;
        }
        // SAFETY: the thread is this process's, and has been neither joined nor detached.
        if unsafe { libc::pthread_equal(self.id, libc::pthread_self()) } == 0 {
            let mut this = ManuallyDrop::new(self);
            this.running = Weak::new();
            // SAFETY: the same, and now it will not be detached.
            unsafe { libc::pthread_join(this.id, std::ptr::null_mut()) };
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.running.strong_count() == 0
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if self.is_in_this_process() {
            // SAFETY: the thread is this process's, and has been neither joined nor detached.
            unsafe { libc::pthread_detach(self.id) };
        }
    }
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status)) }
}

extern "C" fn run(start: *mut c_void) -> *mut c_void {
    // SAFETY: `Thread::start` has given this box to this thread.
    let Start { name, body, _running } = *unsafe { Box::<Start>::from_raw(start.cast()) };
    // SAFETY: the name is a C string. One that is too long is refused, which does no harm.
    unsafe {
        #[cfg(target_os = "linux")]
        libc::pthread_setname_np(libc::pthread_self(), name.as_ptr());
        #[cfg(target_os = "macos")]
        libc::pthread_setname_np(name.as_ptr());
    }
    crate::error::contain(body);
    std::ptr::null_mut()
}
