//! The first line from each side, whose form no version changes: `ROLE VERSION`.
//!
//! The JIT speaks first, so a program that merely echoes its input gives itself away at once.
//!
//! An executor's standard input and output are taken by the protocol. So that the program can have
//! real ones, the JIT attaches two descriptors to its greeting. They arrive through any wrapper that
//! leaves the socket in place, and the kernel discards them if something relays the bytes.

use std::io::{self, BufRead, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::RemoteError;
use super::protocol::VERSION;

pub(super) const JIT: &str = "orc-jit";
pub(super) const EXECUTOR: &str = "orc-executor";

const LONGEST: usize = 64;
const SPACE: usize = rustix::cmsg_space!(ScmRights(2));

pub(super) fn line(role: &str) -> Vec<u8> {
    format!("{role} {VERSION}\n").into()
}

/// Reads the greeting of `role`.
pub(super) fn expect(role: &str, input: &mut impl BufRead) -> Result<(), RemoteError> {
    let mut said = Vec::new();
    input.take(LONGEST as u64).read_until(b'\n', &mut said)?;
    let version = str::from_utf8(&said)
        .ok()
        .and_then(|line| line.strip_prefix(role)?.strip_prefix(' ')?.strip_suffix('\n'))
        .and_then(|number| number.parse().ok());
    match version {
        Some(VERSION) => Ok(()),
        Some(theirs) => Err(RemoteError::Version { ours: VERSION, theirs }),
        None if said.is_empty() => Err(RemoteError::Disconnected),
        None => Err(RemoteError::Greeting { said }),
    }
}

/// Sends the JIT's greeting into a new socket, with the program's standard input and output.
pub(super) fn send_with(streams: [BorrowedFd<'_>; 2], socket: BorrowedFd<'_>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&streams));
    rustix::net::sendmsg(socket, &[IoSlice::new(&line(JIT))], &mut attached, SendFlags::empty())?;
    Ok(())
}

/// Receives the first bytes from `input` if it is a socket, and any streams attached to them.
pub(super) fn receive_start(input: BorrowedFd<'_>) -> io::Result<(Vec<u8>, Option<[OwnedFd; 2]>)> {
    let (mut bytes, mut space) = ([0; LONGEST], [MaybeUninit::uninit(); SPACE]);
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let into = &mut [IoSliceMut::new(&mut bytes)];
    let received =
        retry_on_intr(|| rustix::net::recvmsg(input, into, &mut attached, RecvFlags::empty()));
    let length = match received {
        Err(Errno::NOTSOCK) => 0,
        received => received?.bytes,
    };
    let streams = attached.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut each) => Some([each.next()?, each.next()?]),
        _ => None,
    });
    Ok((bytes[..length].to_vec(), streams))
}
