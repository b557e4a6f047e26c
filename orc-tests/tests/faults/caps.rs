//! Caps on address space and on descriptors, from none to spare up to enough.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use orc_jit::Mode;
use orc_jit::cache::DirectoryStore;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::leaks::Baseline;
use crate::process::forked;
use crate::requests;
use crate::resources::Resources;
use crate::trial::{Trial, builder, in_every_mode};

in_every_mode!(address_space_runs_out, descriptors_run_out);

/// The bytes of address space that a process has.
pub(crate) fn mapped(process: u32) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/statm"))?;
    let pages: u64 = status.split(' ').next().context("statm has a field")?.parse()?;
    Ok(pages * rustix::param::page_size() as u64)
}

fn address_space_runs_out(mode: Mode) -> Result<()> {
    let mapped = mapped(std::process::id())?;
    let fails = |spare: u64| {
        fails_under(mode, Resource::As, mapped + (spare << 20), &["memory"])
            .with_context(|| format!("{spare} MiB to spare"))
    };
    ensure!(fails(0)?, "the cap had no effect");
    // The steps are smaller than a stack.
    for spare in (6..600).step_by(6) {
        if !fails(spare)? {
            println!("{spare} MiB are enough");
            return Ok(());
        }
    }
    bail!("no cap is high enough")
}

/// Descriptors only make things quicker, so no request fails for want of one.
fn descriptors_run_out(mode: Mode) -> Result<()> {
    let open = Resources::now()?.descriptors as u64;
    (0..=open + 4).try_for_each(|cap| {
        let failed = fails_under(mode, Resource::Nofile, cap, &["too many open files"]);
        ensure!(!failed.with_context(|| format!("{cap} descriptors"))?, "{cap} are too few");
        Ok(())
    })
}

/// Says whether any request fails in a new process under `cap`. Each that does must succeed as soon
/// as the cap is lifted.
fn fails_under(mode: Mode, resource: Resource, cap: u64, causes: &[&str]) -> Result<bool> {
    let directory = tempfile::tempdir()?;
    let store = DirectoryStore::open(directory.path().join("cache"))?;
    let builder = builder(mode).jobs(NonZeroUsize::new(2).unwrap()).cache(store);
    let usual = getrlimit(resource);
    let lower = || setrlimit(resource, Rlimit { current: Some(cap), ..usual }).unwrap();
    let lift = || setrlimit(resource, usual).unwrap();
    forked(|| {
        let before = Baseline::now()?;
        lower();
        let (trial, mut has_failed) = Trial::despite(&builder, causes, lift)?;
        for (name, request) in requests::ALL {
            lower();
            has_failed |= trial.fails(request, causes, lift).context(name)?;
        }
        lift();
        trial.finish()?;
        // An arena that is made under a cap on address space may be too small for what comes next.
        before
            .check_no_leak(if resource == Resource::As { usize::MAX } else { 1 })
            .map(|()| has_failed)
    })
}
