//! Making requests of a JIT that may fail them.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use orc_jit::{Address, Builder, FailureHandler, Jit, Level, Mode};

use crate::requests::{Host, Request};
use crate::resources;

/// Makes a test of `$test(mode)` for each mode.
macro_rules! in_every_mode {
    ($($test:ident),*) => {$(
        mod $test {
            use orc_jit::Mode;

            #[test]
            fn eager() {
                crate::process::alone(|| super::$test(Mode::Eager));
            }

            #[test]
            fn lazy() {
                crate::process::alone(|| super::$test(Mode::Lazy));
            }

            #[test]
            fn tiered() {
                crate::process::alone(|| super::$test(Mode::Tiered));
            }
        }
    )*};
}
pub(crate) use in_every_mode;

/// A builder at the lowest level at which `mode` differs from the others.
pub(crate) fn builder(mode: Mode) -> Builder {
    Jit::builder().mode(mode).level(if mode == Mode::Tiered { Level::O1 } else { Level::O0 })
}

/// A JIT whose failed first calls become errors of the request that made them.
pub(crate) struct Trial {
    host: Host,
    failed_call: Arc<Mutex<Option<orc_jit::Error>>>,
}

impl Trial {
    pub(crate) fn new(builder: Builder) -> Result<Self> {
        extern "C" fn substitute() -> i64 {
            i64::MIN / 8
        }
        let failed_call = Arc::new(Mutex::new(None));
        let first = Arc::clone(&failed_call);
        // SAFETY: the programs' functions return a number or nothing, and any number will do.
        let handler = unsafe {
            FailureHandler::new(move |error| {
                first.lock().unwrap().get_or_insert_with(|| error.clone());
                Some(Address::from_ptr(substitute as *const ()))
            })
        };
        Ok(Self { host: Host::new(builder.on_failure(handler))?, failed_call })
    }

    /// The same where making a JIT may [fail](Self::fails), and whether it did.
    pub(crate) fn despite(
        builder: &Builder,
        causes: &[&str],
        mend: impl FnOnce(),
    ) -> Result<(Self, bool)> {
        Self::new(builder.clone()).map(|trial| (trial, false)).or_else(|error| {
            mend();
            check_cause(&error, causes)?;
            Ok((Self::new(builder.clone())?, true))
        })
    }

    pub(crate) fn ask(&self, request: Request) -> Result<()> {
        let result = request(&self.host, 2);
        self.failed_call.lock().unwrap().take().map_or(result, |error| Err(error.into()))
    }

    /// Says whether `request` fails. If so, the error must name one of `causes`, and once the fault
    /// is `mended` the very same request must succeed.
    pub(crate) fn fails(
        &self,
        request: Request,
        causes: &[&str],
        mend: impl FnOnce(),
    ) -> Result<bool> {
        let Err(error) = self.ask(request) else { return Ok(false) };
        mend();
        check_cause(&error, causes)?;
        self.ask(request).with_context(|| format!("the request after `{error}`"))?;
        Ok(true)
    }

    /// Checks that no code stays.
    pub(crate) fn finish(self) -> Result<()> {
        resources::check_empty(&self.host.jit)
    }
}

fn check_cause(error: &anyhow::Error, causes: &[&str]) -> Result<()> {
    ensure!(error.is::<orc_jit::Error>(), "`{error}` is not the JIT's");
    names_cause(error, causes)
}

pub(crate) fn names_cause(error: &anyhow::Error, causes: &[&str]) -> Result<()> {
    let message = error.to_string().to_lowercase();
    ensure!(causes.iter().any(|it| message.contains(it)), "`{error}` names none of {causes:?}");
    Ok(())
}
