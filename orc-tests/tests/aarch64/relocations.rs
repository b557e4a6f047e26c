//! Instructions with relocations compute what they do when the system linker links them.

use orc_tests::Fixture;

/// Runs each sequence as a function, which must leave in `x0` the address of `expected`.
#[track_caller]
fn check(expected: &str, sequences: &[&str]) {
    let mut functions = String::new();
    let mut calls = String::new();
    for (number, sequence) in sequences.iter().enumerate() {
        functions += &format!(
            ".globl f{number}\nf{number}: str x30, [sp, -16]!\n{sequence}\nldr x30, [sp], 16\nret\n"
        );
        calls += &format!("void *f{number}(void); putchar('0' + (f{number}() == {expected}));\n");
    }
    let fixture = Fixture::new(&format!(
        "//- main.c
         #include <stdio.h>
         __thread _Alignas(16) long first[4] = {{1}}, local[4] = {{2}};
         _Alignas(16) void *words[4] = {{0, 0, words + 2}};
         int main(void) {{ {calls} }}
         //- functions.s
         {functions}"
    ))
    .build("$CC -fno-pic -c main.c; $GCC -c functions.s");
    let all = "1".repeat(sequences.len());
    fixture.native("-no-pie main.o functions.o").prints(&all);
    fixture.orc("run main.o functions.o").prints(&all);
}

const GOT: &str = "adrp x2, _GLOBAL_OFFSET_TABLE_; add x2, x2, :lo12:_GLOBAL_OFFSET_TABLE_";

#[test]
fn addresses() {
    check(
        "words + 2",
        &[
            "adrp x0, words + 16; add x0, x0, :lo12:words + 16",
            "adrp x0, :pg_hi21_nc:words + 16; add x0, x0, :lo12:words + 16",
            "adr x0, words + 16",
            "ldr x0, words + 16",
            "ldr x0, =words + 16",
            "adrp x0, words + 16; ldr x0, [x0, :lo12:words + 16]",
            "adrp x0, words + 16; ldr q0, [x0, :lo12:words + 16]; fmov x0, d0",
            "adrp x1, words + 16; ldrb w0, [x1, :lo12:words + 16]; ldrb w2, [x1, :lo12:words + 17]
             bfi x0, x2, 8, 8; ldrh w2, [x1, :lo12:words + 18]; bfi x0, x2, 16, 16
             ldr w2, [x1, :lo12:words + 20]; bfi x0, x2, 32, 32",
            "movz x0, :abs_g3:words + 16; movk x0, :abs_g2_nc:words + 16
             movk x0, :abs_g1_nc:words + 16; movk x0, :abs_g0_nc:words + 16",
            "movz x0, :abs_g2_s:words + 16; movk x0, :abs_g1_nc:words + 16
             movk x0, :abs_g0_nc:words + 16",
            "1: movz x0, :prel_g2:words + 16; movk x0, :prel_g1_nc:words + 20
             movk x0, :prel_g0_nc:words + 24; adr x1, 1b; add x0, x0, x1",
            // A negative distance, which turns the first instruction into `movn`.
            "1: movz x0, :prel_g1:words - 0x7000000; movk x0, :prel_g0_nc:words - 0x7000000 + 4
             adr x1, 1b + 16; add x0, x0, x1; mov x1, 0x7000000; add x0, x0, x1",
            "adr x1, 1f; ldrsw x0, [x1]; add x0, x0, x1; b 2f; 1: .word words + 16 - .; 2:",
            "adr x1, 1f; ldr x0, [x1]; add x0, x0, x1; b 2f; 1: .quad words + 16 - .; 2:",
        ],
    );
}

#[test]
fn loads_from_the_got() {
    check(
        "words",
        &[
            "adrp x0, :got:words; ldr x0, [x0, :got_lo12:words]",
            "ldr x0, :got:words",
            "adrp x2, _GLOBAL_OFFSET_TABLE_; ldr x0, [x2, :gotpage_lo15:words]",
            &format!("{GOT}; ldr x0, [x2, :gotoff_lo15:words]"),
            &format!(
                "{GOT}; movz x0, :gotoff_g1:words; movk x0, :gotoff_g0_nc:words; ldr x0, [x2, x0]"
            ),
        ],
    );
}

