//! The executor's side: an [`InProcess`](crate::InProcess) at the service of a JIT elsewhere.
//!
//! One thread listens, and serves at once whatever runs none of the program's code. The rest goes
//! to [`threads`], so that a JIT can go on linking while `main` runs.

mod descriptors;
mod postponed;
mod requests;
mod stubs;
mod threads;

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use rustix::io::fcntl_dupfd_cloexec;

use self::postponed::Delay;
use self::requests::Holdings;
use self::threads::Runner;
use super::channel::Channel;
use super::protocol::{Callback, Envelope, Failure, Request, Run, Ticket};
use super::{RemoteError, greeting, signals};

/// The status of the executor's own failures, as with `orc`.
const FAILURE: i32 = 125;

/// The connection's descriptors are at least this, out of the way of those that a program expects.
const HIGH_DESCRIPTOR: i32 = 200;

/// For the program's calls to the JIT.
static CHANNEL: OnceLock<Channel<Callback>> = OnceLock::new();

/// How an executor reaches its JIT.
#[derive(Debug)]
#[non_exhaustive]
pub enum Transport {
    /// Standard input and output. The code gets in their place the streams that the JIT passes or,
    /// if those cannot reach this process, no input and standard error for its output.
    StandardStreams,
    /// Blocking pipes, or a socket twice. The standard streams are left to the code.
    Descriptors {
        /// From the JIT.
        input: OwnedFd,
        /// To the JIT.
        output: OwnedFd,
    },
}

/// Gives this process over to a JIT, and returns only if none greets it. Call it on the main thread.
///
/// The process exits when the JIT or the code asks for that. If the JIT goes away, it ends at once
/// with status 125.
///
/// # Safety
///
/// The JIT can make the process do anything.
pub unsafe fn serve(transport: Transport) -> Result<Infallible, RemoteError> {
    let (input, output) = accept(transport)?;
    let in_use = |_| RemoteError::Refused("this process has a JIT already".to_owned());
    CHANNEL.set(Channel::new(output)).map_err(in_use)?;
    let server =
        &*Box::leak(Box::new(Server { channel: CHANNEL.wait(), holdings: Holdings::new() }));
    let (runner, main_thread) = threads::runner();
    orc_core::process::spawn_deaf("orc-listen", move || {
        let serve = |envelope, request| server.serve(envelope, request, &runner);
        // All other endings are the JIT's own doing.
        if let error @ RemoteError::Io(_) = server.channel.listen(input, serve) {
            drop(server.channel.reply(None, Err(Failure::Other(error.to_string()))));
        }
        give_up()
    })?;
    main_thread.work()
}

/// Ends the process without its exit handlers, which might need the JIT.
fn give_up() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(FAILURE) }
}

fn set_aside(stream: BorrowedFd<'_>) -> io::Result<File> {
    // The limit on descriptors may be lower.
    let copy = fcntl_dupfd_cloexec(stream, HIGH_DESCRIPTOR);
    Ok(copy.or_else(|_| fcntl_dupfd_cloexec(stream, 3))?.into())
}

/// Exchanges greetings, and returns the connection.
fn accept(transport: Transport) -> Result<(impl BufRead + Send, File), RemoteError> {
    let (input, output) = match &transport {
        Transport::StandardStreams => {
            (set_aside(io::stdin().as_fd())?, set_aside(io::stdout().as_fd())?)
        }
        Transport::Descriptors { input, output } => {
            (set_aside(input.as_fd())?, set_aside(output.as_fd())?)
        }
    };
    descriptors::protect([&input, &output].map(File::as_raw_fd));
    let (start, streams) = greeting::receive_start(input.as_fd())?;
    if matches!(transport, Transport::StandardStreams) {
        replace_standard_streams(streams)?;
    }
    // Sent in any case, so that a JIT of another version can say what is wrong.
    signals::write_all(&output, &greeting::line(greeting::EXECUTOR))?;
    let mut input = BufReader::new(Cursor::new(start).chain(input));
    greeting::expect(greeting::JIT, &mut input)?;
    Ok((input, output))
}

fn replace_standard_streams(streams: Option<[OwnedFd; 2]>) -> io::Result<()> {
    let [input, output] = match streams {
        Some(streams) => streams,
        None => [File::open("/dev/null")?.into(), io::stderr().as_fd().try_clone_to_owned()?],
    };
    rustix::stdio::dup2_stdin(input)?;
    Ok(rustix::stdio::dup2_stdout(output)?)
}

struct Server {
    channel: &'static Channel<Callback>,
    holdings: Holdings,
}

impl Server {
    fn serve(&'static self, envelope: Envelope, request: Request, runner: &Runner) {
        let ticket = envelope.ticket;
        let answer = match request {
            // SAFETY: whoever called `serve` trusts the JIT.
            Request::Quick(request) => unsafe { self.holdings.serve(request) },
            Request::Run(request) => {
                if let Some(give) = self.channel.caller_behind(envelope) {
                    return give(Box::new(move || self.run(ticket, request, &|| ())));
                }
                let finalized = if let Run::Finalize(it) = request { Some(it) } else { None };
                let Err(cause) = runner.start(move |done| self.run(ticket, request, done)) else {
                    return;
                };
                match finalized {
                    // The JIT cannot ask again, and goes on to release the destructors' code.
                    Some(handle) => {
                        let delay = Delay::new();
                        let answer = self.holdings.release(handle);
                        runner.drop_on_main_thread(delay);
                        answer
                    }
                    None => Err(Failure::Other(format!("cannot start a thread: {cause}"))),
                }
            }
        };
        if self.channel.reply(ticket, answer).is_err() {
            give_up();
        }
    }

    fn run(&'static self, ticket: Option<Ticket>, request: Run, done: &dyn Fn()) {
        let is_main = matches!(request, Run::Main(_));
        // SAFETY: whoever called `serve` trusts the JIT.
        let answer = self.channel.serving(ticket, || unsafe { self.holdings.run(request) });
        let status = answer.as_ref().ok().filter(|_| is_main);
        let status = status.and_then(|status| postcard::from_bytes(status).ok());
        done();
        // A child that the program has forked, or a program that has closed every descriptor, has
        // no JIT to tell. If it has returned from `main`, it can end as it would have natively.
        if self.channel.is_forked() || self.channel.reply(ticket, answer).is_err() {
            status.map_or_else(|| give_up(), |status| std::process::exit(status))
        }
    }
}

/// What [`Handler::entry`](super::Handler::entry) is the address of.
extern "C" fn call_jit(number: u64, argument: u64, result: &mut u64) -> bool {
    let answer = CHANNEL.wait().call(Callback::Handler { number, argument });
    answer.map(|value| *result = value).is_ok()
}
