//! `orc run`.

use std::ffi::{CString, OsString, c_int};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::{ArgMatches, Args};
#[cfg(feature = "llvm")]
use orc_jit::Mode;
use orc_jit::orc_core::Executor;
use orc_jit::orc_link::Remote;
use orc_jit::{Address, Error, FailureHandler};

use crate::inputs::Inputs;
use crate::{executor, spans, stats, trace};

/// Run the inputs as one program
///
/// The exit status is the program's, or 125 if it could not be run.
#[derive(Args)]
pub(crate) struct Run {
    #[command(flatten)]
    inputs: Inputs,

    /// When functions are compiled: eager, lazy (on first call) or tiered (quickly on first call,
    /// and well once hot)
    #[cfg(feature = "llvm")]
    #[arg(long, default_value = "eager", value_parser = mode)]
    mode: Mode,

    #[cfg(feature = "llvm")]
    #[command(flatten)]
    caching: crate::cache::Caching,

    /// Run the code in the process that COMMAND starts, such as `orc-executor`
    #[arg(long, value_name = "COMMAND")]
    executor: Option<OsString>,

    /// Tell debuggers about the code
    #[arg(short = 'g')]
    debugger: bool,

    /// Tell perf about the code, in /tmp/perf-PID.map and in jit-PID.dump in $JITDUMPDIR or /tmp
    #[arg(long)]
    perf: bool,

    /// At exit, report on standard error where the time went
    #[arg(long)]
    stats: bool,

    /// Write what each thread did to FILE, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// The program's own arguments
    #[arg(last = true, value_name = "ARG")]
    arguments: Vec<OsString>,
}

#[cfg(feature = "llvm")]
fn mode(text: &str) -> Result<Mode, &'static str> {
    match text {
        "eager" => Ok(Mode::Eager),
        "lazy" => Ok(Mode::Lazy),
        "tiered" => Ok(Mode::Tiered),
        _ => Err("the modes are eager, lazy and tiered"),
    }
}

/// Ends a program that has called a function which cannot be compiled. What it has printed is kept,
/// but its exit handlers are not run: it was stopped at an arbitrary point.
fn give_up(error: &Error, remote: Option<&Remote>) -> Option<Address> {
    remote.inspect(|remote| executor::flush(remote));
    // SAFETY: null stands for every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    trace::finish();
    let status = crate::complain(error.clone().into());
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}

impl Run {
    pub(crate) fn execute(mut self, matches: &ArgMatches) -> Result<c_int> {
        let trace = self.trace.as_ref().map(|path| trace::start(path, &self.inputs.files));
        let sinks = trace.into_iter().chain(self.stats.then(stats::report_at_exit));
        spans::send_to(sinks.collect::<Result<_>>()?)?;
        let name = self.inputs.files.iter().take(1).map(OsString::from);
        let arguments =
            name.chain(self.arguments).map(|argument| CString::new(argument.into_vec()));
        let arguments = arguments.collect::<Result<_, _>>()?;
        let mut builder = self.inputs.builder().debugger(self.debugger).profiler(self.perf);
        let remote = self.executor.as_deref().map(executor::start).transpose()?.map(Arc::new);
        if let Some(remote) = &remote {
            remote.remote_triple().inspect(|triple| self.inputs.search_for(triple));
            builder = builder.executor(remote.clone());
        }
        #[cfg(feature = "llvm")]
        let builder = self.caching.apply(builder.mode(self.mode))?;
        let place = remote.clone();
        // SAFETY: the handler neither returns nor panics.
        let builder = builder.on_failure(unsafe {
            FailureHandler::new(move |error| give_up(error, place.as_deref()))
        });
        #[cfg(feature = "llvm")]
        let (builder, progress) = crate::progress::Progress::watch(builder);
        // The program's threads and exit handlers may run until the very end.
        let jit = ManuallyDrop::new(builder.build()?);
        crate::advice::consult(&jit);
        // SAFETY: running this program is what the user has asked for.
        let program =
            unsafe { jit.prepare_program(self.inputs.open(matches)?, &self.inputs.entry) };
        #[cfg(feature = "llvm")]
        drop(progress);
        // SAFETY: likewise.
        let returned = program.and_then(|program| unsafe { program.run(arguments) });
        match remote {
            Some(remote) => executor::finish(&remote, returned),
            None => Ok(returned?),
        }
    }
}
