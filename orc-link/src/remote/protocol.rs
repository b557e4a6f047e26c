//! What a JIT and its executor say to each other.
//!
//! After a [greeting](super::greeting) each, both sides send [`Frame`]s: the JIT's carry
//! [`Request`]s and the executor's [`Callback`]s. To add a message, add a variant, say what its
//! answer is, handle it on the other side and raise [`VERSION`].

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;

use orc_core::{
    Absolute, Address, Architecture, ExecutorError, Extent, Flags, Landing, MemoryRequest,
    ProfiledFunction, ProfiledLine, Segment, Segments, ThreadLocal, Value,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::RemoteError;

/// Both sides must have the same. It changes with any type in this file.
pub(super) const VERSION: u32 = 5;

/// The JIT's number for something that the executor holds. Since the JIT chooses it, it can be
/// used before the executor has answered.
pub(super) type Handle = u64;

/// The handle of the process's own symbols.
pub(super) const PROCESS: Handle = 0;

/// What one side asks of the other.
pub(super) trait Message: Serialize + DeserializeOwned {
    /// The most bytes in any frame from that side.
    const LIMIT: u32;
}

/// The unit of transfer: a 32-bit little-endian length, and this in the `postcard` format.
#[derive(Serialize, Deserialize)]
pub(super) enum Frame<M> {
    Ask(Envelope, M),
    Answer(Option<Ticket>, Answer),
}

/// The sender's number for a message.
pub(super) type Ticket = u64;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Envelope {
    /// Without one, only a failure is answered, and that ends the connection.
    pub(super) ticket: Option<Ticket>,
    /// The receiver's own message that the sending thread is serving.
    pub(super) within: Option<Ticket>,
}

/// The encoded value that the message's documentation names, or why there is none.
pub(super) type Answer = Result<ByteBuf, Failure>;

pub(super) fn answer(value: impl Serialize) -> Answer {
    let bytes = postcard::to_extend(&value, Vec::new());
    bytes.map(ByteBuf::from).map_err(|cause| Failure::Other(cause.to_string()))
}

/// From the JIT. The answer is `()` unless another is named.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Served at once, and so in order.
    Quick(Quick),
    /// Runs the program's code, while later requests are served.
    Run(Run),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Quick {
    /// Answer: [`Description`].
    Describe,
    /// Answer: the address of each segment, as `[u64; 3]`.
    Allocate {
        new: Handle,
        needs: Needs,
    },
    Write {
        memory: Handle,
        code_size: Option<u64>,
        pieces: Vec<Piece>,
    },
    /// Answer: `Vec<Option<Definition>>`.
    Find {
        library: Handle,
        names: Vec<ByteBuf>,
    },
    RegisterUnwind {
        new: Handle,
        code: [u64; 2],
        frames: [u64; 2],
        functions: Vec<[u64; 2]>,
    },
    RegisterDebugImage {
        new: Handle,
        image: ByteBuf,
    },
    RecordForProfiler(Vec<Profiled>),
    OpenExitScope {
        new: Handle,
        dso_handle: u64,
    },
    Defer {
        scope: Handle,
        function: u64,
    },
    Confirm {
        scope: Handle,
    },
    /// Answer: the block's number, as `u32`.
    CreateThreadLocals {
        new: Handle,
        size: u64,
        align: u64,
    },
    SetImage {
        block: Handle,
        image: ByteBuf,
    },
    /// Answer: `[u64; 2]`.
    ThreadLocalIndex(Variable),
    /// Answer: `[u64; 2]`.
    ThreadLocalDescriptor(Variable),
    /// Answer: `i64`.
    ThreadPointerOffset(Variable),
    /// Answer: [`StubLayout`].
    CreateStubs {
        new: Handle,
        count: usize,
    },
    Redirect {
        stubs: Handle,
        index: usize,
        target: u64,
    },
    /// At zero the executor sends [`Callback::Handler`], with the handle for its number.
    /// Answer: the addresses of the counter and of the function that counts, as `[u64; 2]`.
    CreateCountdown {
        new: Handle,
        count: u64,
    },
    SetArguments(Vec<CString>),
    /// Drops something that has no destructors.
    Release(Handle),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Run {
    OpenLibrary {
        new: Handle,
        path: ByteBuf,
    },
    /// Answer: each name that is referred to and whether it is undefined, as `Vec<(ByteBuf, bool)>`.
    Dedicate(Vec<ByteBuf>),
    StartLibraries(Vec<(ByteBuf, Definition)>),
    Constructor {
        function: u64,
        dso_handle: Option<u64>,
    },
    /// Answer: the chosen address, as `u64`.
    Resolver(u64),
    /// Answer: `i32`.
    Main(u64),
    /// Drops a library or an exit scope.
    Finalize(Handle),
    /// Calls `exit`, and so is never answered.
    Exit(i32),
}

impl Message for Request {
    /// All of an object's code travels in one frame.
    const LIMIT: u32 = 1 << 30;
}

/// From the executor.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Callback {
    /// Answer: what the handler returns, as `u64`.
    Handler { number: Handle, argument: u64 },
    /// Answer: [`Destination`].
    FirstCall { stubs: Handle, index: usize },
    /// Nothing is calling the stub yet. Answer: its target, as `Option<u64>`.
    Ahead { stubs: Handle, index: usize },
    /// Answer: the addresses that the stub's function may call, as `Vec<u64>`.
    Callees { stubs: Handle, index: usize },
}

impl Callback {
    /// The JIT's number for what is called.
    pub(super) fn service(self) -> Handle {
        let (Self::Handler { number: handle, .. }
        | Self::FirstCall { stubs: handle, .. }
        | Self::Ahead { stubs: handle, .. }
        | Self::Callees { stubs: handle, .. }) = self;
        handle
    }
}

impl Message for Callback {
    const LIMIT: u32 = 1 << 22;
}

/// The answers for this many names fit in a frame.
pub(super) const NAMES_AT_ONCE: usize = 1 << 16;

#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    pub(super) triple: String,
    /// The function that sends [`Callback::Handler`].
    pub(super) call_jit: u64,
}

