//! `orc extract`.

use orc_tests::Fixture;

use crate::support::*;

fn fixture() -> Fixture {
    Fixture::new(
        r#"//- library.c
        int calls;
        double power(double base, int exponent, const char *label) {
          calls++;
          return exponent ? base * power(base, exponent - 1, label) + (label == (char *)16) : 1;
        }
        int unrelated(void) { return 1; }
        //- main.c
        #include <stdio.h>
        double power(double, int, const char *);
        int main(void) { printf("%g\n", power(2, 3, 0)); }"#,
    )
    .build("$CC -c -emit-llvm library.c && $CC -c main.c")
}

#[test]
fn every_form_of_output_links_and_runs() {
    let fixture = fixture();
    for (form, file) in
        [("ir", "out.ll"), ("bitcode", "out.bc"), ("asm", "out.s"), ("object", "out.o")]
    {
        fixture.orc(&format!("extract --entry power --emit {form} -o named library.bc")).prints("");
        fixture.orc(&format!("extract --entry power -o {file} library.bc")).prints("");
        assert!(fixture.read("named") == fixture.read(file));
        fixture.native(&format!("main.o {file}")).prints("8\n");
    }
    let text = |options| {
        let printed =
            fixture.orc(&format!("extract --entry power {options} -o - library.bc")).stdout;
        globals(&String::from_utf8(printed).unwrap())
    };
    assert!(text("").starts_with("calls ") && !text("").contains("unrelated"));
    assert!(text("--share-variables").starts_with("calls? "));
    assert!(text("--entry unrelated").ends_with("power unrelated"));
}

#[test]
fn constants_hold_for_the_outer_call_alone() {
    let fixture = fixture();
    for (constants, result) in
        [("1=5", "32\n"), ("0=-0.5 --const 1=0x2", "0.25\n"), ("2=0x10", "15\n")]
    {
        fixture
            .orc(&format!("extract --entry power --const {constants} -o out.o library.bc"))
            .prints("");
        fixture.native("main.o out.o").prints(result);
    }
}

#[test]
fn mistakes_are_named_and_leave_no_file() {
    let fixture = fixture();
    for (options, phrase) in [
        ("--entry powr library.bc", "undefined symbol `powr`"),
        ("--entry power library.bc library.bc", "duplicate symbol"),
        ("--entry power main.o", "main.o: not LLVM IR"),
        ("--entry power --const 3=1 library.bc", "takes 3 arguments"),
        ("--entry power --const 1=1.5 library.bc", "`1.5` is not an integer"),
        ("--entry power --const 1=4294967296 library.bc", "i32"),
        ("--entry power --const 1=1 --const 1=2 library.bc", "fixed already"),
        ("--entry power --entry unrelated --const 1=1 library.bc", "exactly one --entry"),
    ] {
        fixture.orc(&format!("extract -o out {options}")).refuses(&[phrase]);
        assert!(!fixture.path("out").exists());
    }
}

#[test]
fn no_variable_is_split_in_silence() {
    let fixture = Fixture::new(
        r#"//- library.c
        int factor = 1, last;
        static int first, second;
        int scale(int x, int bias) { return last = x * factor + bias; }
        int next(void) { return ++first + ++second; }
        //- main.c
        #include <stdio.h>
        extern int factor, last;
        int scale(int, int);
        int main(void) { factor = 10; scale(4, 0); printf("%d\n", last); }"#,
    )
    .build("$CC -c -emit-llvm library.c && $CC -c main.c");
    fixture.orc("extract --entry scale --const 1=2 -o out.o library.bc").prints("");
    fixture.native("main.o out.o").prints("42\n");
    let outcome = fixture.orc("extract --entry next -o out.o library.bc");
    outcome.exits(0, "");
    assert_has(&outcome.stderr, &["own copy", "`first` and 1 more"]);
}

#[test]
fn text_may_have_a_byte_order_mark_and_crlf() {
    let fixture = Fixture::new("//- one.ll\ndefine i32 @one() { ret i32 1 }");
    let text = "\u{feff}declare i32 @one()\r\ndefine i32 @f() {\r\n  call i32 @one()\r\n  ret i32 %1\r\n}\r\n";
    std::fs::write(fixture.path("f.ll"), text).unwrap();
    let printed = fixture.orc("extract --entry f -o - f.ll one.ll").stdout;
    assert_eq!(globals(&String::from_utf8(printed).unwrap()), "f one");
}
