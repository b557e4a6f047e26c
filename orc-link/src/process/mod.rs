//! Running code in this process.
//!
//! `macos` has counterparts of the modules that are only for Linux, among which `arch` holds what
//! depends on the processor. The other modules serve both systems.

#[cfg(target_os = "linux")]
mod arch;
mod arguments;
mod call;
pub(crate) mod countdown;
#[cfg(target_os = "linux")]
mod debugger;
mod errno;
mod exit;
mod loader;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(target_os = "linux")]
mod maps;
#[cfg(target_os = "linux")]
mod memory;
mod paging;
#[cfg(target_os = "linux")]
mod profiler;
#[cfg(target_os = "linux")]
mod program;
mod runtime_library;
mod signals;
mod space;
pub(crate) mod stubs;
#[cfg(target_os = "linux")]
mod symbols;
#[cfg(target_os = "linux")]
mod synthetic;
mod thread_locals;
#[cfg(target_os = "linux")]
mod tls;
#[cfg(target_os = "linux")]
mod unwind;
#[cfg(target_arch = "x86_64")]
mod xsave;

use std::ffi::{CString, c_int};
use std::path::Path;
use std::sync::Arc;

use orc_core::fork::Lock;
use orc_core::{
    Address, Allocation, Architecture, Countdown, Executor, ExecutorError, ExitScope, Extent,
    FailureHandler, FirstCall, Library, Memory, MemoryRequest, OnZero, Registration, Stubs,
    ThreadLocal, ThreadLocalBlock, UnwindTable,
};

use self::arguments::Arguments;
use self::call::call;
#[cfg(target_os = "macos")]
use self::macos::{arch, memory, symbols, tls, unwind};
use self::memory::Allocator;
use self::symbols::{ProcessSymbols, SharedLibrary};

/// Keeps clear of the numbers that a program expects its own first files to get.
#[cfg(target_os = "linux")]
const LOWEST_DESCRIPTOR: c_int = 32;

/// The [`Executor`] that runs code in this process.
///
/// Creating one costs nothing: all of them share the process's memory for code, which is reserved
/// on first use. What an executor hands out stays valid after it is dropped.
///
/// A C++ exception that leaves a constructor, a destructor or `main` calls `std::terminate`, as it
/// does in a linked program. A Rust panic that leaves one of them is caught.
#[derive(Debug, Default)]
pub struct InProcess {
    allocator: Allocator,
    arguments: Lock<Option<Arguments>>,
}

impl InProcess {
    /// An executor whose code gets the process's own arguments.
    pub const fn new() -> Self {
        Self { allocator: Allocator::new(), arguments: Lock::new(None) }
    }

    /// The symbol that the program or one of its shared libraries exports at just this address.
    ///
    /// # Safety
    ///
    /// No other thread may be unloading a library that has the address.
    pub unsafe fn symbol_at(address: Address) -> Option<orc_core::Name> {
        // SAFETY: the contract is the same.
        unsafe { loader::symbol_at(address) }
    }

    fn program_arguments(&self) -> [usize; 3] {
        let chosen = *self.arguments.lock();
        chosen.unwrap_or_else(Arguments::of_process).with_environment()
    }

    /// # Safety
    ///
    /// `function` must be a constructor or `main`, and safe to run.
    unsafe fn enter(&self, function: Address) -> Result<usize, ExecutorError> {
        let arguments = self.program_arguments();
        errno::clear();
        // SAFETY: as the caller promises.
        unsafe { call(function, arguments) }
    }
}

// SAFETY: an arena hands each range to one allocation at a time, in a region that has the
// segment's permissions, and lasts as long as the process.
unsafe impl Memory for InProcess {
    fn allocate(&self, request: &MemoryRequest) -> Result<Box<dyn Allocation>, ExecutorError> {
        self.allocator.allocate(request)
    }
}

impl Executor for InProcess {
    fn architecture(&self) -> Architecture {
        arch::ARCHITECTURE
    }

    fn process(&self) -> Arc<dyn Library> {
        Arc::new(ProcessSymbols)
    }

    unsafe fn open_library(&self, path: &Path) -> Result<Arc<dyn Library>, ExecutorError> {
        // SAFETY: the contract is the same.
        unsafe { runtime_library::start(SharedLibrary::open(path)?, |it| &it.object, path) }
    }

