//! Keeping from a program's own `free` the blocks that are older than the program.
//!
//! The C library has allocated on the JIT's behalf, and frees some of that as threads end.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use orc_core::{Address, ExecutorError};

use crate::process::maps::{self, Mapping};

/// glibc aligns the heap of every arena but the first to this.
const ARENA_ALIGNMENT: usize = 64 << 20;

struct Guard {
    old_heaps: Vec<Range<usize>>,
    free: unsafe extern "C" fn(*mut c_void),
}

static GUARD: OnceLock<Guard> = OnceLock::new();

/// A function that calls `free`, except for blocks in the heap as it is now. Those it abandons.
///
/// # Safety
///
/// `free` must be the program's function of that name.
pub(super) unsafe fn guard(free: Address) -> Result<Address, ExecutorError> {
    unsafe extern "C" fn guarded(block: *mut c_void) {
        let is_new = |it: &&Guard| !it.old_heaps.iter().any(|heap| heap.contains(&block.addr()));
        // The JIT's threads also free null pointers, and the program may not expect threads.
        if let Some(guard) = GUARD.get().filter(|it| !block.is_null() && is_new(it)) {
            // SAFETY: the block is the program's, and our caller is done with it.
            unsafe { (guard.free)(block) };
        }
    }

    let maps = maps::all()
        .map_err(|cause| ExecutorError::System { action: "replace the allocator", cause })?;
    let old_heaps = maps.into_iter().filter(is_heap).map(|it| it.range).collect();
    // SAFETY: as the caller promises.
    let free = unsafe { std::mem::transmute::<u64, unsafe extern "C" fn(*mut c_void)>(free.get()) };
    GUARD.get_or_init(|| Guard { old_heaps, free });
    Ok(Address::from_ptr(guarded as *const ()))
}

/// Whether this is one of the C library's heaps.
fn is_heap(Mapping { range, permissions, name, .. }: &Mapping) -> bool {
    name == "[heap]"
        || name.is_empty() && permissions == "rw-p" && range.start % ARENA_ALIGNMENT == 0
}
