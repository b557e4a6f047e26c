//! Makes the seeds of the target that it is given: for `protocol`, both sides of a conversation with
//! a real executor, and for `cache`, the entries that warm starts read.

use std::process::Command;

// It has the functions that instrumented code calls.
use libfuzzer_sys as _;
use orc_core::BoxError;
use orc_link::{Remote, Transport, serve};

const RELAY: &str = r#"exec "$0" serve < <(tee protocol/requests) > >(tee protocol/answers)"#;

fn main() -> Result<(), BoxError> {
    match std::env::args().nth(1).as_deref() {
        #[cfg(feature = "llvm")]
        Some("cache") => {
            let mut seeds = orc_fuzz::warm_start::seeds()?.into_iter().enumerate();
            Ok(seeds.try_for_each(|(number, seed)| std::fs::write(number.to_string(), seed))?)
        }
        Some("protocol") => {
            let mut executor = Command::new("bash");
            executor.args(["-c", RELAY]).arg(std::env::current_exe()?);
            orc_fuzz::conversation::hold(Remote::spawn(executor)?)
        }
        // SAFETY: the JIT is this program.
        Some("serve") => match unsafe { serve(Transport::StandardStreams) }? {},
        _ => Err("there are no such seeds".into()),
    }
}
