//! The cost per unit of a graph's whole life, at 10,000 and at 100,000 units.
//!
//! `cargo bench -p orc-core --bench scale -- [FILTER]` runs the rows that contain `FILTER`.

#[path = "../tests/core/graph.rs"]
mod graph;

use std::time::Instant;

use graph::{Case, FATES, ORDERS, SHAPES};

fn microseconds_per_unit(case: Case) -> f64 {
    let start = Instant::now();
    case.run();
    start.elapsed().as_secs_f64() * 1e6 / case.units as f64
}

fn main() {
    // `cargo test --all-targets` runs this too, unoptimized and without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    println!("{:<52} {:>8} {:>8}  ratio", "µs per unit", "10,000", "100,000");
    for (shape, fate) in SHAPES.into_iter().flat_map(|shape| FATES.map(|fate| (shape, fate))) {
        for (emission, removal) in ORDERS.into_iter().zip(ORDERS.into_iter().cycle().skip(1)) {
            for (on_pool, place) in [(false, "in place"), (true, "pool")] {
                let row = format!("{shape:?} {fate:?} {emission:?}/{removal:?} {place}");
                if filter.as_ref().is_none_or(|filter| row.contains(filter)) {
                    let case = |units| Case { units, shape, fate, emission, removal, on_pool };
                    let [small, large] = [10_000, 100_000].map(case).map(microseconds_per_unit);
                    println!("{row:<52} {small:>8.2} {large:>8.2}  {:.2}", large / small);
                }
            }
        }
    }
}
