//! What thread-local variables need on every system.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ptr::{self, NonNull};

use orc_core::fork::Lock;
use orc_core::{Address, ExecutorError, Extent, Registration, WeakCode};

/// A request that makes no sense.
#[derive(Debug, thiserror::Error)]
pub(super) enum Invalid {
    #[error(
        "thread-local variables of {} bytes, aligned to {}: the alignment must be a power of two, \
         and both must be under 4 GiB",
        .0.size, .0.align
    )]
    Extent(Extent),
    #[error("{image} bytes of initial values for {block} bytes of thread-local variables")]
    Image { image: usize, block: usize },
    #[error("there is no block of thread-local variables with the number {0}")]
    Block(u32),
}

impl From<Invalid> for ExecutorError {
    fn from(invalid: Invalid) -> Self {
        Self::Other(Box::new(invalid))
    }
}

/// The layout of each copy of a block, which is never empty.
pub(super) fn layout_of(extent: Extent) -> Result<Layout, Invalid> {
    let bounded = |value: u64| u32::try_from(value).ok().map(|value| value as usize);
    bounded(extent.size.max(1))
        .zip(bounded(extent.align))
        .and_then(|(size, align)| Layout::from_size_align(size, align).ok())
        .ok_or(Invalid::Extent(extent))
}

/// A copy on the heap.
pub(super) struct HeapCopy {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its allocation.
unsafe impl Send for HeapCopy {}

impl HeapCopy {
    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// `image` and then zeros, or nothing if memory has run out.
    pub(super) fn new(layout: Layout, image: &[u8]) -> Option<Self> {
        if layout.size() < image.len().max(1) {
            return None;
        }
        // SAFETY: the layout is not empty, and holds the image.
        unsafe {
            let start = NonNull::new(alloc::alloc_zeroed(layout))?;
            ptr::copy_nonoverlapping(image.as_ptr(), start.as_ptr(), image.len());
            Some(Self { start, layout })
        }
    }
}

impl Drop for HeapCopy {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}

/// The code that each `__dso_handle` stands for.
static CLAIMS: Lock<BTreeMap<Address, WeakCode>> = Lock::new(BTreeMap::new());

/// Says that destructors which are registered with `handle` must keep `code` alive.
pub(super) fn claim_handle(handle: Address, code: WeakCode) -> Registration {
    struct Claim(Address);
    impl Drop for Claim {
        fn drop(&mut self) {
            CLAIMS.lock().remove(&self.0);
        }
    }
    CLAIMS.lock().insert(handle, code);
    Box::new(Claim(handle))
}

/// The code that has claimed `handle`.
pub(super) fn claimant(handle: Address) -> Option<WeakCode> {
    CLAIMS.lock().get(&handle).cloned()
}
