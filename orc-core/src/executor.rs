//! The process that runs the code.

use std::ffi::CString;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{
    Absolute, Address, Countdown, Extent, FailureHandler, FirstCall, Memory, Name, OnZero, Stubs,
    ThreadLocal, WeakCode,
};

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Architecture {
    /// x86-64.
    X86_64,
    /// 64-bit Arm, which Apple calls arm64.
    AArch64,
}

impl Architecture {
    /// That of a target triple such as `arm64-apple-macos`, if it is one of these.
    pub fn of_triple(triple: &str) -> Option<Self> {
        match triple.split('-').next()? {
            "x86_64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::AArch64),
            _ => None,
        }
    }
}

impl std::fmt::Display for Architecture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86-64",
            Self::AArch64 => "AArch64",
        })
    }
}

/// Something that the executing process has been told, and forgets when this is dropped.
///
/// Drop it before the memory that it describes.
pub type Registration = Box<dyn Send + Sync>;

/// All contact between a linker and the process that runs its code.
pub trait Executor: Memory {
    /// The instruction set that the process runs.
    fn architecture(&self) -> Architecture;

    /// The target triple of the process, unless it is this one. If there is one, addresses mean
    /// nothing here, and the processor may not be this machine's.
    fn remote_triple(&self) -> Option<&str> {
        None
    }

    /// The symbols that the process has already, and the runtime support that a static linker
    /// would have added to a program.
    fn process(&self) -> Arc<dyn Library>;

    /// Loads a shared library. A bare file name is searched for as the system's loader would.
    ///
    /// # Safety
    ///
    /// The library's constructors run now, and its destructors when it is dropped.
    unsafe fn open_library(&self, path: &Path) -> Result<Arc<dyn Library>, ExecutorError>;

    /// Gives the process over to one program for good, and loads that program's `libraries` as the
    /// system would: they bind to one another in this order, and may refer to the program. Their
    /// constructors wait for [`start_libraries`](Self::start_libraries). From now on,
    /// [`process`](Self::process) leaves out the libraries that only the JIT uses.
    ///
    /// Returns what these libraries and the system's own refer to. An executor that cannot do any
    /// of this returns nothing, and loads each library when it is [opened](Self::open_library).
    ///
    /// # Safety
    ///
    /// The libraries must be safe to load, and nothing may use them until they are started.
    unsafe fn dedicate(
        &self,
        libraries: &[PathBuf],
    ) -> Result<Vec<LibraryReference>, ExecutorError> {
        let _ = libraries;
        Ok(Vec::new())
    }

    /// Binds the libraries of a [dedicated](Self::dedicate) process to the program's `definitions`,
    /// names the process after `argv[0]`, and runs the libraries' constructors.
    ///
    /// # Safety
    ///
    /// This may be called once. The definitions must be ready to run, and stay until the process
    /// ends. They replace those of the C and C++ libraries for all code in the process.
    unsafe fn start_libraries(
        &self,
        definitions: &[(Name, Absolute)],
    ) -> Result<(), ExecutorError> {
        let _ = definitions;
        Ok(())
    }

    /// Lets exceptions and backtraces pass through an object's functions.
    ///
    /// # Safety
    ///
    /// `table` must describe well-formed records, which have been written and outlive the
    /// registration. Any exception in the process may have them read.
    unsafe fn register_unwind(
        &self,
        table: &UnwindTable<'_>,
    ) -> Result<Registration, ExecutorError>;

    /// Shows debuggers of the process an object file whose sections have their addresses.
    fn register_debug_image(&self, image: Vec<u8>) -> Result<Registration, ExecutorError> {
        let _ = image;
        Err(ExecutorError::Other("the executor cannot tell a debugger about code".into()))
    }

    /// Tells profilers of the process about functions that have just been written.
    fn record_for_profiler(&self, functions: &[ProfiledFunction]) -> Result<(), ExecutorError> {
        let _ = functions;
        Err(ExecutorError::Other("the executor cannot tell a profiler about code".into()))
    }

    /// Collects the exit handlers of one object: those that are registered with `handle` as their
    /// `__dso_handle`. They run when the process exits or the scope is dropped, whichever is first.
    ///
    /// # Safety
    ///
    /// `handle` must lie in the object's memory, which must outlive the scope.
    unsafe fn exit_scope(&self, handle: Address) -> Result<Box<dyn ExitScope>, ExecutorError>;

    /// Makes a block of thread-local variables, of which every thread gets its own copy.
    fn create_thread_locals(
        &self,
        extent: Extent,
    ) -> Result<Box<dyn ThreadLocalBlock>, ExecutorError>;

    /// The two words that the `__tls_get_addr` of [`process`](Self::process) takes a pointer to.
    fn thread_local_index(&self, variable: ThreadLocal) -> Result<[u64; 2], ExecutorError>;

    /// The two words of a TLS descriptor: a resolver and its argument.
    fn thread_local_descriptor(&self, variable: ThreadLocal) -> Result<[u64; 2], ExecutorError>;

    /// The variable's distance from the thread pointer, which is the same in every thread. The
    /// first request for a block moves it into the static reserve, if it can still be moved.
    fn thread_pointer_offset(&self, variable: ThreadLocal) -> Result<i64, ExecutorError>;

    /// Makes `count` stubs, within reach of the code, whose first calls go to `first_call`.
    ///
    /// An executor need not have stubs. Without them, nothing can be lazy or redirected.
    fn create_stubs(
        &self,
        count: usize,
        first_call: Arc<dyn FirstCall>,
        on_failure: FailureHandler,
    ) -> Result<Box<dyn Stubs>, ExecutorError> {
        let _ = (count, first_call, on_failure);
        Err(ExecutorError::System {
            action: "make stubs",
            cause: io::ErrorKind::Unsupported.into(),
        })
    }

