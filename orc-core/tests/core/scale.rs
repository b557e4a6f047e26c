//! Nothing recurses on the user's data.

use crate::fixture::*;
use crate::graph::{Case, FATES, Fate, ORDERS, Order, SHAPES, Shape};

#[test]
fn every_shape_fate_and_order_in_place_and_on_the_pool() {
    for (shape, fate) in SHAPES.into_iter().flat_map(|shape| FATES.map(|fate| (shape, fate))) {
        for (emission, removal) in ORDERS.into_iter().flat_map(|a| ORDERS.map(|b| (a, b))) {
            for on_pool in [false, true] {
                Case { units: 200, shape, fate, emission, removal, on_pool }.run();
            }
        }
    }
}

/// The benchmark runs every other combination at this size.
fn a_hundred_thousand(shape: Shape, emission: Order, removal: Order) {
    let case = Case { units: 100_000, shape, fate: Fate::Ready, emission, removal, on_pool: false };
    case.run();
    Case { fate: Fate::Failed, on_pool: true, ..case }.run();
}

#[test]
fn a_chain() {
    a_hundred_thousand(Shape::Chain, Order::Forward, Order::Backward);
}

#[test]
fn a_cycle() {
    a_hundred_thousand(Shape::Cycle, Order::Scattered, Order::Forward);
}

#[test]
fn a_fan_in() {
    a_hundred_thousand(Shape::FanIn, Order::Backward, Order::Scattered);
}

#[test]
fn a_fan_out() {
    a_hundred_thousand(Shape::FanOut, Order::Forward, Order::Forward);
}

#[test]
fn a_chain_of_aliases_whose_executor_has_shut_down() {
    let (_session, main, tasks) = queued();
    let end = main.hold(&["f0"]);
    for index in 0..20_000 {
        main.alias(Alias::new(format!("f{}", index + 1), format!("f{index}"), STRONG));
    }
    let lookup = main.begin("f20000");
    tasks.try_iter().for_each(Task::run);
    drop(tasks);
    let end = end.recv().unwrap();
    let small = std::thread::Builder::new().stack_size(256 << 10);
    small.spawn(|| end.fail("no")).unwrap().join().unwrap();
    assert!(matches!(ended(lookup), Err(Error::Abandoned { .. })));
}
