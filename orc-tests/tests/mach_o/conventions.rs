//! What programs expect of Apple's linker and of its compiler's runtime support.

use crate::platform::{Platform, X86_64};

crate::for_each_platform! {
    linking: ;
    running: section_bounds, stack_probe, ir_from_apples_clang, half_precision;
}

const TABLES: &str = r#"//- table.h
    #define BOUNDS(name) \
        extern const int name##_start[] __asm__("section$start$__DATA$__" #name), \
                         name##_end[] __asm__("section$end$__DATA$__" #name);
    #define ENTRY(place, n) __attribute__((used, section(place))) static int entry = n;
    #define SHARED __attribute__((weak, section("__DATA,__digits"))) int shared = 0;
    //- a.c
    #include "table.h"
    SHARED
    //- b.c
    #include "table.h"
    ENTRY("__DATA,__digits", 1)
    SHARED
    //- c.c
    #include "check.h"
    #include "table.h"
    ENTRY("__DATA, __digits, regular, no_dead_strip", 2)
    BOUNDS(digits) BOUNDS(unused)
    int main(void) {
        char line[8] = "", *next = line;
        for (const int *digit = digits_start; digit < digits_end; digit++) *next++ = '0' + *digit;
        const int *volatile start = unused_start;
        CHECK(start == unused_end);
        puts(line);
    }
    //- d.c
    __asm__(".section __DATA,__digits\n.p2align 2\n.long 3, 4");
    //- e.c
    #include "table.h"
    ENTRY("__OTHER,__digits", 9)"#;

fn section_bounds(platform: Platform) {
    let fixture = platform.build(TABLES, "$CC -c ?.c; $CC -emit-llvm -c ?.c");
    for inputs in ["?.o", "?.bc", "a.bc b.o c.bc d.o e.bc", "--mode lazy ?.bc"] {
        platform.run(&fixture, inputs).prints("01234\n");
    }
}

#[test]
fn an_ordinary_section_has_no_bounds() {
    let fixture = X86_64.build(
        r#"//- bounds.c
           extern int first __asm__("section$start$__DATA$__data");
           int value = 1;
           int main(void) { return first; }"#,
        "$CC -c bounds.c",
    );
    X86_64.run(&fixture, "bounds.o").refuses(&["bounds.o", "section$start$__DATA$__data"]);
}

/// Only Apple's own build of Clang calls the probe, so the calls are written out as it makes them.
fn stack_probe(platform: Platform) {
    let fixture = platform.build(
        r#"//- probe.c
           #include "check.h"
           int pthread_create(void **, const void *, void *(*)(void *), void *);
           int pthread_join(void *, void **), pthread_attr_init(void *);
           int pthread_attr_setstack(void *, void *, long), mprotect(void *, long, int);
           void *signal(int, void (*)(int));
           void _exit(int);

           #ifdef __aarch64__
           #define KEPT(each) each(x0) each(x8) each(x10) each(x11) each(x15)
           #define SIZE "x9"
           #define CALL "adrp x16, ___chkstk_darwin@GOTPAGE\n" \
                        "ldr x16, [x16, ___chkstk_darwin@GOTPAGEOFF]\nblr x16"
           #define CHANGED "x16", "lr", "cc"
           #else
           #define KEPT(each) each(rcx) each(rdx) each(rsi) each(rdi) each(r10) each(r11)
           #define SIZE "rax"
           #define CALL "call ____chkstk_darwin"
           #define CHANGED "cc"
           #endif
           #define MARK(name) register long name __asm__(#name) = 77;
           #define PASS(name) , "+r"(name)
           #define SAME(name) && name == 77

           static void *probe(void *bytes) {
               register void *size __asm__(SIZE) = bytes;
               KEPT(MARK)
               __asm__ volatile(CALL : "+r"(size) KEPT(PASS) : : CHANGED);
               CHECK(size == bytes KEPT(SAME));
               return 0;
           }

           static void faulted(int number) { _exit(number); }

           // The stack is the upper half, and only a probe of every page finds the hole below it.
           static _Alignas(4096) char memory[1 << 20];

           int main(int argc, char **argv) {
               long attributes[16];
               void *thread;
               signal(11, faulted);
               CHECK(!mprotect(memory + (1 << 19) - 4096, 4096, 0));
               pthread_attr_init(attributes);
               CHECK(!pthread_attr_setstack(attributes, memory + (1 << 19), 1 << 19));
               CHECK(!pthread_create(&thread, attributes, probe, (void *)(300008L * argc)));
               return pthread_join(thread, 0);
           }"#,
        "$CC -mno-red-zone -c probe.c",
    );
    platform.run(&fixture, "probe.o").prints("");
    platform.run(&fixture, "probe.o -- twice-as-much").exits(11, "");
}

fn half_precision(platform: Platform) {
    let fixture = platform.build(
        r#"//- half.c
           #include "check.h"
           volatile float single = 3.14159f;
           volatile double twice = -0.1;
           int main(void) {
               volatile _Float16 pi = single, tenth = twice;
               CHECK(pi == 3.140625 && tenth == -0.0999755859375);
           }"#,
        "$CC -c half.c; $CC -emit-llvm -c half.c",
    );
    for input in ["half.o", "half.bc"] {
        platform.run(&fixture, input).prints("");
    }
}

/// It marks every function for a kind of stack probe that LLVM's releases have only for x86-64.
fn ir_from_apples_clang(platform: Platform) {
    let probe = if platform.name == "arm64" { "__chkstk_darwin" } else { "___chkstk_darwin" };
    let fixture = platform.build(
        "//- frame.c
         int main(int argc, char **argv) {
             volatile char fixed[100000], varying[argc << 16];
             fixed[argc] = 40, varying[argc] = 2;
             return fixed[1] + varying[1];
         }",
        &format!(
            r#"$CC -S -emit-llvm frame.c
               sed -i 's/^attributes #0 = {{/& "probe-stack"="{probe}"/' frame.ll
               grep probe-stack frame.ll"#
        ),
    );
    platform.run(&fixture, "frame.ll").exits(42, "");
}

#[test]
fn a_missing_symbol_is_reported_with_the_libraries_that_its_object_asks_for() {
    let fixture = X86_64.build(
        r#"//- asks.c
           __asm__(".linker_option \"-lanswer\"\n.linker_option \"-framework\", \"Cocoa\"");
           int answer(void);
           int main(void) { return answer(); }
           //- answer.c
           int answer(void) { return 42; }"#,
        "$CC -c asks.c answer.c; $AR rc libanswer.a answer.o",
    );
    X86_64.run(&fixture, "asks.o").refuses(&["`answer`", "asks.o", "-lanswer -framework Cocoa"]);
    X86_64.run(&fixture, "asks.o -L. -lanswer").exits(42, "");
}
