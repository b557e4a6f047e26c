//! C programs from Csmith, which must print in each mode and at each level what GCC's build prints.
//!
//! A test is called after its seed. `ORC_TEST_PROGRAMS` says how many there are.

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use orc_tests::Fixture;

const USUAL_COUNT: u32 = 6;
const INCLUDE: &str = "-w -I/usr/include/csmith";
/// The status with which `timeout` reports a program that did not end.
const ENDLESS: i32 = 124;

/// Unoptimised IR goes through our pipelines, and optimised IR straight to the code generator.
const RUNS: [&str; 13] = [
    "plain.bc --mode eager -O0",
    "plain.bc --mode eager -O1",
    "plain.bc --mode eager -O2",
    "plain.bc --mode eager -O3",
    "plain.bc --mode lazy -O0",
    "plain.bc --mode lazy -O1",
    "plain.bc --mode lazy -O2",
    "plain.bc --mode lazy -O3",
    "plain.bc --mode tiered -O1",
    "plain.bc --mode tiered -O2",
    "plain.bc --mode tiered -O3",
    "optimised.bc --mode eager -O0 --passes none",
    "native.o",
];

fn main() -> ExitCode {
    let count =
        std::env::var("ORC_TEST_PROGRAMS").map_or(USUAL_COUNT, |it| it.parse().expect("a count"));
    let trial = |seed: u32| {
        Trial::test(format!("seed-{seed}"), move || {
            check(seed);
            Ok(())
        })
    };
    libtest_mimic::run(&Arguments::from_args(), (1..=count).map(trial).collect()).exit_code()
}

fn check(seed: u32) {
    // Csmith does not promise that a program ends. One that does not gives way to another.
    let attempts = (0..10).map(|attempt| {
        let seed = seed + attempt * 1_000_000;
        let fixture = Fixture::new("").build(&format!(
            "csmith --seed {seed} -o main.c; $GCC {INCLUDE} -fPIC -c main.c -o native.o; $GCC native.o -o native"
        ));
        let native = fixture.sh("timeout 0.5 ./native");
        (native.status.code() != Some(ENDLESS)).then_some((fixture, native))
    });
    let (fixture, native) = attempts.flatten().next().expect("one program in ten should end");
    let fixture = fixture.build(&format!(
        "$CC {INCLUDE} -O2 -Xclang -disable-llvm-passes -c -emit-llvm main.c -o plain.bc
         $CC -O2 -c -emit-llvm plain.bc -o optimised.bc"
    ));
    for run in RUNS {
        fixture.orc(&format!("run {run}")).agrees_with(&native);
    }
}
