//! An allocator that counts, and lets a test run inside a first access.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static LIVE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Runs once, during this thread's next allocation.
    pub(crate) static INTRUDER: Cell<Option<fn()>> = const { Cell::new(None) };
}

pub(crate) fn live_bytes() -> usize {
    LIVE.load(Relaxed)
}

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let Some(intruder) = INTRUDER.take() {
            intruder();
        }
        LIVE.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's request.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's request. Overwriting shows up any later use.
        unsafe {
            start.write_bytes(0xdd, layout.size());
            System.dealloc(start, layout);
        }
    }
}
