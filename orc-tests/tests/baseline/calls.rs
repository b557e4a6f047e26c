//! Our code on either side of a call from GCC's, and what else a program sees of it.

use orc_jit::orc_layers::{BaselineCompiler, Compiler, LlvmCompiler, Target};
use orc_jit::{Level, Module};
use orc_tests::Fixture;

use crate::support::both_objects;

const PROGRAM: &str = r#"
//- shared.h
#include <stdarg.h>
#include <stdio.h>
struct pair { long whole; double part; };
struct doubles { double x, y; };
struct large { char tag; long words[5]; short tail; };
struct aligned { _Alignas(16) char bytes[35]; };
signed char narrow(signed char, unsigned short, _Bool, int, long, float, short, unsigned char);
double many(double, float, double, double, double, double, double, double, float, double, int);
struct pair mixed(struct pair, struct doubles);
struct doubles swapped(struct doubles);
struct large copied(int, struct large, struct aligned, long);
double total(const char *kinds, ...);
int print(const char *format, ...);
extern const char *const names[];
extern int counts[3], *last;
//- callee.c
#include "shared.h"
signed char narrow(signed char a, unsigned short b, _Bool c, int d, long e, float f, short g, unsigned char h) {
    printf("%d %d %d %d %ld %g %d %d\n", a, b, c, d, e, f, g, h);
    return a + g;
}
double many(double a, float b, double c, double d, double e, double f, double g, double h, float i, double j, int k) {
    return a - b * 2 + c * 3 - d + e / f + g - h + i * j + k;
}
struct pair mixed(struct pair p, struct doubles d) { return (struct pair){p.whole + d.x, p.part - d.y}; }
struct doubles swapped(struct doubles d) { return (struct doubles){d.y, d.x}; }
struct large copied(int n, struct large l, struct aligned a, long m) {
    l.words[n] += m + a.bytes[34] + (unsigned long)&a % 16;
    l.tail = -l.tail;
    return l;
}
double total(const char *kinds, ...) {
    va_list list, again;
    double sum = 0;
    va_start(list, kinds);
    va_copy(again, list);
    for (const char *kind = kinds; *kind; kind++) sum = sum * 2 + (*kind == 'd' ? va_arg(list, double) : va_arg(list, int));
    return sum + va_arg(again, int);
}
int print(const char *format, ...) {
    va_list list;
    va_start(list, format);
    return vprintf(format, list);
}
const char *const names[] = {"zero", "one" + 1, 0};
int counts[3] = {1, 0, -3}, *last = &counts[2];
//- main.c
#include "shared.h"
extern int absent(void) __attribute__((weak));
static const char *word(int n) {
    switch (n) { case 0: return "nil"; case 1: return "unit"; case 2: return "pair"; case 3: return "trio"; }
    return "many";
}
int main(int argc, char **argv) {
    static char zeros[100000];
    struct large l = {'x', {1, 2, 3, 4, 5}, 6};
    struct aligned a = {{[34] = 9}};
    printf("%d\n", narrow(-argc, 65535, argc, -4, -5, 6.5f, -100, 200));
    printf("%g\n", many(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
    struct pair p = mixed((struct pair){1, 2}, swapped((struct doubles){3, 4}));
    struct large m = copied(argc, l, a, 100);
    print("%ld %g %ld %ld %d %d %c\n", p.whole, p.part, l.words[1], m.words[1], l.tail, m.tail, m.tag);
    print("%g\n", total("iiiiiiidddddddddi", 1, 2, 3, 4, 5, 6, 7, 1., 2., 3., 4., 5., 6., 7., 8., 9., 8));
    zeros[argc]++;
    print("%s %s %d %d %d\n", names[argc], word(argc), *last, zeros[argc] + zeros[99999], !absent);
}"#;

/// Compiles `NAME.bc` to `NAME.ours`.
fn compile(fixture: &Fixture, name: &str) {
    let [ours, _] = both_objects(&fixture.read(format!("{name}.bc")));
    fixture.write(format!("{name}.ours"), ours.bytes());
}

#[test]
fn calls_agree_with_gccs_in_both_directions() {
    for level in ["-O0", "-O2"] {
        let fixture = Fixture::new(PROGRAM)
            .build(&format!("$CC {level} -w -c -emit-llvm *.c; $GCC -O2 -fPIC -w -c *.c"));
        ["main", "callee"].iter().for_each(|name| compile(&fixture, name));
        let native = fixture.native("main.o callee.o");
        for objects in ["main.ours callee.o", "main.o callee.ours", "main.ours callee.ours"] {
            fixture.orc(&format!("run {objects}")).agrees_with(&native);
        }
        fixture.native("main.ours callee.ours -Wl,--fatal-warnings").agrees_with(&native);
    }
}

#[test]
fn tail_calls_use_no_stack() {
    let fixture = Fixture::new(
        "//- main.ll
         define zeroext i1 @even(i64 %n, ptr %other) {
           %done = icmp eq i64 %n, 0
           br i1 %done, label %yes, label %on
         on:
           %less = sub i64 %n, 1
           %answer = tail call zeroext i1 %other(i64 %less)
           ret i1 %answer
         yes:
           ret i1 true
         }
         define zeroext i1 @odd(i64 %n) {
           %less = sub i64 %n, 1
           %answer = tail call zeroext i1 @even(i64 %less, ptr @odd)
           ret i1 %answer
         }
         define i32 @main() {
           %answer = call zeroext i1 @even(i64 20000000, ptr @odd)
           %status = zext i1 %answer to i32
           ret i32 %status
         }",
    )
    .build("llvm-as-22 main.ll");
    compile(&fixture, "main");
    fixture.orc("run main.ours").exits(1, "");
}

/// The trap flag raises a signal after each instruction, whose handler unwinds to `main`.
#[test]
fn the_stack_can_be_walked_from_every_instruction() {
    let fixture = Fixture::new(
        r#"//- walked.c
         __attribute__((noinline)) int leaf(int x) { volatile char room[9000]; room[x] = 1; return x + room[x]; }
         __attribute__((noinline)) int last(int x) { return leaf(x + 1); }
         int walked(int x) { return x > 5 ? leaf(x) : last(x) * 3; }
         //- main.c
         #include <execinfo.h>
         #include <signal.h>
         #include <stdio.h>
         int walked(int);
         static void *bottom;
         static int steps, lost;
         static void step(int signal) {
             void *frames[64];
             int count = backtrace(frames, 64), found = 0;
             while (count--) found |= frames[count] == bottom;
             steps++, lost += !found;
         }
         __attribute__((noinline)) void trace(int on) {
             asm volatile("pushf; .cfi_adjust_cfa_offset 8; andq $~256, (%%rsp); orq %0, (%%rsp); popf; .cfi_adjust_cfa_offset -8" :: "r"(on * 256L));
         }
         __attribute__((noinline)) int traced(void) {
             bottom = __builtin_return_address(0);
             step(0), trace(1);
             int result = walked(1);
             trace(0);
             return result;
         }
         int main(void) { signal(SIGTRAP, step); int result = traced(); printf("%d %d %d", result, steps > 30, lost); }"#,
    )
    .build("$CC -O2 -fstack-clash-protection -c -emit-llvm walked.c; $GCC -O2 -fPIC -c main.c");
    compile(&fixture, "walked");
    fixture.orc("run main.o walked.ours").prints("9 1 0");
}

#[test]
fn what_it_does_not_know_gets_llvms_object() {
    let sources = [
        "@x = thread_local global i32 1",
        "@x = global i32 1 \"data-section\"=\"mine\"",
        "define i128 @f(i128 %x) { ret i128 %x }",
        "define fp128 @f(fp128 %x) { ret fp128 %x }",
        "define void @f() { call void asm sideeffect \"nop\", \"\"() ret void }",
        "define <4 x i32> @f(<4 x i32> %x) { ret <4 x i32> %x }",
        "define void @f(i32 %n) { %room = alloca i8, i32 %n ret void }",
        "define void @f() sspreq { ret void }",
        "define preserve_mostcc void @f() { ret void }",
        "declare i32 @setjmp(ptr) returns_twice define void @f() { call i32 @setjmp(ptr null) ret void }",
        "define double @f(double %x) { %y = call double @llvm.sin.f64(double %x) ret double %y }",
        "declare i8 @llvm.smul.sat.i8(i8, i8)
         define i8 @f(i8 %x) { %y = call i8 @llvm.smul.sat.i8(i8 %x, i8 -2) ret i8 %y }",
        "define i8 @f(ptr addrspace(256) %p) { %x = load i8, ptr addrspace(256) %p ret i8 %x }",
    ];
    for source in sources {
        let ours = BaselineCompiler::new(Target::host()).compile(Module::parse(source).unwrap());
        let llvms =
            LlvmCompiler::new(Target::host(), Level::O0).compile(Module::parse(source).unwrap());
        assert!(ours.unwrap().bytes() == llvms.unwrap().bytes(), "{source}");
    }
}
