//! Large graphs of units that depend on each other, in `orc-core` alone.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use orc_jit::orc_core::{Address, Flags, Interface, Name, Responsibility, Session};

use crate::{function_name, time_each};

/// Who depends on whom. Every unit can be reached from the first.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Shape {
    /// Each unit needs the next.
    Chain,
    /// The same, and the last needs the first.
    Cycle,
    /// The first needs all the others, and they all need the last.
    Fan,
}

impl Shape {
    fn dependencies(self, unit: usize, count: usize) -> Range<usize> {
        let last = count - 1;
        match self {
            Self::Cycle if unit == last => 0..1,
            _ if unit == last => 0..0,
            Self::Chain | Self::Cycle => unit + 1..unit + 2,
            Self::Fan if unit == 0 => 1..count,
            Self::Fan => last..count,
        }
    }
}

struct Graph {
    shape: Shape,
    names: Vec<Name>,
    materialized: AtomicUsize,
}

impl Graph {
    fn materialize(&self, unit: usize, responsibility: Responsibility) {
        self.materialized.fetch_add(1, Ordering::Relaxed);
        let dependencies = &self.names[self.shape.dependencies(unit, self.names.len())];
        // A failure here fails the first unit's lookup, which reports it.
        if let Ok(resolved) = responsibility.resolve(|_| Some(address(unit).into())) {
            resolved.emit_with(dependencies.iter().collect());
        }
    }
}

fn address(unit: usize) -> Address {
    Address::new(unit as u64 + 1)
}

/// Defines the graph, makes it ready by one lookup, and removes it.
pub(crate) fn resolve_and_remove(count: u32, shape: Shape) -> Result<()> {
    let names = (0..count).map(|number| function_name(number).into()).collect();
    let graph = Arc::new(Graph { shape, names, materialized: AtomicUsize::new(0) });
    let session = Session::new();
    let dylib = session.create_dylib("main");
    time_each("unit", count, || {
        let tracker = dylib.tracker();
        for (unit, name) in graph.names.iter().enumerate() {
            let interface = Interface::new(name).with(name, Flags::EXPORTED);
            let graph = graph.clone();
            // SAFETY: the units have no code, and nothing reads through their addresses.
            unsafe { tracker.define(interface, move |duty| graph.materialize(unit, duty)) }?;
        }
        ensure!(dylib.address(&graph.names[0])? == address(0), "wrong address");
        tracker.remove();
        Ok(())
    })?;
    ensure!(graph.materialized.load(Ordering::Relaxed) == graph.names.len(), "units were skipped");
    ensure!(graph.names.iter().all(|name| dylib.address(name).is_err()), "a unit survived");
    Ok(())
}
