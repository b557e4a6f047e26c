use std::ffi::OsString;
use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use orc_core::ExecutorError;

/// What can go wrong between a JIT and an executor in another process.
///
/// The methods of [`Executor`](orc_core::Executor) return it inside [`ExecutorError::Other`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RemoteError {
    /// The command could not be started.
    #[error("cannot start the executor {}: {cause}", program.display())]
    Start {
        /// What was to be run.
        program: OsString,
        /// The system's answer.
        cause: Arc<io::Error>,
    },
    /// Whatever is on the other side has not introduced itself as an executor.
    #[error("not an executor: {0}")]
    NotAnExecutor(Box<RemoteError>),
    /// The other side began with something other than the greeting.
    #[error("it said \"{}\" instead of the greeting", said.escape_ascii())]
    Greeting {
        /// Its first line, or the start of that.
        said: Vec<u8>,
    },
    /// The other side did not introduce itself in time.
    #[error("no greeting within {0:?}")]
    Silent(Duration),
    /// The two sides come from different releases.
    #[error("the other side speaks version {theirs} of the executor protocol, and this one {ours}")]
    Version {
        /// This side's.
        ours: u32,
        /// The other side's.
        theirs: u32,
    },
    /// The executor runs on a processor that this release cannot link for.
    #[error("the executor's target, {0}, is not supported")]
    Target(String),
    /// The process has exited, or been killed by a signal.
    #[error("the executor's process ended with {0}")]
    Ended(ExitStatus),
    /// The other side has gone, and there is no process to ask how.
    #[error("the connection between the JIT and its executor was closed")]
    Disconnected,
    /// Reading, writing or starting a thread failed.
    #[error("the connection between the JIT and its executor failed: {0}")]
    Io(Arc<io::Error>),
    /// The other side sent something that makes no sense.
    #[error("the executor protocol was broken: {0}")]
    Protocol(String),
    /// A message exceeds the protocol's bound.
    #[error("a message of {size} bytes exceeds the executor protocol's limit of {limit}")]
    TooLarge {
        /// Its size.
        size: usize,
        /// The most that is allowed.
        limit: u32,
    },
    /// The other side could not do what was asked. This is its message.
    #[error("{0}")]
    Refused(String),
    /// A connection belongs to the process that made it, and this is a child of that one.
    #[error("a forked process cannot use its parent's connection to a JIT or an executor")]
    Forked,
}

impl From<io::Error> for RemoteError {
    fn from(cause: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match cause.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => Self::Disconnected,
            _ => Self::Io(Arc::new(cause)),
        }
    }
}

impl From<postcard::Error> for RemoteError {
    fn from(cause: postcard::Error) -> Self {
        Self::Protocol(cause.to_string())
    }
}

impl From<RemoteError> for ExecutorError {
    fn from(error: RemoteError) -> Self {
        Self::Other(Box::new(error))
    }
}
