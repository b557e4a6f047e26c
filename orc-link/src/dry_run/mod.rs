//! An executor that only pretends.

mod imports;
mod space;

use std::ffi::CString;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::fork::Lock;
use orc_core::{
    Address, Allocation, Architecture, Executor, ExecutorError, ExitScope, Extent, Library, Memory,
    MemoryRequest, ProfiledFunction, Registration, ThreadLocal, ThreadLocalBlock, UnwindTable,
    WeakCode,
};

pub use self::imports::AssumedImports;
use self::imports::{Mirror, Unloaded, Values};
use self::space::{Block, ORIGIN, Space};
use crate::{InProcess, format};

/// How far below the first object imports lie: within reach of a 32-bit displacement, as they can
/// be in a real process.
const IMPORT_DISTANCE: u64 = 1 << 30;

/// The [`Executor`] that hands out addresses with no memory behind them, and runs nothing.
///
/// It links for any architecture on any host, and the same links in the same order get the same
/// addresses. Shared libraries are read and not loaded. Constructors, resolvers and `main` succeed
/// without being called. A [`Hook`](crate::Hook) can read the relocated bytes.
pub struct DryRun {
    architecture: Architecture,
    /// What says which names the pretended process has.
    process: Option<Arc<dyn Library>>,
    gap: u64,
    space: Lock<Space>,
    values: Arc<Values>,
    blocks: AtomicU32,
}

impl DryRun {
    /// Pretends to be a process that has no symbols. See [`AssumedImports`] for the opposite.
    pub fn new(architecture: Architecture) -> Self {
        Self {
            architecture,
            process: None,
            gap: 0,
            space: Lock::default(),
            values: Values::new(Address::new(ORIGIN - IMPORT_DISTANCE)),
            blocks: AtomicU32::new(0),
        }
    }

    /// Pretends to be this process: it has the same symbols, though at made-up addresses.
    pub fn of_this_process() -> Self {
        let real = InProcess::new();
        Self { process: Some(real.process()), ..Self::new(real.architecture()) }
    }

    /// Pretends to be a process that could run `file`, an object or a shared library: this one, if
    /// it could. There is none if the file is not for a target that the linker knows.
    pub fn for_file(file: &[u8]) -> Option<Self> {
        Some(Self::for_target(format::architecture_of(file)?, format::is_darwin(file)))
    }

    /// The same for code with a target triple.
    pub fn for_triple(triple: &str) -> Option<Self> {
        Some(Self::for_target(Architecture::of_triple(triple)?, triple.contains("-apple-")))
    }

    fn for_target(architecture: Architecture, is_darwin: bool) -> Self {
        let here = Self::of_this_process();
        let is_native = architecture == here.architecture && is_darwin == cfg!(target_os = "macos");
        if is_native { here } else { Self::new(architecture) }
    }

    /// Whether it knows which symbols the process has, because that is this one.
    pub fn is_of_this_process(&self) -> bool {
        self.process.is_some()
    }

    /// Puts objects `bytes` apart, and as much further from their imports, except where an object's
    /// short references need it to be near something.
    #[must_use]
    pub fn with_gap(self, bytes: u64) -> Self {
        let base = Address::new((ORIGIN - IMPORT_DISTANCE).wrapping_sub(bytes) & !0xfff);
        Self { gap: bytes, values: Values::new(base), ..self }
    }
}

// SAFETY: allocations do not overlap, and the process that they are in never looks at them.
unsafe impl Memory for DryRun {
    fn allocate(&self, request: &MemoryRequest) -> Result<Box<dyn Allocation>, ExecutorError> {
        Ok(Box::new(self.space.lock().allocate(request, self.gap)?))
    }
}

struct NoHandlers;

impl ExitScope for NoHandlers {
    unsafe fn defer(&self, _: Address) -> Result<(), ExecutorError> {
        Ok(())
    }

    fn confirm(&self) -> Result<(), ExecutorError> {
        Ok(())
    }

    fn belongs_to(&self, _: WeakCode) {}
}

impl Executor for DryRun {
    fn architecture(&self) -> Architecture {
        self.architecture
    }

    /// IR for Darwin is compiled to Mach-O all the same.
    fn remote_triple(&self) -> Option<&str> {
        Some(match self.architecture {
            Architecture::AArch64 => "aarch64-unknown-linux-gnu",
            _ => "x86_64-unknown-linux-gnu",
        })
    }

    fn process(&self) -> Arc<dyn Library> {
        Arc::new(Mirror { real: self.process.clone(), values: Arc::clone(&self.values) })
    }

    unsafe fn open_library(&self, path: &Path) -> Result<Arc<dyn Library>, ExecutorError> {
        Ok(Arc::new(Unloaded::open(path, self)?))
    }

    unsafe fn register_unwind(&self, _: &UnwindTable<'_>) -> Result<Registration, ExecutorError> {
        Ok(Box::new(()))
    }

    fn register_debug_image(&self, _: Vec<u8>) -> Result<Registration, ExecutorError> {
        Ok(Box::new(()))
    }

    fn record_for_profiler(&self, _: &[ProfiledFunction]) -> Result<(), ExecutorError> {
        Ok(())
    }

    unsafe fn exit_scope(&self, _: Address) -> Result<Box<dyn ExitScope>, ExecutorError> {
        Ok(Box::new(NoHandlers))
    }

    fn create_thread_locals(&self, _: Extent) -> Result<Box<dyn ThreadLocalBlock>, ExecutorError> {
        Ok(Box::new(Block(self.blocks.fetch_add(1, Relaxed).wrapping_add(1))))
    }

    fn thread_local_index(&self, variable: ThreadLocal) -> Result<[u64; 2], ExecutorError> {
        Ok([variable.block.into(), variable.offset.into()])
    }

    fn thread_local_descriptor(&self, variable: ThreadLocal) -> Result<[u64; 2], ExecutorError> {
        self.thread_local_index(variable)
    }

    /// Every block is taken to start at the thread pointer.
    fn thread_pointer_offset(&self, variable: ThreadLocal) -> Result<i64, ExecutorError> {
        Ok(variable.offset.into())
    }

    unsafe fn run_constructor(&self, _: Address, _: Option<Address>) -> Result<(), ExecutorError> {
        Ok(())
    }

    unsafe fn run_resolver(&self, resolver: Address) -> Result<Address, ExecutorError> {
        Ok(resolver)
    }

    unsafe fn run_main(&self, _: Address) -> Result<i32, ExecutorError> {
        Ok(0)
    }

    fn set_arguments(&self, _: Vec<CString>) -> Result<(), ExecutorError> {
        Ok(())
    }
}

impl std::fmt::Debug for DryRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DryRun").field("architecture", &self.architecture).finish_non_exhaustive()
    }
}
