//! Running code in another process.
//!
//! [`Remote`] is the JIT's side and [`serve`] the executor's, which the program `orc-executor`
//! calls. Each side has a `channel`, over which it sends the messages of `protocol`.

mod channel;
mod child;
mod connection;
mod error;
mod greeting;
mod lineage;
mod protocol;
mod proxies;
mod server;
mod signals;

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use orc_core::{
    Absolute, Address, Allocation, Architecture, Countdown, Executor, ExecutorError, ExitScope,
    Extent, FailureHandler, FirstCall, Library, LibraryReference, Memory, MemoryRequest, Name,
    OnZero, ProfiledFunction, Registration, Stubs, ThreadLocal, ThreadLocalBlock, UnwindTable,
};
use serde_bytes::ByteBuf;

use self::child::Child;
use self::connection::{Connection, Offer, Service};
pub use self::error::RemoteError;
use self::protocol::{Description, Handle, PROCESS, Quick, Request, Run, Variable};
use self::proxies::{
    Held, RemoteBlock, RemoteCountdown, RemoteLibrary, RemoteMemory, RemoteScope, RemoteStubs,
};
pub use self::server::{Transport, serve};
use crate::process::stubs::Local;

/// The [`Executor`] that runs code in another process: one that runs `orc-executor`.
///
/// If that process ends, every call, pending or later, fails with a [`RemoteError`] that says how.
/// When this value and all that it has handed out are dropped, the process is told to exit, and is
/// killed if it has not after ten seconds.
pub struct Remote {
    connection: Arc<Connection>,
    description: Description,
    architecture: Architecture,
}

impl Remote {
    /// Starts `command`, which must run an executor on its standard streams. The code that it runs
    /// has this process's standard input and output, and the command's standard error.
    pub fn spawn(command: Command) -> Result<Self, RemoteError> {
        let or_nothing = |stream: BorrowedFd<'_>| {
            let nothing = |_| File::options().read(true).write(true).open("/dev/null");
            stream.try_clone_to_owned().map(File::from).or_else(nothing)
        };
        let (input, output) = (or_nothing(io::stdin().as_fd())?, or_nothing(io::stdout().as_fd())?);
        Self::spawn_with_streams(command, input, output)
    }

    /// The same, with another standard input and output for the code.
    pub fn spawn_with_streams(
        command: Command,
        input: impl AsFd,
        output: impl AsFd,
    ) -> Result<Self, RemoteError> {
        let program = command.get_program().to_owned();
        let (child, streams) = Child::start(command, [input.as_fd(), output.as_fd()])
            .map_err(|cause| RemoteError::Start { program, cause: Arc::new(cause) })?;
        Self::new(streams, Some(child))
    }

    /// Talks to an executor that has been started by other means, over blocking pipes or a socket.
    /// Its end is then reported as [`RemoteError::Disconnected`].
    pub fn connect(
        from_executor: impl Into<OwnedFd>,
        to_executor: impl Into<OwnedFd>,
    ) -> Result<Self, RemoteError> {
        let [input, output] = [from_executor.into(), to_executor.into()].map(File::from);
        signals::write_all(&output, &greeting::line(greeting::JIT))?;
        Self::new([input, output], None)
    }

    fn new(streams: [File; 2], child: Option<Child>) -> Result<Self, RemoteError> {
        let (connection, description) = Connection::open(streams, child)?;
        let unsupported = || RemoteError::Target(description.triple.clone());
        let architecture = description.architecture().ok_or_else(unsupported)?;
        Ok(Self { connection: Arc::new(connection), description, architecture })
    }

    /// The number of the process that was [spawned](Self::spawn).
    pub fn process_id(&self) -> Option<u32> {
        self.connection.shared.child.as_ref().map(Child::id)
    }

    /// Has the executor call `exit(status)`, and waits for it to end. Returns how it did, which an
    /// exit handler may change. If it has ended already, returns how.
    pub fn exit(&self, status: i32) -> Result<ExitStatus, RemoteError> {
        let channel = &self.connection.shared.channel;
        match channel.exchange(Request::Run(Run::Exit(status)), Duration::MAX) {
            Err(RemoteError::Ended(status)) => Ok(status),
            Err(error) => Err(error),
            Ok(Err(failure)) => Err(failure.into()),
            Ok(Ok(_)) => Err(RemoteError::Refused("the executor could not exit".to_owned())),
        }
    }

    /// How the process has ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        match self.connection.shared.channel.ending()? {
            RemoteError::Ended(status) => Some(*status),
            _ => None,
        }
    }

    /// Lets code in the executor call `function`, which may use the JIT. It runs on the thread that
    /// is waiting for that code, or on a new one if there is none.
    pub fn handler(&self, function: impl Fn(u64) -> u64 + Send + Sync + 'static) -> Handler {
        let service = Service::Handler(Arc::new(function));
        let offer = self.connection.offer(self.connection.new_handle(), service);
        Handler { offer, entry: Address::new(self.description.call_jit) }
    }

    /// Has `create` make something in the executor under a new handle.
    fn hold<T>(
        &self,
        has_destructors: bool,
        create: impl FnOnce(&Connection, Handle) -> Result<T, ExecutorError>,
    ) -> Result<(Held, T), ExecutorError> {
        let (connection, handle) = (Arc::clone(&self.connection), self.connection.new_handle());
        let answer = create(&connection, handle)?;
        Ok((Held { connection, handle, has_destructors }, answer))
    }
}