impl Description {
    pub(super) fn architecture(&self) -> Option<Architecture> {
        Architecture::of_triple(&self.triple)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StubLayout {
    pub(super) first_stub: u64,
    pub(super) stub_size: u64,
    pub(super) first_slot: u64,
}

/// A [`Landing`].
#[derive(Serialize, Deserialize)]
pub(super) enum Destination {
    Always(u64),
    Once(u64),
}

impl From<Landing> for Destination {
    fn from(landing: Landing) -> Self {
        match landing {
            Landing::Always(target) => Self::Always(target.get()),
            Landing::Once(target) => Self::Once(target.get()),
        }
    }
}

impl From<Destination> for Landing {
    fn from(destination: Destination) -> Self {
        match destination {
            Destination::Always(target) => Self::Always(Address::new(target)),
            Destination::Once(target) => Self::Once(Address::new(target)),
        }
    }
}

/// A [`MemoryRequest`].
#[derive(Serialize, Deserialize)]
pub(super) struct Needs {
    sizes_and_alignments: [(u64, u64); 3],
    within: [u64; 2],
    functions: usize,
}

impl From<&MemoryRequest> for Needs {
    fn from(MemoryRequest { segments, within, functions, .. }: &MemoryRequest) -> Self {
        Self {
            sizes_and_alignments: Segment::ALL.map(|it| (segments[it].size, segments[it].align)),
            within: [within.start().get(), within.end().get()],
            functions: *functions,
        }
    }
}

impl From<Needs> for MemoryRequest {
    fn from(Needs { sizes_and_alignments, within: [first, last], functions }: Needs) -> Self {
        let mut request = Self::new(Segments::from_fn(|segment| {
            let (size, align) = sizes_and_alignments[segment as usize];
            Extent { size, align }
        }));
        (request.within, request.functions) = (Address::new(first)..=Address::new(last), functions);
        request
    }
}

/// A [`Write`](orc_core::Write).
#[derive(Serialize, Deserialize)]
pub(super) struct Piece {
    #[serde(with = "SegmentOnWire")]
    pub(super) segment: Segment,
    pub(super) offset: u64,
    pub(super) bytes: ByteBuf,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Segment")]
enum SegmentOnWire {
    Code,
    Constants,
    Data,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Variable(#[serde(with = "ThreadLocalOnWire")] pub(super) ThreadLocal);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ThreadLocal")]
struct ThreadLocalOnWire {
    block: u32,
    offset: u32,
}

/// A [`ProfiledFunction`].
#[derive(Serialize, Deserialize)]
pub(super) struct Profiled {
    name: String,
    address: u64,
    code: ByteBuf,
    lines: Vec<(u64, String, u32)>,
}

impl From<ProfiledFunction> for Profiled {
    fn from(ProfiledFunction { name, address, code, lines }: ProfiledFunction) -> Self {
        let lines = lines.into_iter().map(|it| (it.address.get(), it.file, it.line)).collect();
        Self { name, address: address.get(), code: code.into(), lines }
    }
}

impl From<Profiled> for ProfiledFunction {
    fn from(Profiled { name, address, code, lines }: Profiled) -> Self {
        let line = |(at, file, line)| ProfiledLine { address: Address::new(at), file, line };
        let lines = lines.into_iter().map(line).collect();
        Self { name, address: Address::new(address), code: code.into_vec(), lines }
    }
}

/// An [`Absolute`].
#[derive(Serialize, Deserialize)]
pub(super) struct Definition {
    place: Place,
    flags: u8,
}

#[derive(Serialize, Deserialize)]
enum Place {
    Address(u64),
    ThreadLocal(Variable),
    Indirect(u64),
}

impl From<Absolute> for Definition {
    fn from(Absolute { value, flags }: Absolute) -> Self {
        let place = match value {
            Value::Address(address) => Place::Address(address.get()),
            Value::ThreadLocal(variable) => Place::ThreadLocal(Variable(variable)),
            Value::Indirect(resolver) => Place::Indirect(resolver.get()),
        };
        Self { place, flags: flags.bits() }
    }
}

impl From<Definition> for Absolute {
    fn from(Definition { place, flags }: Definition) -> Self {
        let value = match place {
            Place::Address(address) => Value::Address(Address::new(address)),
            Place::ThreadLocal(Variable(variable)) => Value::ThreadLocal(variable),
            Place::Indirect(resolver) => Value::Indirect(Address::new(resolver)),
        };
        Self { value, flags: Flags::from_bits_truncate(flags) }
    }
}

/// An [`ExecutorError`]. The kinds that a linker acts on keep their type.
#[derive(Serialize, Deserialize)]
pub(super) enum Failure {
    NoRoom { size: u64, within: [u64; 2] },
    Library { path: ByteBuf, reason: String },
    NoStaticThreadLocal { reason: String },
    Other(String),
}

impl From<ExecutorError> for Failure {
    fn from(error: ExecutorError) -> Self {
        match error {
            ExecutorError::NoRoom { size, within } => {
                Self::NoRoom { size, within: [within.start().get(), within.end().get()] }
            }
            ExecutorError::Library { path, reason } => {
                Self::Library { path: path.into_os_string().into_vec().into(), reason }
            }
            ExecutorError::NoStaticThreadLocal { reason } => Self::NoStaticThreadLocal { reason },
            other => Self::Other(other.to_string()),
        }
    }
}

impl From<Failure> for ExecutorError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NoRoom { size, within: [first, last] } => {
                Self::NoRoom { size, within: Address::new(first)..=Address::new(last) }
            }
            Failure::Library { path, reason } => {
                Self::Library { path: OsString::from_vec(path.into_vec()).into(), reason }
            }
            Failure::NoStaticThreadLocal { reason } => Self::NoStaticThreadLocal { reason },
            Failure::Other(message) => RemoteError::Refused(message).into(),
        }
    }
}

impl From<Failure> for RemoteError {
    fn from(failure: Failure) -> Self {
        Self::Refused(ExecutorError::from(failure).to_string())
    }
}
