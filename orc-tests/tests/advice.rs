//! What `orc` says about itself, and the fixes that its errors suggest.

use std::process::Command;

use orc_tests::{Fixture, Run, executor_command};

#[test]
fn a_misspelt_name_gets_the_near_one() {
    let fixture = Fixture::new(
        "//- main.c
         int compute_totla(void);
         int main(void) { return compute_totla(); }
         //- other.c
         int compute_total(void) { return 0; }
         int compute_tonal(void) { return 0; }",
    )
    .build("$CC -c main.c other.c; $CC -c -emit-llvm main.c other.c");
    for inputs in ["run main.o other.o", "link main.o other.o", "run --mode lazy main.bc other.bc"]
    {
        fixture.orc(inputs).refuses(&["did you mean `compute_total` for `compute_totla`?"]);
    }
    fixture.orc("run --entry compute_totals other.o").refuses(&["did you mean `compute_total`"]);
    let unlike_any = fixture.orc("run main.o");
    unlike_any.refuses(&["compute_totla"]);
    assert!(!unlike_any.stderr.contains("help"), "{unlike_any}");
}

#[test]
fn a_name_that_cpp_has_mangled_is_recognised() {
    Fixture::new(
        "//- main.c
         int area(int); int main(void) { return area(0); }
         //- other.cpp
         int area(int side) { return side * side; }",
    )
    .build("$CC -c main.c; $CXX -c other.cpp")
    .orc("run main.o other.o")
    .refuses(&["`area(int)` is defined", "extern \"C\""]);
}

#[test]
fn a_missing_runtime_is_named_and_adding_it_works() {
    let fixture = Fixture::new(
        "//- main.cpp
         #include <iostream>
         int main() { std::cout << 42; }",
    )
    .build("$CXX -c main.cpp");
    // In `orc`'s own process, LLVM has loaded the C++ runtime already.
    let run = format!("run --executor \"{}\" main.o", executor_command());
    fixture.orc(&run).refuses(&["add `-l stdc++`"]);
    fixture.orc(&format!("{run} -l stdc++")).prints("42");
}

#[test]
fn the_version_has_llvms() {
    let llvm = Command::new("llvm-config-22").arg("--version").succeed();
    let expected = format!("orc {} (LLVM {})\n", env!("CARGO_PKG_VERSION"), llvm.trim());
    Fixture::new("").orc("--version").prints(expected);
}

#[test]
fn bash_completes_options() {
    Fixture::new(
        "//- complete.sh
         source <(\"$ORC\" completions bash)
         COMP_WORDS=(orc run --exe) COMP_CWORD=2
         _orc orc --exe run
         echo \"${COMPREPLY[@]}\"",
    )
    .sh("bash complete.sh")
    .prints("--executor\n");
}

#[test]
fn the_examples_in_the_help_work() {
    let fixture = Fixture::new("//- main.c\nint main(void) { return 0; }").build(
        "$CC -c main.c; $CC -S -emit-llvm main.c; $CC -c -emit-llvm main.c -o large.bc
         $AR rc libutil.a main.o",
    );
    let help = String::from_utf8(fixture.orc("--help").stdout).unwrap();
    let examples = help.lines().filter_map(|line| line.strip_prefix("  orc ")?.split("  ").next());
    let outcomes: Vec<_> = examples.map(|example| fixture.orc(example)).collect();
    assert!(outcomes.len() >= 4, "{help}");
    outcomes.iter().for_each(|outcome| assert!(outcome.status.success(), "{outcome}"));
}
