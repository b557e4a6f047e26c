//! What names come to mean once objects are linked.

use orc_tests::Fixture;

use crate::support::{both_jits, both_objects};

#[test]
fn a_strong_member_of_a_comdat_group_gives_way() {
    let module = |name| {
        format!(
            "//- {name}.ll
             $count = comdat any
             @count = global i32 0, comdat
             define i32 @{name}() {{
               %old = atomicrmw add ptr @count, i32 1 monotonic
               ret i32 %old
             }}\n"
        )
    };
    let main = "//- main.c
        int one(void), two(void);
        int main(void) { one(), two(), one(); return two(); }";
    let fixture = Fixture::new(&(module("one") + &module("two") + main)).build("$CC -c main.c");
    for name in ["one", "two"] {
        let [ours, _] = both_objects(&fixture.read(format!("{name}.ll")));
        fixture.write(format!("{name}.o"), ours.bytes());
    }
    fixture.native("main.o one.o two.o").exits(3, "");
    for inputs in ["one.o two.o", "one.ll two.ll", "one.o two.ll", "--mode=tiered one.ll two.ll"] {
        fixture.orc(&format!("run -O0 {inputs} main.o")).exits(3, "");
    }
}

/// Front ends name a string after its text.
#[test]
fn a_private_name_does_not_hide_the_c_librarys_function() {
    let jits = both_jits(
        r#"@fmod = private constant [5 x i8] c"fmod\00"
           @name = global ptr @fmod
           define double @rest(double %x) { %rest = frem double %x, 4.0  ret double %rest }"#,
    );
    for jit in jits {
        // SAFETY: it has that type, and only computes.
        let rest = unsafe { jit.function::<extern "C" fn(f64) -> f64>("rest") }.unwrap();
        assert_eq!(rest.call(7.5), 3.5);
    }
}
