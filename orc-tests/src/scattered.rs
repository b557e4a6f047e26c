use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use orc_jit::Address;
use orc_jit::orc_core::{Allocation, Executor, ExecutorError, Memory, MemoryRequest};

/// Memory that puts each allocation a given distance beyond the last, whatever it asks for.
pub struct Scattered {
    executor: Arc<dyn Executor>,
    next: AtomicU64,
    gap: u64,
}

impl Scattered {
    /// The first allocation is at `start` or a little beyond it.
    pub fn new(executor: Arc<dyn Executor>, start: u64, gap: u64) -> Self {
        Self { executor, next: start.into(), gap }
    }
}

// SAFETY: every allocation is the executor's own.
unsafe impl Memory for Scattered {
    fn allocate(&self, request: &MemoryRequest) -> Result<Box<dyn Allocation>, ExecutorError> {
        const WINDOW: u64 = 1 << 29;
        let start = self.next.fetch_add(WINDOW + self.gap, Relaxed);
        let mut request = request.clone();
        request.within = Address::new(start)..=Address::new(start + WINDOW);
        self.executor.allocate(&request)
    }
}
