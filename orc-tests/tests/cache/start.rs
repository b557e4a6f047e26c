//! What a warm start of `orc` leaves undone, and that it still works when that comes to be needed.

use orc_tests::Fixture;

/// Names the first use of LLVM, and the first thread.
const SPY: &str = r#"//- spy.c
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    #define SPY(name, what) void *name(void *a, void *b, void *c, void *d) { \
      static int seen; \
      if (!seen++) fputs(what "\n", stderr); \
      return ((void *(*)(void *, void *, void *, void *))dlsym(RTLD_NEXT, #name))(a, b, c, d); }
    SPY(LLVMContextCreate, "LLVM")
    SPY(pthread_create, "thread")"#;

fn spied(source: &str) -> Fixture {
    Fixture::new(source).with(SPY).build("$CC -w -shared spy.c -o spy.so")
}

const RUN: &str = "env LD_PRELOAD=./spy.so $ORC run --cache=cache";

#[test]
fn a_module_that_was_split_is_linked_without_llvm_or_a_thread() {
    let main = "define i32 @main() { %x = call i64 @f0(i64 -12000)  %y = trunc i64 %x to i32  ret i32 %y }";
    let fixture = spied(&format!("//- main.ll\n{}{main}", crate::warm::large("")));
    let run = || fixture.sh(&format!("{RUN} -O0 --jobs=2 main.ll"));
    let (cold, warm) = (run(), run());
    assert!(cold.stderr.contains("LLVM") && cold.stderr.contains("thread"), "{cold}");
    warm.exits(0, "");
    assert_eq!(warm.stderr, "");
}

#[test]
fn llvm_starts_at_the_first_miss_and_serves_older_exit_handlers() {
    let fixture = spied(
        r#"//- main.c
           #include <stdio.h>
           #include <stdlib.h>
           static long scale(long n, long *p) { puts("scale"); long old = *p; return *p = n, n * old; }
           static long shift(long n, long *p) { puts("shift"); long old = *p; return *p = n, old << n; }
           static long (*volatile steps[])(long, long *) = {scale, shift};
           static long total = 2;
           static void last(void) { if (total != 2) printf("%ld\n", steps[1](4, &total)); }
           int main(int count, char **words) { atexit(last); if (count > 1) steps[0](3, &total); }"#,
    );
    let fixture = fixture.build("$CC -c -emit-llvm main.c");
    for mode in ["lazy", "tiered"] {
        let run = |more| fixture.sh(&format!("{RUN} --mode={mode} --jobs=1 main.bc {more}"));
        let (_cold, warm, further) = (run(""), run(""), run("-- more"));
        warm.exits(0, "");
        assert!(!warm.stderr.contains("LLVM"), "{warm}");
        further.exits(0, "scale\nshift\n48\n");
        assert!(further.stderr.contains("LLVM"), "{further}");
    }
}
