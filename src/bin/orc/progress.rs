//! A line on the terminal while a program takes long to compile.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use orc_jit::Builder;
use orc_jit::orc_core::process::{Thread, spawn_deaf};

/// Work that is done sooner shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// Drop it before anything else writes to the terminal: that clears the line and ends its thread.
pub(crate) struct Progress(Option<(Sender<()>, Thread)>);

impl Progress {
    /// Shows what the JIT of `builder` has compiled, if standard error is a terminal.
    pub(crate) fn watch(builder: Builder) -> (Builder, Self) {
        if !std::io::stderr().is_terminal() {
            return (builder, Self(None));
        }
        let (functions, (stop, stopped)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
        let (counter, began) = (Arc::clone(&functions), Instant::now());
        let builder =
            builder.on_compiled(move |it| _ = counter.fetch_add(it.functions.len(), Relaxed));
        let show = move || {
            let goes_on = |wait| stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            if !goes_on(PATIENCE) {
                return;
            }
            let line = ProgressBar::new_spinner();
            while goes_on(TICK) {
                let (done, seconds) = (functions.load(Relaxed), began.elapsed().as_secs());
                line.set_message(format!("compiling: {done} functions done in {seconds} s"));
                line.tick();
            }
            line.finish_and_clear();
        };
        (builder, Self(spawn_deaf("orc-progress", show).ok().map(|thread| (stop, thread))))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            thread.join();
        }
    }
}
