//! A query engine: a precompiled loop, a predicate generated for each query, and a hash specialised
//! to the width of its key. Each result is checked against an interpreter.
//!
//! ```sh
//! cargo run --release --example query_engine --features inkwell
//! ```

mod predicate;
mod query;

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use orc_jit::{IrLibrary, Jit, Module, Purity, Specialized};

use crate::query::Column::{Discount, Price, Quantity};
use crate::query::Expression::{Column, Number, Revenue};
use crate::query::Operator::{And, Less, Or};
use crate::query::{Bucket, Buckets, Query, Row};

const ROWS: u64 = 2_000_000;

type Scan = unsafe extern "C" fn(*const Row, u64, u64, *mut Bucket);

fn main() -> Result<()> {
    let (library, jit) = (IrLibrary::new([precompile()?])?, Jit::new()?);
    let rows: Vec<_> = (0..ROWS).map(Row::numbered).collect();
    for query in queries() {
        let start = Instant::now();
        let expected = query.interpret(&rows);
        let interpreted = start.elapsed();

        let code = compile(&library, &jit, &query)?;
        // SAFETY: this is the type of `scan`.
        let scan = unsafe { code.function::<Scan>("query")? };
        let mut buckets: Buckets = [Bucket::default(); _];
        let start = Instant::now();
        // SAFETY: there are that many rows, and enough buckets. The width has been fixed.
        unsafe { scan.call(rows.as_ptr(), ROWS, 0, buckets.as_mut_ptr()) };
        let compiled = start.elapsed();
        ensure!(buckets == expected, "the compiled query disagrees with the interpreter");

        let again = compile(&library, &jit, &query)?.profile();
        ensure!(again.is_reused, "the same query was compiled twice");
        let (passed, profile) = (buckets.iter().map(|it| it.rows).sum::<i64>(), code.profile());
        println!("{}: {passed} of {ROWS} rows", query.text);
        println!("  interpreted in {interpreted:.2?}, compiled code ran in {compiled:.2?}");
        println!("  specialised in {:.2?}, and again in {:.2?}", profile.total(), again.total());
        println!("  {profile}");
    }
    Ok(())
}

/// A real engine does this when it is built, and embeds the bitcode with `include_bytes!`.
fn precompile() -> Result<Module> {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/query_engine/library.c");
    // Loops are left for the JIT to unroll and vectorise, once it knows their bounds.
    let flags = ["-O1", "-c", "-emit-llvm", "-o", "-"];
    let clang = Command::new("clang-22").args(flags).arg(source).output();
    let clang = clang.context("cannot run clang-22")?;
    ensure!(clang.status.success(), "{}", String::from_utf8_lossy(&clang.stderr));
    Ok(Module::from_bytes("library.c", clang.stdout)?)
}

fn compile(library: &IrLibrary, jit: &Jit, query: &Query) -> Result<Specialized> {
    let mut unit = library.specialize(query.text)?;
    unit.add_module(predicate::build(library, "filter", &query.filter)?)?;
    // However often the filter mentions it, it is computed once.
    unit.register_expression("revenue", Purity::Pure)?;

    unit.clone_function("hash_bytes", "hash_fixed")?;
    unit.fix_argument("hash_fixed", 1, query.key_width)?;

    unit.clone_function("scan", "query")?;
    for (stand_in, replacement) in [("predicate", "filter"), ("hash_key", "hash_fixed")] {
        let count = unit.replace_calls("query", stand_in, replacement)?;
        ensure!(count > 0, "`scan` does not call `{stand_in}`");
    }
    unit.register("query")?;
    // SAFETY: the code has no constructors.
    Ok(unsafe { jit.add_specialization(unit.finalize()?)? })
}

fn queries() -> [Query; 3] {
    [
        Query {
            text: "quantity < 24, by 4 bytes",
            filter: Less.of(Column(Quantity), Number(24)),
            key_width: 4,
        },
        Query {
            text: "500 < price and (discount < 3 or quantity < 5), by 8 bytes",
            filter: And.of(
                Less.of(Number(500), Column(Price)),
                Or.of(Less.of(Column(Discount), Number(3)), Less.of(Column(Quantity), Number(5))),
            ),
            key_width: 8,
        },
        Query {
            text: "100000 < revenue and revenue < 900000, by 16 bytes",
            filter: And.of(Less.of(Number(100_000), Revenue), Less.of(Revenue, Number(900_000))),
            key_width: 16,
        },
    ]
}
