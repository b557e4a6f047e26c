//! The program and its shared libraries see one another as they would in a linked program.

use orc_tests::{Fixture, executor_command};

/// Asserts what `inputs` print: natively, in `orc` and in an executor.
#[track_caller]
fn check(fixture: &Fixture, inputs: &str, expected: &str) {
    fixture.check(inputs, expected);
    fixture.orc(&format!("run --executor \"{}\" {inputs}", executor_command())).prints(expected);
}

#[test]
fn the_program_starts_without_an_error_and_under_its_own_name() {
    let fixture = Fixture::new(
        r#"//- main.c
        #define _GNU_SOURCE
        #include <errno.h>
        #include <libgen.h>
        #include <stdio.h>
        #include <string.h>
        __attribute__((constructor)) static void up(void) { printf("%d ", errno); errno = 0; }
        int main(int argc, char **argv) {
            printf("%d ", errno);
            printf("%d ", strcmp(program_invocation_name, argv[0]));
            printf("%d\n", strcmp(program_invocation_short_name, basename(argv[0])));
        }"#,
    );
    check(&fixture.build("$CC -c main.c"), "./main.o", "0 0 0 0\n");
}

#[test]
fn the_cpp_library_uses_the_programs_operator_new() {
    let fixture = Fixture::new(
        r#"//- main.cpp
        #include <cstdio>
        #include <cstdlib>
        #include <sstream>
        int live;
        void *operator new(size_t size) { live++; return (char *)malloc(size + 16) + 16; }
        void operator delete(void *block) noexcept { if (block) live--, free((char *)block - 16); }
        std::string lasting(200, 'y');
        int main() {
            {
                std::ostringstream stream;
                stream << lasting << 1.5;
                printf("%zu ", stream.str().append(100, 'x').size());
            }
            printf("%d\n", live);
        }"#,
    )
    .build("$CXX -c main.cpp; $CXX -c -emit-llvm main.cpp");
    check(&fixture, "main.o -lstdc++", "303 1\n");
    fixture.orc("run main.bc").prints("303 1\n");
    fixture.orc("run --mode lazy main.bc -lstdc++").refuses(&["allocator", "eager"]);
}

#[test]
fn the_c_library_uses_the_programs_malloc_and_gives_it_no_other_block() {
    let fixture = Fixture::new(
        r#"//- main.c
        #include <dlfcn.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        static _Alignas(16) char heap[1 << 20];
        static _Atomic size_t used, freed;
        void *malloc(size_t size) {
            char *block = heap + __c11_atomic_fetch_add(&used, (size + 31) & ~15, 5);
            *(size_t *)block = size;
            return block + 16;
        }
        void free(void *block) {
            if (block && (size_t)((char *)block - heap) > sizeof heap) abort();
            freed++;
        }
        void *calloc(size_t count, size_t size) { return malloc(count * size); }
        void *realloc(void *old, size_t size) {
            size_t had = old ? ((size_t *)old)[-2] : 0;
            void *block = memcpy(malloc(size), old, had < size ? had : size);
            free(old);
            return block;
        }
        int main(int argc, char **argv) {
            free(strdup(argv[0]));
            dlerror();
            size_t before = freed;
            fclose(fopen("/dev/null", "r"));
            printf("%d\n", freed > before);
        }"#,
    )
    .build("$CC -fno-builtin -c main.c; $CC -fno-builtin -c -emit-llvm main.c");
    check(&fixture, "main.o", "1\n");
    fixture.orc("run main.bc").prints("1\n");
    fixture.orc("run --mode tiered main.bc").refuses(&["allocator", "eager"]);
}

#[test]
fn the_c_library_reads_the_programs_variables() {
    let fixture = Fixture::new(
        r#"//- main.c
        #include <argp.h>
        const char *argp_program_version = "version 1";
        int main(void) { argp_parse(&(struct argp){0}, 2, (char *[]){"x", "--version", 0}, 0, 0, 0); }"#,
    );
    check(&fixture.build("$CC -c main.c"), "main.o", "version 1\n");
}

