//! This process as an executor in which anything that takes memory can fail.

use std::ffi::CString;
use std::path::Path;
use std::sync::Arc;

use orc_jit::orc_core::{
    Absolute, Address, Allocation, Architecture, Countdown, Executor, ExecutorError, ExitScope,
    Extent, FailureHandler, FirstCall, Library, Memory, MemoryRequest, Name, OnZero, Registration,
    Segment, Stubs, ThreadLocal, ThreadLocalBlock, UnwindTable, Write,
};
use orc_jit::orc_link::InProcess;

use crate::fuse;

type Result<T> = std::result::Result<T, ExecutorError>;

/// What it wraps, with the [`fuse`] before each operation.
pub(crate) struct Fused<T>(pub(crate) T);

fn step() -> Result<()> {
    fuse::step().map_err(ExecutorError::Other)
}

// SAFETY: the memory is `InProcess`'s.
unsafe impl Memory for Fused<InProcess> {
    fn allocate(&self, request: &MemoryRequest) -> Result<Box<dyn Allocation>> {
        step()?;
        Ok(Box::new(Fused(self.0.allocate(request)?)))
    }
}

impl Allocation for Fused<Box<dyn Allocation>> {
    fn address(&self, segment: Segment) -> Address {
        self.0.address(segment)
    }

    fn shrink_code(&mut self, size: u64) {
        self.0.shrink_code(size);
    }

    fn write(&mut self, writes: &[Write<'_>]) -> Result<()> {
        step().and_then(|()| self.0.write(writes))
    }
}

impl Library for Fused<Arc<dyn Library>> {
    fn name(&self) -> Name {
        self.0.name()
    }

    fn find(&self, names: &[Name]) -> Result<Vec<Option<Absolute>>> {
        step().and_then(|()| self.0.find(names))
    }
}

impl Stubs for Fused<Box<dyn Stubs>> {
    fn address(&self, index: usize) -> Address {
        self.0.address(index)
    }

    fn slot(&self, index: usize) -> Address {
        self.0.slot(index)
    }

    unsafe fn redirect(&self, index: usize, target: Address) -> Result<()> {
        // SAFETY: the contract is the same.
        step().and_then(|()| unsafe { self.0.redirect(index, target) })
    }
}

/// Methods that take a step and then do as `InProcess` does.
macro_rules! fused {
    ($([$($unsafe:ident)?] $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        $($unsafe)? fn $name(&self, $($argument: $type),*) -> Result<$result> {
            step()?;
            // SAFETY: the contract is the same.
            $($unsafe)? { self.0.$name($($argument),*) }
        }
    )*};
}

impl Executor for Fused<InProcess> {
    fn architecture(&self) -> Architecture {
        self.0.architecture()
    }

    fn process(&self) -> Arc<dyn Library> {
        Arc::new(Fused(self.0.process()))
    }

    fn create_stubs(
        &self,
        count: usize,
        first_call: Arc<dyn FirstCall>,
        on_failure: FailureHandler,
    ) -> Result<Box<dyn Stubs>> {
        step()?;
        Ok(Box::new(Fused(self.0.create_stubs(count, first_call, on_failure)?)))
    }

    fused! {
        [unsafe] open_library(path: &Path) -> Arc<dyn Library>;
        [unsafe] register_unwind(table: &UnwindTable<'_>) -> Registration;
        [unsafe] exit_scope(handle: Address) -> Box<dyn ExitScope>;
        [] create_thread_locals(extent: Extent) -> Box<dyn ThreadLocalBlock>;
        [] thread_local_index(variable: ThreadLocal) -> [u64; 2];
        [] thread_local_descriptor(variable: ThreadLocal) -> [u64; 2];
        [] thread_pointer_offset(variable: ThreadLocal) -> i64;
        [] create_countdown(count: u64, on_zero: OnZero) -> Box<dyn Countdown>;
        [unsafe] run_constructor(function: Address, handle: Option<Address>) -> ();
        [unsafe] run_resolver(resolver: Address) -> Address;
        [unsafe] run_main(main: Address) -> i32;
        [] set_arguments(arguments: Vec<CString>) -> ();
    }
}
