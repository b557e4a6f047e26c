//! What stubs cost to make, to call for the first time and to call again, in blocks of any size.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use orc_core::{Address, Executor, FailureHandler};
use orc_link::InProcess;

const ROUNDS: usize = 101;
const WARM_CALLS: usize = 10_000;

extern "C" fn target() {}

fn nanoseconds<R>(work: impl FnOnce() -> R) -> (R, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64() * 1e9)
}

/// The time to make a block, of a first call, and of a later one.
fn round(executor: &InProcess, count: usize) -> [f64; 3] {
    let first_call = Arc::new(|_| Ok(Address::from_ptr(target as *const ())));
    let (stubs, make) =
        nanoseconds(|| executor.create_stubs(count, first_call, FailureHandler::default()));
    let stubs = stubs.expect("memory for stubs");
    // SAFETY: the stub leads to a function of this type.
    let stub: extern "C" fn() = unsafe { std::mem::transmute(stubs.address(count / 2).get()) };
    let ((), first) = nanoseconds(|| black_box(stub)());
    let ((), warm) = nanoseconds(|| (0..WARM_CALLS).for_each(|_| black_box(stub)()));
    [make, first, warm / WARM_CALLS as f64]
}

fn main() {
    let executor = InProcess::new();
    println!("{:>8} {:>12} {:>12} {:>12}", "stubs", "make, ns", "first call", "later call");
    for count in [1, 1_000, 100_000] {
        let mut rounds: Vec<_> = (0..ROUNDS).map(|_| round(&executor, count)).collect();
        let [make, first, warm] = [0, 1, 2].map(|column| {
            rounds.sort_by(|a, b| a[column].total_cmp(&b[column]));
            rounds[ROUNDS / 2][column]
        });
        println!("{count:>8} {make:>12.0} {first:>12.0} {warm:>12.1}");
    }
}
