//! `@FILE`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};

/// The command line, with each `@FILE` before `--` replaced by the lines of that file.
pub(crate) fn expanded() -> Result<Vec<OsString>> {
    let mut given = std::env::args_os();
    let mut arguments: Vec<_> = given.next().into_iter().collect();
    let mut checked = 0;
    for argument in given.by_ref() {
        match argument.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes) {
            Some(path) => {
                let text =
                    std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
                let lines = text.trim_start_matches('\u{feff}').lines();
                arguments.extend(lines.filter(|line| !line.is_empty()).map(OsString::from));
            }
            None => arguments.push(argument),
        }
        if arguments[checked..].iter().any(|argument| argument == "--") {
            break;
        }
        checked = arguments.len();
    }
    arguments.extend(given);
    Ok(arguments)
}