    #[cfg(target_os = "linux")]
    unsafe fn dedicate(
        &self,
        libraries: &[std::path::PathBuf],
    ) -> Result<Vec<orc_core::LibraryReference>, ExecutorError> {
        // A runtime library cannot wait: its functions are called, or registered, as it is opened.
        let ordinary = libraries.iter().filter(|path| !runtime_library::follows_protocol(path));
        // SAFETY: the contract is the same.
        let references = unsafe { program::dedicate(&ordinary.cloned().collect::<Vec<_>>()) }?;
        exit::begin_program();
        Ok(references)
    }

    #[cfg(target_os = "linux")]
    unsafe fn start_libraries(
        &self,
        definitions: &[(orc_core::Name, orc_core::Absolute)],
    ) -> Result<(), ExecutorError> {
        // SAFETY: the contract is the same.
        unsafe { program::start(definitions, self.program_arguments()) }
    }

    unsafe fn register_unwind(
        &self,
        table: &UnwindTable<'_>,
    ) -> Result<Registration, ExecutorError> {
        // SAFETY: the contract is the same.
        Ok(unsafe { unwind::register(table) })
    }

    #[cfg(target_os = "linux")]
    fn register_debug_image(&self, image: Vec<u8>) -> Result<Registration, ExecutorError> {
        debugger::register(image)
    }

    #[cfg(target_os = "linux")]
    fn record_for_profiler(
        &self,
        functions: &[orc_core::ProfiledFunction],
    ) -> Result<(), ExecutorError> {
        profiler::record(functions)
    }

    unsafe fn exit_scope(&self, handle: Address) -> Result<Box<dyn ExitScope>, ExecutorError> {
        // SAFETY: the handle lies in the object's own memory.
        Ok(Box::new(unsafe { exit::Scope::new(handle) }))
    }

    fn create_thread_locals(
        &self,
        extent: Extent,
    ) -> Result<Box<dyn ThreadLocalBlock>, ExecutorError> {
        tls::create_block(extent)
    }

    fn thread_local_index(&self, variable: ThreadLocal) -> Result<[u64; 2], ExecutorError> {
        tls::index(variable)
    }

    fn thread_local_descriptor(&self, variable: ThreadLocal) -> Result<[u64; 2], ExecutorError> {
        tls::descriptor(variable)
    }

    fn thread_pointer_offset(&self, variable: ThreadLocal) -> Result<i64, ExecutorError> {
        tls::thread_pointer_offset(variable)
    }

    fn create_stubs(
        &self,
        count: usize,
        first_call: Arc<dyn FirstCall>,
        on_failure: FailureHandler,
    ) -> Result<Box<dyn Stubs>, ExecutorError> {
        Ok(Box::new(stubs::Block::new(self, count, stubs::Local { first_call, on_failure })?))
    }

    fn create_countdown(
        &self,
        count: u64,
        on_zero: OnZero,
    ) -> Result<Box<dyn Countdown>, ExecutorError> {
        Ok(Box::new(countdown::Watched::new(count, on_zero)))
    }

    unsafe fn run_constructor(
        &self,
        function: Address,
        handle: Option<Address>,
    ) -> Result<(), ExecutorError> {
        // SAFETY: the caller vouches for the function.
        exit::while_constructing(handle, || unsafe { self.enter(function) }).map(drop)
    }

    unsafe fn run_resolver(&self, resolver: Address) -> Result<Address, ExecutorError> {
        // SAFETY: the caller vouches for the function, and these are a resolver's arguments.
        let chosen = unsafe { call(resolver, arch::resolver_arguments()) }?;
        Ok(Address::new(chosen as u64))
    }

    unsafe fn run_main(&self, main: Address) -> Result<i32, ExecutorError> {
        // SAFETY: the caller vouches for the function.
        unsafe { self.enter(main) }.map(|status| status as c_int)
    }

    /// The strings are never freed, because a program may keep `argv` for as long as it runs.
    fn set_arguments(&self, arguments: Vec<CString>) -> Result<(), ExecutorError> {
        *self.arguments.lock() = Some(Arguments::new(arguments));
        Ok(())
    }
}
