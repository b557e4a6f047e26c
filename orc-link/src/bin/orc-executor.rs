//! Runs code for a JIT in another process.

// Rust's own start-up code would ignore SIGPIPE and handle SIGSEGV on the program's behalf.
#![no_main]

use std::ffi::c_int;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use orc_link::{RemoteError, Transport};

const FAILURE: c_int = 125;

const USAGE: &str = "\
usage: orc-executor [--descriptors INPUT OUTPUT]

Runs code for a JIT, such as `orc run --executor orc-executor`. It talks to the JIT over its
standard input and output, or over the two descriptors that it inherits with those numbers.";

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(|it| it.to_str().unwrap_or_default()).collect();
    let transport = match arguments[..] {
        ["-h" | "--help"] => return writeln!(io::stdout(), "{USAGE}").map_or(FAILURE, |()| 0),
        [] if !io::stdin().is_terminal() => Some(Transport::StandardStreams),
        ["--descriptors", input, output] => descriptors(input, output),
        _ => None,
    };
    // SAFETY: to do as the JIT says is what this program was started for.
    let message = match transport.map(|transport| unsafe { orc_link::serve(transport) }) {
        // The JIT reports that itself.
        Some(Err(RemoteError::Version { .. })) => return FAILURE,
        Some(Err(error)) => format!("orc-executor: no JIT: {error}"),
        None => USAGE.to_owned(),
    };
    // If standard error cannot be written to, the status still tells.
    let _ = writeln!(io::stderr(), "{message}");
    FAILURE
}

fn descriptors(input: &str, output: &str) -> Option<Transport> {
    let own = |text: &str| {
        let number = text.parse::<RawFd>().ok().filter(|number| *number > libc::STDERR_FILENO)?;
        // SAFETY: the descriptor is open, and nothing else in this process knows of it.
        unsafe { (libc::fcntl(number, libc::F_GETFD) != -1).then(|| OwnedFd::from_raw_fd(number)) }
    };
    let is_one_socket = input.parse::<RawFd>() == output.parse();
    let input = own(input)?;
    let output = if is_one_socket { input.try_clone().ok()? } else { own(output)? };
    Some(Transport::Descriptors { input, output })
}
