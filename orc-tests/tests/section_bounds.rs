//! `__start_NAME` and `__stop_NAME`.

use orc_tests::Fixture;

/// Expects the same from the objects, natively too, and from the bitcode.
#[track_caller]
fn check(fixture: Fixture, expected: &str) {
    let fixture = fixture.build("$CC -c *.c; $CC -c -emit-llvm *.c");
    fixture.check("*.o", expected);
    fixture.orc("run *.bc").prints(expected);
}

#[test]
fn entries_are_in_link_order_for_every_reader() {
    let fixture = Fixture::new(
        r#"//- table.h
        #include <stdio.h>
        extern int __start_table[], __stop_table[];
        #define ENTRY(n) __attribute__((used, section("table"))) static int entry = n;
        #define PRINT for (int *p = __start_table; p < __stop_table; p++) printf("%d ", *p);
        //- a.c
        #include "table.h"
        ENTRY(1) void from_a(void) { PRINT }
        //- b.c
        #include "table.h"
        void from_a(void), from_d(void); int main(void) { from_d(); PRINT from_a(); }
        //- c.c
        #include "table.h"
        ENTRY(2)
        //- d.c
        #include "table.h"
        ENTRY(3) void from_d(void) { PRINT }"#,
    );
    check(fixture, &"1 2 3 ".repeat(3));
}

#[test]
fn a_section_of_functions_has_bounds() {
    let fixture = Fixture::new(
        r#"//- main.c
        #include <stdio.h>
        extern char __start_hot[], __stop_hot[];
        __attribute__((section("hot"))) int f(void) { return 1; }
        int main(void) { printf("%d", __start_hot == (char *)f && (char *)f < __stop_hot); }"#,
    );
    check(fixture, "1");
}

#[test]
fn so_does_one_that_inline_assembly_fills() {
    let fixture = Fixture::new(
        r#"//- main.c
        #include <stdio.h>
        extern int __start_marks[], __stop_marks[];
        int main(void) {
            __asm__(".pushsection marks,\"a\"; .long 5, 6; .popsection");
            printf("%td %d", __stop_marks - __start_marks, __start_marks[1]);
        }"#,
    );
    check(fixture, "2 6");
}

#[test]
fn bounds_that_would_miss_a_contribution_are_an_error() {
    Fixture::new(
        r#"//- main.c
        extern char __start_hot[], __stop_hot[];
        __attribute__((section("hot"))) int main(void) { return __stop_hot == __start_hot; }
        //- other.c
        __attribute__((section("hot"))) void other(void) {}"#,
    )
    .build("$CC -c *.c")
    .orc("run main.o other.o")
    .refuses(&["main.o", "section hot"]);
}
