//! References to things that are further away than their instructions reach.

use orc_tests::Fixture;

/// Variables and a function at fixed addresses, more than 4 GiB from anything else. `main` maps them.
const FAR: &str = r#"
//- far.s
    .globl far_words, far_double, far_quad, far_add
    .set far_words, 0x2000000ff8
    .set far_double, 0x2000001010
    .set far_quad, 0x2000001020
    .set far_add, 0x2000010000
//- anchor.s
    // Keeps an object by the C library, where it would otherwise move close to these.
    .pushsection .rodata; .word printf - .; .popsection
//- main.c
    #include <stdio.h>
    #include <string.h>
    #include <sys/mman.h>
    void report(void);
    int main(void) {
        char *far = (char *)0x2000000000;
        if (mmap(far, 0x20000, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != far)
            return 1;
        memcpy(far + 0xff8, (long[]){-11, 22}, 16);
        *(double *)(far + 0x1010) = 2.5;
        *(long double *)(far + 0x1020) = 4.25;
        // add x0, x0, x0; add x0, x0, x1; ret
        memcpy(far + 0x10000, (unsigned[]){0x8b000000, 0x8b010000, 0xd65f03c0}, 12);
        __builtin___clear_cache(far + 0x10000, far + 0x1000c);
        mprotect(far + 0x10000, 0x10000, PROT_READ | PROT_EXEC);
        report();
    }
"#;

fn far(sources: &str) -> Fixture {
    Fixture::new(FAR).with(sources).build("$CC -c far.s main.c")
}

#[test]
fn compiled_code_reaches_far_data_and_functions_in_every_code_model() {
    let fixture = far(r#"
        //- report.c
        #include <stdio.h>
        asm(".include \"anchor.s\"");
        #pragma GCC visibility push(hidden)
        extern long far_words[2];
        extern double far_double;
        extern long double far_quad;
        long far_add(long, long);
        #pragma GCC visibility pop
        void report(void) {
            far_words[1] += 100;
            printf("%p %ld %ld %g %Lg %ld\n", far_words, far_words[0], far_words[1], far_double,
                far_quad, far_add(20, 2));
        }
        //- padding.s
        .section .text.padding, "ax"
        .space 2 << 20"#);
    let expected = "0x2000000ff8 -11 122 2.5 4.25 42\n";
    let mut fixture = fixture.build("$CC -c padding.s");
    for compiler in ["$CC", "$GCC -O2"] {
        for model in ["-mcmodel=tiny", "-mcmodel=large -fno-pic", "-fno-pic", "-fPIC"] {
            fixture = fixture.build(&format!("{compiler} {model} -c report.c"));
            fixture.orc("run main.o report.o far.o").prints(expected);
        }
        // Now the words that hold the pages are too far from the code for a direct load.
        fixture = fixture.build("$GCC -r -o padded.o report.o padding.o");
        fixture.orc("run main.o padded.o far.o").prints(expected);
    }
}

#[test]
fn every_short_instruction_gets_there_and_changes_nothing_else() {
    let fixture = far(r#"
        //- short.s
        .include "anchor.s"
        .globl loads, by_condition, by_test, past_the_entry
        loads:
            mov x16, 16
            mov x17, 17
            cmp x0, x0
            ldr x1, far_words
            ldr w2, far_words
            ldrsw x3, far_words
            ldr xzr, far_words
            prfm pldl1keep, far_words
            adr x4, far_words + 8
            adrp x5, far_words + 8
            ldr s0, far_words + 8
            ldr d1, far_double
            ldr q2, far_quad
            cset x6, eq
            stp x1, x2, [x0]
            stp x3, x4, [x0, 16]
            stp x5, x6, [x0, 32]
            stp x16, x17, [x0, 48]
            stp d0, d1, [x0, 64]
            str q2, [x0, 80]
            ret
        by_condition: cbnz x0, far_add
        by_test: tbz x0, 0, far_add
        past_the_entry: b far_add + 4
        //- report.c
        #include <stdio.h>
        struct { long x[9]; double d; long double q; } got;
        void loads(void *);
        long by_condition(long, long), by_test(long, long), past_the_entry(long, long);
        void report(void) {
            loads(&got);
            for (int i = 0; i < 9; i++) printf("%lx ", got.x[i]);
            printf("%g %Lg\n", got.d, got.q);
            printf("%ld %ld %ld\n", by_condition(1, 5), by_test(2, 5), past_the_entry(3, 5));
        }"#);
    fixture.build("$CC -c short.s report.c").orc("run main.o report.o short.o far.o").prints(
        "fffffffffffffff5 fffffff5 fffffffffffffff5 2000001000 2000001000 1 10 11 16 2.5 4.25\n\
         7 9 8\n",
    );
}

#[test]
fn objects_that_are_far_apart_call_each_other_and_unwind() {
    Fixture::new(
        r#"
        //- main.cpp
        #include <cstdio>
        #include <cstdlib>
        int relay(int);
        // No arena has room for two of these.
        char one[700 << 20];
        int thrower(int value) { throw value; }
        int main() {
            bool is_far = std::labs((long)relay - (long)thrower) > 128 << 20;
            try { relay(20); } catch (int value) { std::printf("%d %d\n", is_far, value); }
        }
        //- relay.cpp
        int thrower(int);
        char other[700 << 20];
        int relay(int value) { return thrower(value + 1) + 1; }"#,
    )
    .build("$CXX -c main.cpp relay.cpp")
    .orc("run main.o relay.o -lstdc++")
    .prints("1 21\n");
}

#[test]
fn an_absent_weak_symbol_is_null_however_it_is_reached() {
    let mut fixture = Fixture::new(
        r#"
        //- main.c
        #include <stdio.h>
        extern int missing __attribute__((weak)), hidden __attribute__((weak, visibility("hidden")));
        void absent(void) __attribute__((weak));
        int main(void) {
            if (absent) absent();
            printf("%p %p %p\n", &missing, &hidden, absent);
        }"#,
    );
    for flags in ["$CC", "$CC -fno-pic", "$CC -mcmodel=tiny", "$GCC -fno-pic", "$GCC -fpic"] {
        fixture = fixture.build(&format!("{flags} -c main.c"));
        fixture.orc("run main.o").prints("(nil) (nil) (nil)\n");
    }
}

#[test]
fn a_stub_that_is_itself_out_of_reach_is_an_error() {
    let fixture = far("//- report.s\n.globl report\nreport: tbz x0, 0, far_add\n.space 40000");
    fixture.build("$CC -c report.s").orc("run main.o report.o far.o").refuses(&[
        "report.o",
        "R_AARCH64_TSTBR14",
        "far_add",
        "too much code",
    ]);
}

#[test]
fn a_call_across_more_code_than_it_reaches_is_an_error() {
    let source = "//- report.s\n.globl report\nreport: b far_add\n\
                  .section .text.gap, \"ax\", @nobits\n.space 130 << 20";
    let outcome = far(source).build("$CC -c report.s").orc("run main.o report.o far.o");
    outcome.refuses(&["report.o", "R_AARCH64_JUMP26", "far_add", "too much code"]);
}