    /// Makes a counter that starts at `count`, or at one if that is zero.
    ///
    /// An executor need not have counters. Without them, no code moves up a tier by itself.
    fn create_countdown(
        &self,
        count: u64,
        on_zero: OnZero,
    ) -> Result<Box<dyn Countdown>, ExecutorError> {
        let _ = (count, on_zero);
        Err(ExecutorError::System {
            action: "make a counter",
            cause: io::ErrorKind::Unsupported.into(),
        })
    }

    /// Calls a constructor with the process's `argc`, `argv` and `envp`. If its object has an
    /// [exit scope](Self::exit_scope), `handle` is that scope's.
    ///
    /// # Safety
    ///
    /// `function` must be ready to run, and safe to run.
    unsafe fn run_constructor(
        &self,
        function: Address,
        handle: Option<Address>,
    ) -> Result<(), ExecutorError>;

    /// Calls the resolver of an indirect function, and returns the implementation it chose.
    ///
    /// # Safety
    ///
    /// `resolver` must be ready to run, and safe to run.
    unsafe fn run_resolver(&self, resolver: Address) -> Result<Address, ExecutorError>;

    /// Calls `main` with the process's `argc`, `argv` and `envp`, and returns its result.
    ///
    /// # Safety
    ///
    /// `main` must be ready to run, and safe to run.
    unsafe fn run_main(&self, main: Address) -> Result<i32, ExecutorError>;

    /// Sets the `argv` that constructors and `main` receive, in place of the process's own.
    fn set_arguments(&self, arguments: Vec<CString>) -> Result<(), ExecutorError>;
}

/// Symbols in the executing process. A shared library is unloaded when this is dropped.
pub trait Library: Send + Sync + 'static {
    /// What errors call the library.
    fn name(&self) -> Name;

    /// Finds each of `names`. `name@VERSION` asks for that version of a symbol.
    fn find(&self, names: &[Name]) -> Result<Vec<Option<Absolute>>, ExecutorError>;
}

/// A symbol that a shared library refers to, and that a program may therefore define for it.
#[derive(Clone, Debug)]
pub struct LibraryReference {
    /// The symbol.
    pub name: Name,
    /// Whether no library defines it, so that the program must.
    pub is_undefined: bool,
}

/// The unwind information of one object.
#[derive(Clone, Debug)]
pub struct UnwindTable<'a> {
    /// The object's code segment.
    pub code: Range<Address>,
    /// Its `.eh_frame` records, which end with a zero length.
    pub frames: Range<Address>,
    /// Its functions, in ascending order of address.
    pub functions: &'a [UnwindEntry],
}

/// One function in an [`UnwindTable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnwindEntry {
    /// The first instruction.
    pub start: Address,
    /// The frame description entry.
    pub description: Address,
}

/// What a profiler is told about a function.
#[derive(Clone, Debug)]
pub struct ProfiledFunction {
    /// What reports should call it.
    pub name: String,
    /// Its first instruction.
    pub address: Address,
    /// Its instructions.
    pub code: Vec<u8>,
    /// Its source lines, if they are known, in ascending order of address.
    pub lines: Vec<ProfiledLine>,
}

/// Where the instructions of a source line begin.
#[derive(Clone, Debug)]
pub struct ProfiledLine {
    /// The first of them.
    pub address: Address,
    /// The source file.
    pub file: String,
    /// The line, counted from 1.
    pub line: u32,
}

/// The exit handlers of one object. Dropping it runs those that have not run, newest first.
pub trait ExitScope: Send + Sync + 'static {
    /// Adds a destructor, which is passed over unless the scope is [confirmed](Self::confirm).
    ///
    /// # Safety
    ///
    /// `function` must be safe to run for as long as the scope lives.
    unsafe fn defer(&self, function: Address) -> Result<(), ExecutorError>;

    /// Says that the object's constructors have returned, so that there is something to destroy.
    ///
    /// A constructor that calls `exit` runs its own object's destructors even so, as in a shared
    /// library. In a [dedicated](Executor::dedicate) process it runs all of the program's.
    fn confirm(&self) -> Result<(), ExecutorError>;

    /// Names the code that a pending destructor of a thread-local variable must keep alive.
    fn belongs_to(&self, code: WeakCode);
}

/// A block of thread-local variables. Dropping it frees every thread's copy.
pub trait ThreadLocalBlock: Send + Sync + 'static {
    /// The number that [`ThreadLocal::block`] holds.
    fn id(&self) -> u32;

    /// Sets what each copy starts as; the rest of it is zeros. Called once, before any access.
    fn set_image(&mut self, image: &[u8]) -> Result<(), ExecutorError>;
}

/// Why the executing process could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExecutorError {
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's answer.
        cause: io::Error,
    },
    /// No free address space lies where an object must be placed.
    #[error("no room for {size} bytes between {} and {}", within.start(), within.end())]
    NoRoom {
        /// The bytes needed.
        size: u64,
        /// Where they had to lie.
        within: RangeInclusive<Address>,
    },
    /// A shared library could not be loaded.
    #[error("cannot load {}: {reason}", path.display())]
    Library {
        /// The library.
        path: PathBuf,
        /// The loader's message.
        reason: String,
    },
    /// A thread-local variable cannot be given the same offset in every thread.
    #[error("no fixed offset from the thread pointer: {reason}")]
    NoStaticThreadLocal {
        /// Why not.
        reason: String,
    },
    /// Anything that is particular to one executor.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}
