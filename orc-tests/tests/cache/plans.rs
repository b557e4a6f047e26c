//! Entries that have a true seal and a plan that makes no sense.

use orc_fuzz::warm_start::{run, seeds};
use orc_jit::Error;

/// With the value 127, a byte is a number past the last global. A zero at the end leaves no objects.
#[test]
fn a_wrong_plan_is_a_miss_or_an_error() {
    let (mut messages, mut successes) = (String::new(), 0);
    // The odd ways go on to read the module.
    for seed in seeds().unwrap().iter().filter(|seed| matches!(seed[0], 1 | 5)) {
        for place in 2..seed.len() {
            let mut changed = seed.clone();
            changed[place] = 127;
            let cut_short = (place < 4).then(|| [&seed[..place], &[0, 0]].concat());
            for input in [changed].into_iter().chain(cut_short) {
                match run(&input) {
                    Ok(()) => successes += 1,
                    Err(error @ Error::Panicked { .. }) => panic!("{error}, with {input:?}"),
                    Err(error) => messages += &error.to_string(),
                }
            }
        }
    }
    assert!(successes > 100 && messages.contains("describes another module"));
}