// SAFETY: the executor allocates as `InProcess` does, and frees only when the proxy is dropped.
unsafe impl Memory for Remote {
    fn allocate(&self, request: &MemoryRequest) -> Result<Box<dyn Allocation>, ExecutorError> {
        let needs = request.into();
        let (held, addresses) =
            self.hold(false, |to, new| to.call(Quick::Allocate { new, needs }))?;
        Ok(Box::new(RemoteMemory { held, addresses, code_size: None }))
    }
}

impl Executor for Remote {
    fn architecture(&self) -> Architecture {
        self.architecture
    }

    fn remote_triple(&self) -> Option<&str> {
        Some(&self.description.triple)
    }

    fn process(&self) -> Arc<dyn Library> {
        let connection = Arc::clone(&self.connection);
        let held = Held { connection, handle: PROCESS, has_destructors: false };
        Arc::new(RemoteLibrary { held, name: Name::new("<executor>") })
    }

    unsafe fn open_library(&self, path: &Path) -> Result<Arc<dyn Library>, ExecutorError> {
        let name = Name::new(path.as_os_str().as_bytes());
        let path = name.as_bytes().to_vec().into();
        let (held, ()) = self.hold(true, |to, new| to.run(Run::OpenLibrary { new, path }))?;
        Ok(Arc::new(RemoteLibrary { held, name }))
    }

    unsafe fn dedicate(
        &self,
        libraries: &[PathBuf],
    ) -> Result<Vec<LibraryReference>, ExecutorError> {
        let paths = libraries.iter().map(|it| it.as_os_str().as_bytes().to_vec().into()).collect();
        let references: Vec<(ByteBuf, bool)> = self.connection.run(Run::Dedicate(paths))?;
        let reference =
            |(name, is_undefined)| LibraryReference { name: Name::new(&name), is_undefined };
        Ok(references.into_iter().map(reference).collect())
    }

    unsafe fn start_libraries(
        &self,
        definitions: &[(Name, Absolute)],
    ) -> Result<(), ExecutorError> {
        let definitions =
            definitions.iter().map(|(name, it)| (name.as_bytes().to_vec().into(), (*it).into()));
        self.connection.run(Run::StartLibraries(definitions.collect()))
    }

    unsafe fn register_unwind(
        &self,
        table: &UnwindTable<'_>,
    ) -> Result<Registration, ExecutorError> {
        let [code, frames] = [&table.code, &table.frames].map(|it| [it.start.get(), it.end.get()]);
        let functions =
            table.functions.iter().map(|it| [it.start.get(), it.description.get()]).collect();
        let (held, ()) = self.hold(false, |to, new| {
            to.post(Quick::RegisterUnwind { new, code, frames, functions })
        })?;
        Ok(Box::new(held))
    }

    fn register_debug_image(&self, image: Vec<u8>) -> Result<Registration, ExecutorError> {
        let image = image.into();
        let (held, ()) =
            self.hold(false, |to, new| to.call(Quick::RegisterDebugImage { new, image }))?;
        Ok(Box::new(held))
    }

