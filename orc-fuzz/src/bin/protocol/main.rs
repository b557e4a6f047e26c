//! All that one side of a connection says, from its greeting on.
//!
//! What an executor says is played to a real `Remote` by a mock. What a JIT says goes to a real
//! executor, but for the requests that would run code, which are only decoded.

#![no_main]

mod executor;
#[expect(dead_code, reason = "only the frames are needed")]
#[path = "../../../../orc-link/src/remote/protocol.rs"]
mod protocol;

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;

use orc_core::BoxError;
use orc_link::{Remote, RemoteError};
use protocol::{Callback, Envelope, Frame, Message, Request};

const HEADER: usize = size_of::<u32>();

libfuzzer_sys::fuzz_target!(|said: &[u8]| {
    let greeting = said.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    let rest = &said[greeting.len()..];
    let frames = frames(rest);
    if greeting.starts_with(b"orc-jit") {
        frames.for_each(decode_request);
        executor::ask(rest);
    } else {
        let (ours, theirs) = UnixStream::pair().expect("a pair of sockets");
        thread::scope(|scope| {
            scope.spawn(|| (play(greeting, frames, &theirs), theirs.shutdown(Shutdown::Both)));
            drop(converse(&ours).map_err(|error| error.to_string()));
            drop(ours.shutdown(Shutdown::Both));
        });
    }
});

/// Each frame with its header. The last may be cut short.
fn frames(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let size = bytes.first_chunk().map_or(0, |header| u32::from_le_bytes(*header) as usize);
        bytes.split_off(..bytes.len().min(HEADER + size)).filter(|frame| !frame.is_empty())
    })
}

fn body(frame: &[u8]) -> &[u8] {
    frame.get(HEADER..).unwrap_or_default()
}

/// A request must not grow by being decoded, and must mean the same when it is sent again.
fn decode_request(frame: &[u8]) {
    let again = |bytes: &[u8]| postcard::to_stdvec(&postcard::from_bytes::<Frame<Request>>(bytes)?);
    if let Ok(encoded) = again(body(frame)) {
        assert!(encoded.len() <= frame.len());
        assert_eq!(again(&encoded), Ok(encoded));
    }
}

fn converse(socket: &UnixStream) -> Result<(), BoxError> {
    orc_fuzz::conversation::hold(Remote::connect(socket.try_clone()?, socket.try_clone()?)?)
}

/// Holds each answer back until there is a question, and returns rather than leave one open.
fn play<'a>(
    greeting: &[u8],
    frames: impl Iterator<Item = &'a [u8]>,
    mut socket: &UnixStream,
) -> io::Result<()> {
    let mut heard = BufReader::new(socket);
    io::BufRead::skip_until(&mut heard, b'\n')?;
    socket.write_all(greeting)?;
    let mut is_asked = false;
    for frame in frames {
        while !is_asked {
            let frame = read_frame::<Request>(&mut heard)?;
            is_asked = matches!(frame, Frame::Ask(Envelope { ticket: Some(_), .. }, _));
        }
        socket.write_all(frame)?;
        is_asked = !matches!(postcard::from_bytes(body(frame)), Ok(Frame::<Callback>::Answer(..)));
    }
    Ok(())
}

/// Reads what a real JIT or executor has sent.
fn read_frame<M: Message>(heard: &mut impl Read) -> io::Result<Frame<M>> {
    let mut header = [0; HEADER];
    heard.read_exact(&mut header)?;
    let mut bytes = vec![0; u32::from_le_bytes(header) as usize];
    heard.read_exact(&mut bytes)?;
    Ok(postcard::from_bytes(&bytes).expect("it sends valid frames"))
}
