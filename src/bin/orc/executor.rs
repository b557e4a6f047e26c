//! `--executor`: the program runs in another process, and `orc` ends as that does.

use std::ffi::{OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use anyhow::{Context, Result, bail};
use orc_jit::Name;
use orc_jit::orc_core::Executor;
use orc_jit::orc_link::{Remote, RemoteError};

/// Starts `command`, which is split into words as a shell would, with nothing expanded.
pub(crate) fn start(command: &OsStr) -> Result<Remote> {
    let context = || format!("--executor `{}`", command.display());
    let words = shlex::bytes::split(command.as_bytes());
    let words = words.with_context(|| format!("{}: unfinished quotation", context()))?;
    let mut words = words.iter().map(|word| OsStr::from_bytes(word));
    let Some(program) = words.next() else { bail!("--executor needs a command") };
    let mut process = Command::new(program);
    process.args(words);
    Remote::spawn(process).with_context(context)
}

/// Writes out what the program has printed, if its C library can, when it is about to be ended.
pub(crate) fn flush(remote: &Remote) {
    let found = remote.process().find(&[Name::new("fcloseall")]).into_iter().flatten().flatten();
    for function in found.filter_map(|it| it.value.address()) {
        // SAFETY: it takes no arguments, and so ignores those of a constructor.
        let _ = unsafe { remote.run_constructor(function, None) };
    }
}

/// The program's exit status, given what became of the call to its `main`.
pub(crate) fn finish(remote: &Remote, returned: orc_jit::Result<c_int>) -> Result<c_int> {
    let status = match returned {
        Ok(status) => remote.exit(status)?,
        // The call also fails if the program ends the process itself.
        Err(error) => remote.exit_status().ok_or(error)?,
    };
    Ok(status.code().ok_or(RemoteError::Ended(status))?)
}