#[test]
fn a_load_that_cannot_be_relaxed_keeps_the_page_that_it_shares() {
    check(
        "words",
        &["adrp x1, :got:words; ldr x2, [x1, :got_lo12:words]; ldr d0, [x1, :got_lo12:words]
           fmov x0, d0; and x0, x0, x2"],
    );
}

#[test]
fn a_near_load_from_the_got_is_relaxed_and_a_far_one_is_not() {
    Fixture::new(
        r#"
        //- loads.s
        .globl loads, far
        loads: ldr x0, [x0, :got_lo12:main]; ldr x0, [x0, :got_lo12:far]
        //- far.s
        .globl far
        .set far, 0x2000000000
        //- main.c
        #include <stdio.h>
        extern unsigned loads[];
        int main(void) { printf("%x %x", loads[0] >> 24, loads[1] >> 24); }"#,
    )
    .build("$CC -c loads.s far.s main.c")
    .orc("run main.o loads.o far.o")
    .prints("91 f9");
}

#[test]
fn thread_locals() {
    const ADD: &str = "mrs x1, tpidr_el0; add x0, x0, x1";
    check(
        "local",
        &[
            &format!(
                "adrp x0, :tlsdesc:local; ldr x1, [x0, :tlsdesc_lo12:local]
                 add x0, x0, :tlsdesc_lo12:local; .tlsdesccall local; blr x1; {ADD}"
            ),
            &format!(
                "ldr x1, :tlsdesc:local; adr x0, :tlsdesc:local; .tlsdesccall local; blr x1; {ADD}"
            ),
            "adrp x0, :tlsgd:local; add x0, x0, :tlsgd_lo12:local; bl __tls_get_addr; nop",
            "adr x0, :tlsgd:local; bl __tls_get_addr; nop",
            &format!("adrp x0, :gottprel:local; ldr x0, [x0, :gottprel_lo12:local]; {ADD}"),
            &format!("ldr x0, :gottprel:local; {ADD}"),
            "mrs x0, tpidr_el0; add x0, x0, :tprel_hi12:local; add x0, x0, :tprel_lo12_nc:local",
            &format!(
                "movz x0, :tprel_g2:local; movk x0, :tprel_g1_nc:local
                 movk x0, :tprel_g0_nc:local; {ADD}"
            ),
            &format!("movz x0, :tprel_g0:local; {ADD}"),
        ],
    );
}

#[test]
fn compilers_thread_local_models() {
    let mut fixture = Fixture::new(
        r#"
        //- main.c
        #include <pthread.h>
        #include <stdio.h>
        static __thread int own = 5, zeroed;
        __thread long shared = 7;
        static void *count(void *step) {
            own += (long)step, zeroed++, shared *= 2;
            printf("%d %d %ld\n", own, zeroed, shared);
            return 0;
        }
        int main(void) {
            pthread_t thread;
            count((void *)1);
            pthread_create(&thread, 0, count, (void *)2);
            pthread_join(thread, 0);
            count((void *)3);
        }"#,
    );
    for compiler in [
        "$CC -mllvm -aarch64-elf-ldtls-generation -ftls-model=local-dynamic",
        "$CC -ftls-model=initial-exec",
        "$CC -ftls-model=local-exec -mtls-size=48 -mcmodel=large -fno-pic",
        "$GCC -O2 -fPIC -mtls-dialect=trad",
        "$GCC -O2 -fPIC -mtls-dialect=trad -mcmodel=tiny",
        "$GCC -O2 -fPIC -ftls-model=initial-exec -mcmodel=tiny",
        "$GCC -O2 -fno-pic -mtls-size=32",
    ] {
        fixture = fixture.build(&format!("{compiler} -c main.c"));
        fixture.orc("run main.o").prints("6 1 14\n7 1 14\n9 2 28\n");
    }
}

#[test]
fn a_scaled_offset_must_be_aligned() {
    Fixture::new(
        "//- main.s
         .globl main
         main: adrp x0, odd; ldr x0, [x0, :lo12:odd]; ret
         .data
         .balign 8
         .globl odd
         .word 0
         odd: .quad 0",
    )
    .build("$CC -c main.s")
    .orc("run main.o")
    .refuses(&["main.o", "R_AARCH64_LDST64_ABS_LO12_NC", "odd", "aligned to 8"]);
}
