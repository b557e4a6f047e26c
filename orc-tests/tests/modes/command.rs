//! `orc run --mode`.

use orc_tests::Fixture;

const MODES: [&str; 2] = ["lazy", "tiered"];

#[test]
fn a_function_that_cannot_be_compiled_ends_the_program_only_if_it_is_called() {
    let fixture = Fixture::new(
        r#"//- main.c
           #include <stdio.h>
           void absent(void);
           __attribute__((noinline)) static void broken(void) { absent(); }
           int main(int argc, char **argv) { puts("before"); if (argc > 1) broken(); }"#,
    )
    .build("$CC -c -emit-llvm main.c");
    for mode in MODES {
        fixture.orc(&format!("run --mode {mode} main.bc")).prints("before\n");
        let outcome = fixture.orc(&format!("run --mode {mode} main.bc -- call"));
        outcome.exits(125, "before\n");
        assert_eq!(outcome.stderr, "orc: undefined symbol `absent`, needed by main.bc\n");
    }
}

#[test]
fn stats_count_functions_by_tier_and_reason() {
    let fixture = Fixture::new(
        "//- main.c
         int never(void) { return 1; }
         int main(void) { return 0; }",
    )
    .build("$CC -c -emit-llvm main.c");
    let expected = [
        ("eager", " 2 (level: O2)"),
        ("lazy", " 1 (tier: last, reason: called)"),
        ("tiered", " 1 (tier: first, reason: called)"),
    ];
    for (mode, line) in expected {
        let outcome = fixture.orc(&format!("run --stats --mode {mode} main.bc"));
        assert!(outcome.stderr.contains(line), "{outcome}");
    }
}

#[test]
fn bad_options_are_refused() {
    let fixture = Fixture::new("");
    fixture.orc("run --mode soon main.bc").exits(125, "");
    fixture.orc("run --jobs 0 main.bc").exits(125, "");
}

#[test]
fn assembly_finds_local_symbols_by_their_names() {
    let fixture = Fixture::new(
        r#"//- main.c
           #include <stdio.h>
           __attribute__((used)) static int secret = 41;
           __attribute__((noinline)) static int read(void) {
             int value;
             __asm__("movl secret(%%rip), %0" : "=r"(value));
             return value;
           }
           int main(void) { printf("%d\n", read() + 1); }"#,
    )
    .build("$CC -c -emit-llvm main.c");
    for mode in MODES {
        fixture.orc(&format!("run --mode {mode} main.bc")).prints("42\n");
    }
}

#[test]
fn a_destructor_can_make_first_calls() {
    let fixture = Fixture::new(
        r#"//- main.c
           #include <stdio.h>
           volatile int choice = 2;
           static const char *name(int n) { switch (n) { case 1: return "one"; case 2: return "two"; } return ""; }
           static void late(void) { switch (choice) { case 2: printf("%.1f\n", choice / 4.0); } }
           __attribute__((destructor)) static void end(void) { late(); }
           int main(void) { puts(name(choice)); }"#,
    )
    .build("$CC -O0 -c -emit-llvm main.c");
    for options in ["lazy -O0", "lazy", "tiered"] {
        let command = format!("env MALLOC_PERTURB_=165 $ORC run --jobs 1 --mode {options} main.bc");
        fixture.sh(&command).prints("two\n0.5\n");
    }
}
