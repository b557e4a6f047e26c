//! The process of an executor that this one has started.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command, ExitStatus};
use std::sync::Mutex;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::channel::lock;
use super::greeting;

pub(super) struct Child {
    process: Mutex<process::Child>,
    /// Ends when the process has, and leaves it unreaped so that its number stays its own.
    watcher: Mutex<Option<orc_core::process::Thread>>,
}

impl Child {
    /// Starts `command` with a socket as its standard input and output, in which the greeting is
    /// waiting. Returns the other end, twice.
    pub(super) fn start(
        mut command: Command,
        streams: [BorrowedFd<'_>; 2],
    ) -> io::Result<(Self, [File; 2])> {
        let (socket, theirs) = UnixStream::pair()?;
        greeting::send_with(streams, socket.as_fd())?;
        let ours = [socket.try_clone()?, socket.try_clone()?].map(OwnedFd::from).map(File::from);
        let theirs = OwnedFd::from(theirs);
        let mut process = command.stdin(theirs.try_clone()?).stdout(theirs).spawn()?;
        let id = Pid::from_child(&process);
        // The socket alone would not tell, because the process's own children may keep it open.
        let watcher = orc_core::process::spawn_deaf("orc-watch", move || {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = retry_on_intr(|| waitid(WaitId::Pid(id), options));
            let _ = socket.shutdown(Shutdown::Both);
        });
        let watcher =
            watcher.inspect_err(|_| drop(process.kill().and_then(|()| process.wait())))?;
        Ok((Self { process: Mutex::new(process), watcher: Mutex::new(Some(watcher)) }, ours))
    }

    pub(super) fn id(&self) -> u32 {
        lock(&self.process).id()
    }

    pub(super) fn kill(&self) {
        let mut process = lock(&self.process);
        // If the host has reaped it, its number may be another process's by now.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        if matches!(waitid(WaitId::Pid(Pid::from_child(&process)), options), Ok(None)) {
            let _ = process.kill();
        }
    }

    /// Waits for the end. There is no status if the host ignores `SIGCHLD`, or has taken it.
    pub(super) fn wait(&self) -> Option<ExitStatus> {
        let watcher = lock(&self.watcher).take();
        watcher?.join();
        lock(&self.process).wait().ok()
    }
}
