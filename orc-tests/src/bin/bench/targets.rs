//! The rows and their targets, in the sections of the published page.

use crate::measure::TIME;
use crate::programs::MODES;
use crate::programs::Real::{self, Lua, LuaLong, Sqlite, Zstd};
use crate::row::Target::{Beats, FitsIn, FlatFrom, InStepWith, NearNative};
use crate::row::Unit::{Bytes, Count, Kibibytes, PerSecond, Seconds};
use crate::row::{Figure, Row, Target};
use crate::untuned::{INTERFACES, Input};
use crate::workload::{ONLY, Workload};

const WHOLE_PROCESS: Figure = (TIME, Seconds);
const PEAK: Figure = ("peak", Kibibytes);

const UNTUNED: [(&str, &str, Input); 8] = [
    ("quickjs", "QuickJS", Input::QuickJs),
    ("templates", "C++ templates", Input::Templates),
    ("rust", "Rust with `std`", Input::Rust),
    ("unoptimised", "Unoptimised Lua", Input::Unoptimised),
    ("debug", "Lua with debug information", Input::DebugInfo),
    ("huge", "One function of 50,000 instructions", Input::HugeFunction { instructions: 50_000 }),
    ("tiny", "100,000 tiny functions", Input::TinyFunctions { count: 100_000 }),
    ("data", "50 MB of data", Input::LargeData { megabytes: 50 }),
];

/// Rows that are published as one table.
pub(crate) struct Section {
    pub(crate) name: &'static str,
    pub(crate) rows: Vec<Row>,
}

pub(crate) fn sections() -> Vec<Section> {
    let sections = [
        ("small", small()),
        ("programs", programs()),
        ("running", running()),
        ("untuned", untuned("", WHOLE_PROCESS)),
        ("memory", untuned("memory-", PEAK)),
        ("growth", growth()),
        ("others", others()),
    ];
    sections.map(|(name, rows)| Section { name, rows }).into()
}

/// A row of a workload in which we have one side.
fn row(name: &str, title: &str, workload: Workload, figure: Figure, target: Target) -> Row {
    Row { name: name.into(), title: title.into(), subject: (workload, ONLY), figure, target }
}

#[rustfmt::skip]
fn small() -> Vec<Row> {
    use Workload::{LinkLua, LinkSqlite, LiveObjects, Lookup, Session, TinyModules, TinyObjects};
    vec![
        row("session", "Create and drop a JIT", Session, ("session", Seconds), Beats(10.0)),
        row("define", "Define a symbol and look it up once", Lookup { threads: 1 }, ("define", Seconds), Beats(5.0)),
        row("lookup-1", "Look up ready symbols, one thread", Lookup { threads: 1 }, ("lookups", PerSecond), Beats(20.0)),
        row("lookup-2", "Look up ready symbols, two threads", Lookup { threads: 2 }, ("lookups", PerSecond), Beats(30.0)),
        row("add", "Add, link and call a tiny object", TinyObjects, ("add", Seconds), Beats(8.0)),
        row("remove", "Remove a tiny object, oldest first", TinyObjects, ("remove", Seconds), Beats(10.0)),
        row("resident", "Resident memory per tiny object", TinyObjects, ("resident", Bytes), Beats(10.0)),
        row("live", "Live tiny objects", LiveObjects, ("live", Count), FitsIn(500.0)),
        row("link-sqlite", "Link SQLite", LinkSqlite, ("link", Seconds), Beats(4.0)),
        row("link-lua", "Link Lua", LinkLua, ("link", Seconds), Beats(6.0)),
        row("module-O0", "Build, compile and call a module, level 0", TinyModules { level: 0 }, ("module", Seconds), Beats(3.0)),
        row("module-O2", "Build, compile and call a module, level 2", TinyModules { level: 2 }, ("module", Seconds), Beats(2.0)),
    ]
}

