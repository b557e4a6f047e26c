//! Shared libraries, `-l` and `-L`.

use orc_tests::Fixture;

const SOURCES: &str = r#"
//- main.c
#include <stdio.h>
extern int calls;
const char *kind(void);
int main(void) { const char *name = kind(); printf("%s %d\n", name, calls); }
//- kind.c
int calls;
const char *kind(void) { calls++; return KIND; }
"#;

/// `shared/` has a shared library, `static/` an archive, and `both/` has both.
fn libraries() -> Fixture {
    Fixture::new(SOURCES).build(
        r#"$CC -c main.c; mkdir shared static both
           $CC -shared -DKIND='"shared"' kind.c -o shared/libkind.so
           $CC -c -DKIND='"static"' kind.c; ar rcs static/libkind.a kind.o
           cp shared/* static/* both"#,
    )
}

#[test]
fn a_shared_library_is_an_input_whatever_its_name() {
    let fixture = libraries().build("cp shared/libkind.so plugin");
    fixture.check("main.o shared/libkind.so", "shared 1\n");
    fixture.orc("run main.o plugin").prints("shared 1\n");
}

#[test]
fn directories_are_searched_in_order() {
    let fixture = libraries();
    fixture.orc("run main.o -L shared -L static -l kind").prints("shared 1\n");
    fixture.orc("run main.o -Lstatic -Lshared -lkind").prints("static 1\n");
    fixture.orc("run main.o -l kind -L absent -L static").prints("static 1\n");
}

#[test]
fn a_shared_library_is_preferred_to_an_archive_beside_it() {
    libraries().orc("run main.o -L both -l kind").prints("shared 1\n");
}

#[test]
fn a_library_may_be_a_linker_script() {
    libraries()
        .with("//- libscript.so\n/* Like glibc's. */\nGROUP ( AS_NEEDED ( -lm ) static/libkind.a )")
        .check("main.o -L. -lscript", "static 1\n");
}

#[test]
fn the_programs_own_definition_wins() {
    libraries().check("main.o kind.o shared/libkind.so", "static 1\n");
}

#[test]
fn the_maths_library() {
    Fixture::new(
        r#"//- main.c
        #include <math.h>
        #include <stdio.h>
        volatile double x = 2;
        int main(void) { printf("%.4f %.4f %.4f\n", cbrt(x), sin(x), pow(x, 0.25)); }"#,
    )
    .build("$CC -c main.c")
    .check("main.o -l m", "1.2599 0.9093 1.1892\n");
}

#[test]
fn a_librarys_constructor_runs_first_and_its_thread_locals_are_shared() {
    Fixture::new(
        r#"//- library.c
        __thread int level = 1;
        __attribute__((constructor)) static void up(void) { level = 10; }
        int get_level(void) { return level; }
        //- main.c
        #include <pthread.h>
        #include <stdio.h>
        extern __thread int level;
        int get_level(void);
        static void *bump(void *unused) { level++; printf("%d\n", get_level()); return 0; }
        __attribute__((constructor)) static void up(void) { bump(0); }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, 0, bump, 0);
            pthread_join(thread, 0);
            bump(0);
        }"#,
    )
    .build("$CC -shared library.c -o liblevel.so; $CC -c main.c")
    .check("main.o -L. -llevel", "11\n2\n12\n");
}

#[test]
fn atomics_and_builtins_need_no_option() {
    Fixture::new(
        r#"//- main.c
        #include <stdio.h>
        struct Wide { long parts[4]; };
        _Atomic struct Wide shared;
        volatile __int128 big = (__int128)1 << 70;
        int main(void) {
            shared = (struct Wide){{1, 2, 3, 4}};
            struct Wide copy = shared;
            int has_sse2 = __builtin_cpu_supports("sse2") != 0;
            printf("%ld %ld %d\n", copy.parts[3], (long)(big / (big >> 5)), has_sse2);
        }"#,
    )
    .build("$CC -Wno-atomic-alignment -c main.c")
    .orc("run main.o")
    .prints("4 32 1\n");
}
