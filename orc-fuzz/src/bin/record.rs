//! Makes the seeds of `protocol`, by recording both sides of a conversation with a real executor.

use std::process::Command;

// It has the functions that instrumented code calls.
use libfuzzer_sys as _;
use orc_core::BoxError;
use orc_link::{Remote, Transport, serve};

const RELAY: &str = r#"exec "$0" serve < <(tee protocol/requests) > >(tee protocol/answers)"#;

fn main() -> Result<(), BoxError> {
    if std::env::args().nth(1).is_some() {
        // SAFETY: the JIT is this program.
        match unsafe { serve(Transport::StandardStreams) }? {}
    }
    let mut executor = Command::new("bash");
    executor.args(["-c", RELAY]).arg(std::env::current_exe()?);
    orc_fuzz::conversation::hold(Remote::spawn(executor)?)
}
