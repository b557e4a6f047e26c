//! The targets, and what meets them.

use anyhow::{Context, Result};

use crate::measure::{Bench, Measurement};
use crate::programs::Subject::{self, Lua, LuaLong, Sqlite, Zstd};
use crate::workload::{LIVE_OBJECTS, Workload};

/// One line of the table.
pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) workload: Workload,
    /// The name under which runs report the figure.
    figure: &'static str,
    unit: Unit,
    target: Target,
}

#[derive(Clone, Copy)]
enum Unit {
    Seconds,
    Bytes,
    PerSecond,
    Count,
}

#[derive(Clone, Copy)]
enum Target {
    /// At least this many times better than the peer's best configuration.
    Beats(f64),
    /// All of [`LIVE_OBJECTS`], in fewer new mappings than this.
    FitsIn(f64),
    /// At most [`FLAT`] times our own figure for a far smaller workload, of the size given.
    FlatFrom(&'static str, Workload),
    /// At most [`NEAR`] times as long as the native build takes.
    NearNative,
}

/// Leaves room for a working set that outgrows the caches. Quadratic work would give 10.
const FLAT: f64 = 2.0;

const NEAR: f64 = 1.1;

pub(crate) const ROWS: &[Row] = &[
    Row {
        name: "session",
        title: "Create and drop a JIT",
        workload: Workload::Session,
        figure: "session",
        unit: Unit::Seconds,
        target: Target::Beats(10.0),
    },
    Row {
        name: "define",
        title: "Define a symbol and look it up once",
        workload: Workload::Lookup { threads: 1 },
        figure: "define",
        unit: Unit::Seconds,
        target: Target::Beats(5.0),
    },
    lookups("lookup-1", "Look up ready symbols, one thread", 1, 20.0),
    lookups("lookup-2", "Look up ready symbols, two threads", 2, 30.0),
    tiny_objects("add", "Add, link and call a tiny object", Unit::Seconds, 8.0),
    tiny_objects("remove", "Remove a tiny object, oldest first", Unit::Seconds, 10.0),
    tiny_objects("resident", "Resident memory per tiny object", Unit::Bytes, 10.0),
    Row {
        name: "live",
        title: "Live tiny objects",
        workload: Workload::LiveObjects,
        figure: "live",
        unit: Unit::Count,
        target: Target::FitsIn(500.0),
    },
    Row {
        name: "throw",
        title: "Throw through one of 100,000 objects",
        workload: Workload::Throws { objects: 100_000 },
        figure: "throw",
        unit: Unit::Seconds,
        target: Target::FlatFrom("10,000", Workload::Throws { objects: 10_000 }),
    },
    link("link-sqlite", "Link SQLite", Workload::LinkSqlite, 4.0),
    link("link-lua", "Link Lua", Workload::LinkLua, 6.0),
    tiny_modules("module-O0", "Build, compile and call a module, level 0", 0, 3.0),
    tiny_modules("module-O2", "Build, compile and call a module, level 2", 2, 2.0),
    inkwell("inkwell-O0", "Beside inkwell: a tiny module, level 0", "ours", 0),
    inkwell("inkwell-O2", "Beside inkwell: a tiny module, level 2", "ours", 2),
    inkwell("inkwell-copy", "Beside inkwell: a copied module, level 0", "ours-copying", 0),
    cranelift("cranelift-link", "Beside cranelift-jit: link and call", "link", Unit::Seconds),
    cranelift(
        "cranelift-resident",
        "Beside cranelift-jit: memory for each",
        "resident",
        Unit::Bytes,
    ),
    first_result(
        "sqlite-eager",
        "SQLite to first result, eager, level 2",
        (Sqlite, "eager", 2),
        1.7,
    ),
    first_result(
        "sqlite-lazy-O0",
        "SQLite to first result, lazy, level 0",
        (Sqlite, "lazy", 0),
        2.0,
    ),
    first_result(
        "sqlite-lazy-O2",
        "SQLite to first result, lazy, level 2",
        (Sqlite, "lazy", 2),
        2.5,
    ),
    first_result("sqlite-tiered", "SQLite to first result, tiered", (Sqlite, "tiered", 2), 10.0),
    first_result("zstd-eager", "zstd to first result, eager, level 2", (Zstd, "eager", 2), 1.7),
    first_result("zstd-lazy-O0", "zstd to first result, lazy, level 0", (Zstd, "lazy", 0), 2.0),
    first_result("zstd-lazy-O2", "zstd to first result, lazy, level 2", (Zstd, "lazy", 2), 2.5),
    first_result("zstd-tiered", "zstd to first result, tiered", (Zstd, "tiered", 2), 10.0),
    from_cache("cache-sqlite-eager", "SQLite to first result, warm cache, eager", Sqlite, "eager"),
    from_cache("cache-sqlite-lazy", "SQLite to first result, warm cache, lazy", Sqlite, "lazy"),
    from_cache(
        "cache-sqlite-tiered",
        "SQLite to first result, warm cache, tiered",
        Sqlite,
        "tiered",
    ),
    from_cache("cache-zstd-eager", "zstd to first result, warm cache, eager", Zstd, "eager"),
    from_cache("cache-zstd-lazy", "zstd to first result, warm cache, lazy", Zstd, "lazy"),
    from_cache("cache-zstd-tiered", "zstd to first result, warm cache, tiered", Zstd, "tiered"),
    warm("warm-sqlite-eager", "SQLite, warm, eager", Sqlite, "eager"),
    warm("warm-sqlite-lazy", "SQLite, warm, lazy", Sqlite, "lazy"),
    warm("warm-sqlite-tiered", "SQLite, warm, tiered", Sqlite, "tiered"),
    warm("warm-zstd-eager", "zstd, warm, eager", Zstd, "eager"),
    warm("warm-zstd-lazy", "zstd, warm, lazy", Zstd, "lazy"),
    warm("warm-zstd-tiered", "zstd, warm, tiered", Zstd, "tiered"),
    warm("warm-lua-eager", "Lua, script by script, warm, eager", Lua, "eager"),
    warm("warm-lua-lazy", "Lua, script by script, warm, lazy", Lua, "lazy"),
    warm("warm-lua-tiered", "Lua, script by script, warm, tiered", Lua, "tiered"),
    warm("warm-lua-long", "Lua, one long script, warm, tiered", LuaLong, "tiered"),
    Row {
        name: "first-call",
        title: "First call among 100,000 functions",
        workload: Workload::FirstCall { functions: 100_000 },
        figure: "call",
        unit: Unit::Seconds,
        target: Target::FlatFrom("1,000", Workload::FirstCall { functions: 1000 }),
    },
    Row {
        name: "closure-sqlite",
        title: "A small closure out of SQLite",
        workload: Workload::SqliteClosure,
        figure: "closure",
        unit: Unit::Seconds,
        target: Target::Beats(20.0),
    },
    Row {
        name: "closure-flat",
        title: "A small closure among 100,000 functions",
        workload: Workload::ClosureAmong { functions: 100_000 },
        figure: "closure",
        unit: Unit::Seconds,
        target: Target::FlatFrom("1,000", Workload::ClosureAmong { functions: 1000 }),
    },
    units("chain", "One unit in a chain of 100,000"),
    units("cycle", "One unit in a cycle of 100,000"),
    units("fan", "One unit in a fan of 100,000"),
];

const fn lookups(name: &'static str, title: &'static str, threads: u32, times: f64) -> Row {
    let (workload, target) = (Workload::Lookup { threads }, Target::Beats(times));
    Row { name, title, workload, figure: "lookups", unit: Unit::PerSecond, target }
}

const fn tiny_objects(name: &'static str, title: &'static str, unit: Unit, times: f64) -> Row {
    let target = Target::Beats(times);
    Row { name, title, workload: Workload::TinyObjects, figure: name, unit, target }
}

const fn link(name: &'static str, title: &'static str, workload: Workload, times: f64) -> Row {
    Row { name, title, workload, figure: "link", unit: Unit::Seconds, target: Target::Beats(times) }
}

const fn tiny_modules(name: &'static str, title: &'static str, level: u32, times: f64) -> Row {
    let (workload, target) = (Workload::TinyModules { level }, Target::Beats(times));
    Row { name, title, workload, figure: "module", unit: Unit::Seconds, target }
}

const fn inkwell(name: &'static str, title: &'static str, ours: &'static str, level: u32) -> Row {
    let (workload, target) = (Workload::Inkwell { ours, level }, Target::Beats(1.0));
    Row { name, title, workload, figure: "module", unit: Unit::Seconds, target }
}

const fn cranelift(
    name: &'static str,
    title: &'static str,
    figure: &'static str,
    unit: Unit,
) -> Row {
    Row { name, title, workload: Workload::Cranelift, figure, unit, target: Target::Beats(1.0) }
}

const fn first_result(
    name: &'static str,
    title: &'static str,
    (subject, mode, level): (Subject, &'static str, u32),
    times: f64,
) -> Row {
    let (workload, target) = (Workload::FirstResult { subject, level }, Target::Beats(times));
    Row { name, title, workload, figure: mode, unit: Unit::Seconds, target }
}

const fn from_cache(
    name: &'static str,
    title: &'static str,
    subject: Subject,
    mode: &'static str,
) -> Row {
    let (workload, target) = (Workload::FromCache { subject }, Target::Beats(25.0));
    Row { name, title, workload, figure: mode, unit: Unit::Seconds, target }
}

const fn warm(
    name: &'static str,
    title: &'static str,
    subject: Subject,
    mode: &'static str,
) -> Row {
    let (workload, target) = (Workload::WarmSpeed { subject, mode }, Target::NearNative);
    Row { name, title, workload, figure: "warm", unit: Unit::Seconds, target }
}

const fn units(shape: &'static str, title: &'static str) -> Row {
    let workload = Workload::Units { shape, count: 100_000 };
    let target = Target::FlatFrom("10,000", Workload::Units { shape, count: 10_000 });
    Row { name: shape, title, workload, figure: "unit", unit: Unit::Seconds, target }
}

/// A measured row, as the table shows it.
pub(crate) struct Verdict {
    pub(crate) against: String,
    pub(crate) ours: String,
    pub(crate) ratio: String,
    pub(crate) target: String,
    pub(crate) is_met: bool,
}

impl Row {
    pub(crate) fn judge(&self, bench: &mut Bench) -> Result<Verdict> {
        let measurement = bench.measure(self.workload)?;
        let ours = measurement.ours.median(self.figure)?;
        let ((source, other), ratio, target, is_met) = match self.target {
            Target::Beats(times) => {
                let peer = self.best_peer(measurement)?;
                let ratio = self.unit.advantage(ours, peer.1);
                (peer, format!("{ratio:.2}×"), format!("≥ {times}×"), ratio >= times)
            }
            Target::FitsIn(limit) => {
                let mappings = measurement.ours.median("mappings")?;
                let is_met = ours >= LIVE_OBJECTS.into() && mappings < limit;
                let peer = self.best_peer(measurement)?;
                (peer, format!("{mappings} mappings"), format!("all, in < {limit}"), is_met)
            }
            Target::NearNative => {
                let native = self.best_peer(measurement)?;
                let ratio = ours / native.1;
                (native, format!("{ratio:.2}×"), format!("≤ {NEAR}×"), ratio <= NEAR)
            }
            Target::FlatFrom(size, smaller) => {
                let base = bench.measure(smaller)?.ours.median(self.figure)?;
                let growth = ours / base;
                ((size, base), format!("{growth:.2}×"), format!("≤ {FLAT}×"), growth <= FLAT)
            }
        };
        let against = format!("{} ({source})", self.unit.show(other));
        Ok(Verdict { against, ours: self.unit.show(ours), ratio, target, is_met })
    }

    /// The peer's best configuration for this row, and its figure.
    fn best_peer(&self, measurement: &Measurement) -> Result<(&'static str, f64)> {
        let mut medians = Vec::new();
        for (mode, samples) in &measurement.peers {
            medians.push((*mode, samples.median(self.figure)?));
        }
        let best = medians.into_iter().max_by(|a, b| self.unit.advantage(a.1, b.1).total_cmp(&1.0));
        best.context("the peer does not run this workload")
    }
}

impl Unit {
    /// How many times better `figure` is than `other`.
    fn advantage(self, figure: f64, other: f64) -> f64 {
        match self {
            Self::Seconds | Self::Bytes => other / figure,
            Self::PerSecond | Self::Count => figure / other,
        }
    }

    fn show(self, figure: f64) -> String {
        match self {
            Self::Seconds => format!("{:.2?}", std::time::Duration::from_secs_f64(figure)),
            Self::Bytes => format!("{figure:.0} B"),
            Self::PerSecond => format!("{:.1} M/s", figure / 1e6),
            Self::Count => format!("{figure:.0}"),
        }
    }
}
