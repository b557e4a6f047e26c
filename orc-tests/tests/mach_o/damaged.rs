//! Whatever is wrong with a file, the result is an error or a link, and never a panic.

use crate::platform::Platform;

crate::for_each_platform! {
    linking: truncated_files_are_refused, damaged_files_cause_no_panic;
    running: ;
}

fn samples(platform: Platform) -> [Vec<u8>; 3] {
    let fixture = platform.build(
        "",
        "$CC -c main.c
         $CC -std=c++17 -fasynchronous-unwind-tables -c exceptions.cpp
         $CC -std=c++17 -femit-dwarf-unwind=no-compact-unwind -c exceptions.cpp -o compact.o
         llvm-lipo-22 -create compact.o -output universal",
    );
    let universal = fixture.read("universal");
    [fixture.read("main.o"), fixture.read("exceptions.o"), universal]
}

fn truncated_files_are_refused(platform: Platform) {
    for sample in samples(platform) {
        platform.link(sample.clone(), "main", |_, _| Ok(())).unwrap();
        for length in (0..sample.len()).step_by(23) {
            assert!(
                platform.link(sample[..length].into(), "main", |_, _| Ok(())).is_err(),
                "{length}"
            );
        }
    }
}

/// Set `ORC_DAMAGE_ROUNDS` for a longer search.
fn damaged_files_cause_no_panic(platform: Platform) {
    let rounds = std::env::var("ORC_DAMAGE_ROUNDS").map_or(600, |text| text.parse().unwrap());
    let mut state = 1_u64;
    let mut random = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize
    };
    for sample in samples(platform) {
        let mut refused = 0;
        for round in 0..rounds {
            let mut bytes = sample.clone();
            for _ in 0..=round % 3 {
                // Padding is of no interest, so the damage is near a byte that is not zero.
                let spot = std::iter::repeat_with(|| random() % sample.len());
                let at = spot.into_iter().find(|&at| sample[at] != 0).unwrap();
                let at = (at + random() % 8).min(sample.len() - 1);
                bytes[at] = [0, 0xff, 0x80, bytes[at] ^ 1 << (random() % 8)][random() % 4];
            }
            if let Err(error) = platform.link(bytes, "main", |_, _| Ok(())) {
                // A panic in a link would fail its symbols, and so come back as an error.
                let details = format!("{error:?}");
                assert!(!details.contains("Panicked") && !details.contains("Abandoned"), "{error}");
                refused += 1;
            }
        }
        assert!(refused > 0 && refused < rounds, "{refused} were refused");
    }
}