    fn record_for_profiler(&self, functions: &[ProfiledFunction]) -> Result<(), ExecutorError> {
        let functions = functions.iter().cloned().map(Into::into).collect();
        self.connection.call(Quick::RecordForProfiler(functions))
    }

    unsafe fn exit_scope(&self, handle: Address) -> Result<Box<dyn ExitScope>, ExecutorError> {
        let dso_handle = handle.get();
        let (held, ()) =
            self.hold(true, |to, new| to.post(Quick::OpenExitScope { new, dso_handle }))?;
        Ok(Box::new(RemoteScope(held)))
    }

    fn create_thread_locals(
        &self,
        Extent { size, align }: Extent,
    ) -> Result<Box<dyn ThreadLocalBlock>, ExecutorError> {
        let (held, id) =
            self.hold(false, |to, new| to.call(Quick::CreateThreadLocals { new, size, align }))?;
        Ok(Box::new(RemoteBlock { held, id }))
    }

    fn thread_local_index(&self, variable: ThreadLocal) -> Result<[u64; 2], ExecutorError> {
        self.connection.call(Quick::ThreadLocalIndex(Variable(variable)))
    }

    fn thread_local_descriptor(&self, variable: ThreadLocal) -> Result<[u64; 2], ExecutorError> {
        self.connection.call(Quick::ThreadLocalDescriptor(Variable(variable)))
    }

    fn thread_pointer_offset(&self, variable: ThreadLocal) -> Result<i64, ExecutorError> {
        self.connection.call(Quick::ThreadPointerOffset(Variable(variable)))
    }

    fn create_stubs(
        &self,
        count: usize,
        first_call: Arc<dyn FirstCall>,
        on_failure: FailureHandler,
    ) -> Result<Box<dyn Stubs>, ExecutorError> {
        let (held, layout) =
            self.hold(false, |to, new| to.call(Quick::CreateStubs { new, count }))?;
        self.connection.ensure_standby()?;
        let _offer =
            self.connection.offer(held.handle, Service::Stubs(Local { first_call, on_failure }));
        Ok(Box::new(RemoteStubs { held, layout, _offer }))
    }

    fn create_countdown(
        &self,
        count: u64,
        on_zero: OnZero,
    ) -> Result<Box<dyn Countdown>, ExecutorError> {
        let (held, [counter, tick]): (_, [u64; 2]) =
            self.hold(false, |to, new| to.call(Quick::CreateCountdown { new, count }))?;
        let handler = move |argument| {
            on_zero();
            argument
        };
        let _offer = self.connection.offer(held.handle, Service::Handler(Arc::new(handler)));
        let [counter, tick] = [counter, tick].map(Address::new);
        Ok(Box::new(RemoteCountdown { _held: held, counter, tick, _offer }))
    }

    unsafe fn run_constructor(
        &self,
        function: Address,
        handle: Option<Address>,
    ) -> Result<(), ExecutorError> {
        let (function, dso_handle) = (function.get(), handle.map(Address::get));
        self.connection.run(Run::Constructor { function, dso_handle })
    }

    unsafe fn run_resolver(&self, resolver: Address) -> Result<Address, ExecutorError> {
        self.connection.run(Run::Resolver(resolver.get())).map(Address::new)
    }

    unsafe fn run_main(&self, main: Address) -> Result<i32, ExecutorError> {
        self.connection.run(Run::Main(main.get()))
    }

    fn set_arguments(&self, arguments: Vec<CString>) -> Result<(), ExecutorError> {
        self.connection.post(Quick::SetArguments(arguments))
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Remote").field("triple", &self.description.triple).finish_non_exhaustive()
    }
}

/// A function of the JIT's that code in the executor can call, until this is dropped.
#[derive(Debug)]
pub struct Handler {
    offer: Offer,
    entry: Address,
}

impl Handler {
    /// The executor's `bool entry(uint64_t number, uint64_t argument, uint64_t *result)`. It returns
    /// `false` if the handler has been dropped or panics, and in a forked child of the executor.
    pub fn entry(&self) -> Address {
        self.entry
    }

    /// The number that selects this handler.
    pub fn number(&self) -> u64 {
        self.offer.handle
    }
}