fn programs() -> Vec<Row> {
    let mut rows = Vec::new();
    for (prefix, title, program) in [("sqlite", "SQLite", Sqlite), ("zstd", "zstd", Zstd)] {
        let at = |level| Workload::FirstResult { program, level };
        let cold = [
            ("eager", "eager, level 2", (at(2), "eager"), 1.7),
            ("lazy-O0", "lazy, level 0", (at(0), "lazy"), 2.0),
            ("lazy-O2", "lazy, level 2", (at(2), "lazy"), 2.5),
            ("tiered", "tiered", (at(2), "tiered"), 10.0),
        ];
        let first_result = |name, how: &str, subject, times| {
            let title = format!("{title} to first result, {how}");
            Row { name, title, subject, figure: WHOLE_PROCESS, target: Beats(times) }
        };
        rows.extend(cold.map(|(name, how, subject, times)| {
            first_result(format!("{prefix}-{name}"), how, subject, times)
        }));
        rows.extend(MODES.map(|mode| {
            let (name, how) = (format!("cache-{prefix}-{mode}"), format!("warm cache, {mode}"));
            first_result(name, &how, (Workload::FromCache(program), mode), 25.0)
        }));
    }
    rows
}

fn running() -> Vec<Row> {
    let warm = |name, title: &str, program: Real, mode| {
        let (title, subject) = (format!("{title}, {mode}"), (Workload::WarmSpeed(program), mode));
        Row { name, title, subject, figure: ("warm", Seconds), target: NearNative }
    };
    let programs = [
        ("sqlite", "SQLite", Sqlite),
        ("zstd", "zstd", Zstd),
        ("lua", "Lua, script by script", Lua),
    ];
    let rows = programs.into_iter().flat_map(|(name, title, program)| {
        MODES.map(|mode| warm(format!("warm-{name}-{mode}"), title, program, mode))
    });
    rows.chain([warm("warm-lua-long".into(), "Lua, one long script", LuaLong, "tiered")]).collect()
}

fn untuned(prefix: &str, figure: Figure) -> Vec<Row> {
    let rows = UNTUNED.map(|(name, title, input)| {
        INTERFACES.map(|side| {
            let (name, subject) =
                (format!("{prefix}{name}-{side}"), (Workload::Untuned(input), side));
            Row { name, title: title.into(), subject, figure, target: Beats(1.0) }
        })
    });
    rows.into_iter().flatten().collect()
}

#[rustfmt::skip]
fn growth() -> Vec<Row> {
    use Workload::{ClosureAmong, FirstCall, Tenth, Throws, Units, Untuned};
    let mut rows = vec![
        row("throw", "Throw through one of 100,000 objects", Throws { objects: 100_000 }, ("throw", Seconds), FlatFrom("10,000", Throws { objects: 10_000 })),
        row("first-call", "First call among 100,000 functions", FirstCall { functions: 100_000 }, ("call", Seconds), FlatFrom("1,000", FirstCall { functions: 1000 })),
        row("closure-flat", "A small closure among 100,000 functions", ClosureAmong { functions: 100_000 }, ("closure", Seconds), FlatFrom("1,000", ClosureAmong { functions: 1000 })),
    ];
    rows.extend(["chain", "cycle", "fan"].map(|shape| {
        let [large, small] = [100_000, 10_000].map(|count| Units { shape, count });
        row(shape, &format!("One unit in a {shape} of 100,000"), large, ("unit", Seconds), FlatFrom("10,000", small))
    }));
    for (name, title, input) in UNTUNED {
        let Some(tenth) = input.tenth() else { continue };
        for mode in MODES {
            rows.extend([("time", WHOLE_PROCESS), ("memory", PEAK)].map(|(what, figure)| {
                let (name, title) = (format!("growth-{name}-{mode}-{what}"), format!("{title}, {mode}"));
                Row { name, title, subject: (Untuned(input), mode), figure, target: InStepWith(Tenth(tenth)) }
            }));
        }
    }
    rows
}

#[rustfmt::skip]
fn others() -> Vec<Row> {
    use Workload::{Cranelift, Inkwell, SqliteClosure};
    vec![
        row("closure-sqlite", "A small closure out of SQLite", SqliteClosure, ("closure", Seconds), Beats(20.0)),
        row("inkwell-O0", "Beside inkwell: a tiny module, level 0", Inkwell { ours: "ours", level: 0 }, ("module", Seconds), Beats(1.0)),
        row("inkwell-O2", "Beside inkwell: a tiny module, level 2", Inkwell { ours: "ours", level: 2 }, ("module", Seconds), Beats(1.0)),
        row("inkwell-copy", "Beside inkwell: a copied module, level 0", Inkwell { ours: "ours-copying", level: 0 }, ("module", Seconds), Beats(1.0)),
        row("cranelift-link", "Beside cranelift-jit: link and call", Cranelift, ("link", Seconds), Beats(1.0)),
        row("cranelift-resident", "Beside cranelift-jit: memory for each", Cranelift, ("resident", Bytes), Beats(1.0)),
    ]
}
