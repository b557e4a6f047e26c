//! Very many objects. This is one test, because it measures the whole process.

use std::collections::VecDeque;

use orc_jit::{Jit, Object, Tracker};
use orc_tests::Fixture;

const PATTERN: &str = "f0000000";
const LIVE: usize = 1000;
/// Unoptimised, the linker is too slow for the full count.
const ROUNDS: usize = if cfg!(debug_assertions) { 50_000 } else { 1_000_000 };

/// Resident pages, and mappings.
fn footprint() -> (usize, usize) {
    let read = |path| std::fs::read_to_string(path).unwrap();
    let resident = read("/proc/self/statm").split(' ').nth(1).unwrap().parse().unwrap();
    (resident, read("/proc/self/maps").lines().count())
}

#[test]
fn adding_and_removing_them_leaves_memory_and_mappings_flat() {
    let source = format!(
        "//- tiny.c
        long labs(long); static long counter = 40; static const long table[] = {{2, 3, 5, 7}};
        long {PATTERN}(long x) {{ return labs(counter += x) + table[x & 3]; }}"
    );
    let pattern = Fixture::new(&source).build("$CC -fno-builtin -c tiny.c").read("tiny.o");
    let name_at = pattern.windows(PATTERN.len()).position(|w| w == PATTERN.as_bytes()).unwrap();
    let jit = Jit::new().unwrap();
    let mut live = VecDeque::<Tracker>::new();
    let mut churn = |numbers: std::ops::Range<usize>| {
        for number in numbers {
            let (name, mut bytes) = (format!("f{number:07}"), pattern.clone());
            bytes[name_at..][..name.len()].copy_from_slice(name.as_bytes());
            // SAFETY: the object is harmless, and that is its function's type.
            unsafe {
                live.push_back(jit.add_object(Object::new(format!("{name}.o"), bytes)).unwrap());
                assert_eq!(jit.function::<extern "C" fn(i64) -> i64>(name).unwrap().call(1), 44);
            }
            live.drain(..live.len().saturating_sub(LIVE)).for_each(Tracker::remove);
        }
        footprint()
    };
    let (resident, mappings) = churn(0..10 * LIVE);
    let after = churn(10 * LIVE..ROUNDS);
    // Leaking even the smallest allocation for each object would be more than this.
    assert!(after.0 <= resident + 128, "{resident} resident pages became {}", after.0);
    assert!(after.1 <= mappings, "{mappings} mappings became {}", after.1);
}
