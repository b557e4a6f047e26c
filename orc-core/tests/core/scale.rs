//! Nothing recurses on the user's data.

use crate::fixture::*;
use crate::graph::{Case, FATES, Fate, ORDERS, Order, SHAPES, Shape};

#[test]
fn every_shape_fate_and_order_in_place_and_on_the_pool() {
    for (shape, fate) in SHAPES.into_iter().flat_map(|shape| FATES.map(|fate| (shape, fate))) {
        for (emission, removal) in ORDERS.into_iter().flat_map(|a| ORDERS.map(|b| (a, b))) {
            for on_pool in [false, true] {
                Case { units: 50, shape, fate, emission, removal, on_pool }.run();
            }
        }
    }
}

/// The benchmark runs more combinations at this size. Unoptimized, each takes seconds, so there
/// only the first has all its units; a tenth is still far more than the stack could hold.
#[test]
fn a_hundred_thousand_units_become_ready_or_fail_and_are_removed_on_a_small_stack() {
    let mut units = fewer_if_emulated(100_000);
    for (shape, emission, removal) in [
        (Shape::Cycle, Order::Scattered, Order::Forward),
        (Shape::Chain, Order::Forward, Order::Backward),
        (Shape::FanIn, Order::Backward, Order::Scattered),
        (Shape::FanOut, Order::Forward, Order::Forward),
        (Shape::Aliases, Order::Forward, Order::Scattered),
    ] {
        for (fate, on_pool) in [(Fate::Ready, false), (Fate::Failed, false), (Fate::Failed, true)] {
            Case { units, shape, fate, emission, removal, on_pool }.run();
            units = if cfg!(debug_assertions) { fewer_if_emulated(10_000) } else { units };
        }
    }
}

#[test]
fn a_chain_of_aliases_whose_executor_has_shut_down() {
    let (_session, main, tasks) = queued();
    let end = main.hold(&["f0"]);
    let length = fewer_if_emulated(20_000);
    for index in 0..length {
        main.alias(Alias::new(format!("f{}", index + 1), format!("f{index}"), STRONG));
    }
    let lookup = main.begin(&format!("f{length}"));
    tasks.try_iter().for_each(Task::run);
    drop(tasks);
    let end = end.recv().unwrap();
    let small = std::thread::Builder::new().stack_size(256 << 10);
    small.spawn(|| end.fail("no")).unwrap().join().unwrap();
    assert!(matches!(ended(lookup), Err(Error::Abandoned { .. })));
}

/// `count`, or a twentieth of it where `cargo xtask cross` runs the tests in an emulator.
fn fewer_if_emulated(count: usize) -> usize {
    if std::env::var_os("ORC_TEST_EMULATOR").is_some() { count / 20 } else { count }
}
