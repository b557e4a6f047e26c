//! Each operation of an executor, a layer or a cache's store fails in turn.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use orc_jit::cache::{Cache, Key, MemoryStore, Store};
use orc_jit::orc_core::{Bytes, InPlace};
use orc_jit::orc_layers::{Compiler, LlvmCompiler};
use orc_jit::orc_link::{InProcess, Link, Stage};
use orc_jit::{BoxError, Builder, Error, Level, Mode, Module, Object};

use crate::executor::Fused;
use crate::fuse::{self, CAUSE};
use crate::leaks::Baseline;
use crate::requests::{self, Request};
use crate::resources::Resources;
use crate::trial::{Trial, builder, in_every_mode};

in_every_mode!(executor_fails, layer_fails, layer_panics, cache_fails);

/// How many faults there were, and how many of them failed a request.
#[derive(Debug, Default)]
struct Tally {
    faults: u64,
    errors: u64,
}

impl Tally {
    /// Unless the mode is eager, a function that is called gets a second try, which hides a fault.
    fn check_reported(&self, mode: Mode) -> Result<()> {
        let least = if mode == Mode::Eager { self.faults } else { 1 };
        ensure!(self.errors >= least, "a fault went unreported");
        Ok(())
    }
}

/// Has `attempt` make each request with the fuse at 0, 1, 2 and so on, until that is too long to
/// blow. Doing it all a second time must leave the process as it was.
fn in_turn(attempt: impl Fn(Request, u64) -> Result<bool>) -> Result<Tally> {
    let baseline = Baseline::now()?;
    let sweep = || {
        let mut tally = Tally::default();
        for (name, request) in requests::ALL {
            for count in 0.. {
                let failed =
                    attempt(request, count).with_context(|| format!("{name}, step {count}"))?;
                if !fuse::put_out() {
                    break;
                }
                tally.faults += 1;
                tally.errors += u64::from(failed);
            }
        }
        anyhow::Ok((tally, Resources::at_rest(baseline.resources.threads)?))
    };
    let ((_, before), (tally, after)) = (sweep()?, sweep()?);
    println!("{tally:?}\n{before:?}\n{after:?}");
    ensure!((after.descriptors, after.names) == (before.descriptors, before.names), "a leak");
    ensure!(after.heap <= before.heap + (16 << 10), "memory leaks");
    ensure!(tally.faults >= requests::ALL.len() as u64, "too few faults");
    baseline.check_no_leak(1).map(|()| tally)
}

/// Nothing is compiled behind the test's back, so a step has the same number each time.
fn attempt(builder: Builder, request: Request, count: u64) -> Result<bool> {
    let trial = Trial::new(builder.dispatcher(Arc::new(InPlace)))?;
    fuse::light(count);
    let failed = trial.fails(request, &[CAUSE], || ())?;
    trial.finish().map(|()| failed)
}

fn executor_fails(mode: Mode) -> Result<()> {
    let fused = || builder(mode).executor(Arc::new(Fused(InProcess::new())));
    in_turn(|request, count| attempt(fused(), request, count))?.check_reported(mode)
}

fn layer_fails(mode: Mode) -> Result<()> {
    layers(mode, fuse::step)
}

fn layer_panics(mode: Mode) -> Result<()> {
    layers(mode, || fuse::step().map_err(|_| std::panic::resume_unwind(Box::new(CAUSE))))
}

type Step = fn() -> Result<(), BoxError>;

/// Takes `step` at each place between a module and running code where a user can put one.
fn layers(mode: Mode, step: Step) -> Result<()> {
    struct Stepping(LlvmCompiler, Step);
    impl Compiler for Stepping {
        fn compile(&self, module: Module) -> orc_jit::Result<Object> {
            self.1().map_err(|cause| Error::failed(module.name(), cause))?;
            self.0.compile(module)
        }
    }
    let builder = builder(mode)
        .level_rule(move |_: &mut Module, level: Level| step().map(|()| level))
        .transform(move |_: &mut Module| step())
        .late_transform(move |_: &mut Module| step())
        .compiler(move |target, level| Stepping(LlvmCompiler::new(target.clone(), level), step))
        .object_transform(move |object: Object| step().map(|()| object))
        .hook(Arc::new(move |_: Stage, _: &mut Link| step()));
    in_turn(|request, count| attempt(builder.clone(), request, count))?.check_reported(mode)
}

impl Store for Fused<MemoryStore> {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, BoxError> {
        fuse::step().and_then(|()| self.0.get(key))
    }

    fn put(&self, key: &Key, entry: Bytes) -> Result<(), BoxError> {
        fuse::step().and_then(|()| self.0.put(key, entry))
    }
}

/// A cache is only a help, so its fault fails no request. The cause is in its statistics.
fn cache_fails(mode: Mode) -> Result<()> {
    let tally = in_turn(|request, count| {
        let cache = Cache::new(Fused(MemoryStore::new(1 << 20)));
        let builder = builder(mode).cache(cache.clone()).dispatcher(Arc::new(InPlace));
        fuse::light(count);
        // With the cache cold, and then warm.
        for _ in 0..2 {
            let trial = Trial::new(builder.clone())?;
            trial.ask(request)?;
            trial.finish()?;
        }
        Ok(cache.stats().first_failure.as_deref() == Some(CAUSE))
    })?;
    ensure!(tally.errors == tally.faults, "a fault went unreported");
    Ok(())
}