const CALLBACKS: &str = r#"
//- library.c
#include <stdio.h>
extern int numbers[];
int callback(void);
int *second = &numbers[1];
__attribute__((weak)) int hook(void) { return 0; }
__attribute__((constructor)) static void up(void) { printf("up %d\n", callback()); }
__attribute__((destructor)) static void down(void) { printf("down %d\n", callback()); }
int library(void) { return *second + hook(); }
//- callback.c
int numbers[] = {10, 20};
static int first(void) { return numbers[0]; }
static void *choose(void) { return first; }
__attribute__((ifunc("choose"))) static int indirect(void);
int callback(void) { return indirect(); }
//- main.c
#include <stdio.h>
int library(void);
int hook(void) { return 3; }
__attribute__((constructor)) static void up(void) { puts("program up"); }
__attribute__((destructor)) static void down(void) { puts("program down"); }
int main(void) { printf("%d\n", library()); }
"#;

fn callbacks() -> Fixture {
    Fixture::new(CALLBACKS).build(
        "$CC -c main.c callback.c; ar rcs callback.a callback.o
         $CC -shared -Wl,-z,now library.c -o library.so; $CC -shared callback.c -o callback.so",
    )
}

#[test]
fn a_library_uses_the_program_its_archives_and_later_libraries_from_start_to_end() {
    let fixture = callbacks();
    for provider in ["callback.o", "callback.a", "callback.so"] {
        let expected = "up 10\nprogram up\n23\nprogram down\ndown 10\n";
        check(&fixture, &format!("main.o library.so {provider}"), expected);
    }
}

#[test]
fn a_library_calls_functions_that_are_not_compiled_yet() {
    callbacks()
        .build("$CC -c -emit-llvm main.c callback.c")
        .orc("run --mode lazy main.bc library.so callback.bc")
        .prints("up 10\nprogram up\n23\nprogram down\ndown 10\n");
}

#[test]
fn what_a_library_lacks_is_named_before_anything_runs() {
    callbacks().orc("run main.o library.so").refuses(&["library.so refers to", "numbers|callback"]);
}

#[test]
fn replacing_a_librarys_thread_local_is_refused() {
    Fixture::new(
        "//- library.c
         __thread int level = 1;
         int get(void) { return level; }
         //- main.c
         __thread int level = 2;
         int get(void);
         int main(void) { return get(); }",
    )
    .build("$CC -shared library.c -o library.so; $CC -c main.c")
    .orc("run main.o library.so")
    .refuses(&["library.so", "level", "thread-local"]);
}

#[test]
fn libraries_start_and_end_in_the_loaders_order() {
    let fixture = Fixture::new(
        r#"//- library.c
        #include <stdio.h>
        __attribute__((constructor)) static void up(void) { printf("+" NAME); }
        __attribute__((destructor)) static void down(void) { printf("-" NAME); }
        //- main.c
        int main(void) {}"#,
    )
    .build(
        r#"$CC -c main.c
           for name in a b e; do $CC -shared -DNAME=\"$name\" library.c -o lib$name.so; done
           $CC -shared -DNAME=\"d\" library.c -o libd.so ./liba.so ./libb.so"#,
    );
    check(&fixture, "main.o libe.so libd.so", "+b+a+d+e-e-d-a-b");
}

#[test]
fn the_libraries_of_the_jit_are_out_of_sight() {
    let fixture = Fixture::new(
        r#"//- library.c
        int compress(void) { return 5; }
        int library(void) { return compress(); }
        //- main.c
        #include <stdio.h>
        __attribute__((weak)) void zlibVersion(void), LLVMContextCreate(void);
        int library(void);
        int main(void) { printf("%d %d %d\n", library(), !!zlibVersion, !!LLVMContextCreate); }"#,
    )
    .build("$CC -O0 -shared library.c -o library.so; $CC -c main.c");
    check(&fixture, "main.o library.so", "5 0 0\n");
}
