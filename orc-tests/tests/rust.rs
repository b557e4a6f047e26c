//! A Rust program that uses `std`.

use orc_tests::Fixture;

const EXPECTED: &str = r#"dropped with its thread
{"a": 2, "b": 1}
hook
dropped by unwinding
caught 8.51
"#;

fn build(script: &str) -> Fixture {
    let fixture = Fixture::new("");
    fixture.write("tally.rs", include_str!("programs/tally.rs"));
    fixture.build(script)
}

#[test]
fn from_a_static_library() {
    let fixture = build(
        "rustc --edition 2024 -O --cfg library --crate-type staticlib tally.rs
         $CC libtally.a -o tally",
    );
    fixture.sh("./tally a b a").prints(EXPECTED);
    fixture.orc("run libtally.a -- a b a").prints(EXPECTED);
}

#[test]
fn from_objects_and_the_toolchains_rlibs() {
    let fixture = build(
        r#"rustc --edition 2024 -g -C save-temps --print link-args tally.rs > link-args
           grep -o '/[^"]*\.rlib' link-args > rlibs"#,
    );
    fixture.sh("./tally a b a").prints(EXPECTED);
    fixture.orc("run *.rcgu.o @rlibs -- a b a").prints(EXPECTED);
}

#[test]
fn from_bitcode_on_demand() {
    let fixture = build(
        r#"rustc --edition 2024 -g -C save-temps --print link-args tally.rs > link-args
           grep -o '/[^"]*\.rlib' link-args > rlibs
           rustc --edition 2024 -g --emit llvm-bc -o with.bc tally.rs
           rustc --edition 2024 -O --emit llvm-bc -o without.bc tally.rs
           llvm-nm-22 -A --defined-only *.rcgu.o | grep __rust_alloc_zeroed | cut -d: -f1 > shim"#,
    );
    for mode in ["lazy", "tiered"] {
        for input in ["-g with.bc", "without.bc"] {
            fixture
                .orc(&format!("run --mode {mode} {input} @shim @rlibs -- a b a"))
                .prints(EXPECTED);
        }
    }
}
