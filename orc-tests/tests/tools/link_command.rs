use orc_tests::Fixture;

use crate::support::{assert_in_order, output};

#[test]
fn nothing_runs_and_the_map_shows_everything() {
    let fixture = Fixture::new(
        r#"//- main.cpp
        #include <stdio.h>
        #include <string>
        extern "C" int from_library(), from_its_dependency();
        extern "C" void *choose() { puts("resolver ran"); return (void *)from_library; }
        int chosen() __attribute__((ifunc("choose")));
        thread_local int per_thread = 1;
        char table[300];
        __attribute__((constructor)) static void start() { puts("constructor ran"); }
        int main(int, char **argv) {
            fputs((std::string(argv[0]) + " ran\n").c_str(), stdout);
            return chosen() + from_its_dependency() + per_thread - 1;
        }
        //- library.c
        #include <stdio.h>
        __attribute__((constructor)) static void start(void) { puts("library ran"); }
        int NAME(void) { return 0; }"#,
    )
    .build(
        "$CXX -c main.cpp; $CXX -c -emit-llvm main.cpp
         $CC -shared -DNAME=from_its_dependency library.c -o libbelow.so
         $CC -shared -DNAME=from_library library.c -L. -lbelow -Wl,-rpath,'$ORIGIN' -o libabove.so",
    );
    let inputs = "main.o libabove.so -lstdc++";
    assert_eq!(output(&fixture.orc(&format!("run {inputs}"))).matches(" ran\n").count(), 5);
    fixture.orc(&format!("link {inputs}")).prints("");
    fixture.orc("link main.bc libabove.so -lstdc++").prints("");

    let map = output(&fixture.orc(&format!("link --map {inputs}")));
    assert_eq!(map, output(&fixture.orc(&format!("link --map {inputs}"))));
    let words = map.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_in_order(
        &words,
        &[
            "main.o 0x700000000000",
            "code .text",
            "local start()",
            "global main",
            "data .bss",
            "300 global table",
            "thread-local .tdata",
            "4 global per_thread",
            "16 got-tls per_thread",
            "import stdout",
        ],
    );
}

#[test]
fn the_errors_are_those_of_run() {
    let fixture = Fixture::new(
        "//- main.c
         int missing(void); int main(void) { return missing(); }
         //- empty.c
         int unrelated;
         //- fixed.c
         extern char **environ; char ***where(void) { return &environ; } int main(void) {}
         //- mismatch.c
         extern _Thread_local int environ; int main(void) { return environ; }",
    )
    .build("$CC -c *.c; gcc -fno-pic -c fixed.c; head -c 200 main.o > cut.o");
    for inputs in
        ["main.o", "main.o main.o", "empty.o", "cut.o", "fixed.o", "mismatch.o", "main.o -lnone"]
    {
        let [run, link] =
            ["run", "link --map"].map(|verb| fixture.orc(&format!("{verb} {inputs}")));
        link.refuses(&[]);
        assert_eq!(link.stderr, run.stderr);
    }
}

#[test]
fn a_foreign_program_links_against_what_its_libraries_are_assumed_to_have() {
    let fixture = Fixture::new(
        "//- main.c
         extern _Thread_local int their_errno;
         int only_over_there(void), helper(void);
         int main(void) { return only_over_there() + helper() + their_errno; }
         //- helper.c
         int helper(void) { return 1; }",
    )
    .build(
        "$CC --target=aarch64-linux-gnu -c *.c; $AR rc libhelper.a helper.o
         $CC --target=aarch64-linux-gnu -c -emit-llvm *.c
         $CC -c helper.c -o native.o",
    );
    let map = output(&fixture.orc("link --map main.o -L. -lhelper -lm"));
    assert_in_order(&map, &["libhelper.a(helper.o)", "global       helper"]);
    assert_in_order(&map, &["main.o", "stub         only_over_there"]);
    let map = output(&fixture.orc("link --map main.bc helper.bc"));
    assert_in_order(&map, &["main.bc", "stub         only_over_there"]);
    fixture.orc("link main.o native.o").refuses(&["native.o", "another architecture"]);
    fixture.orc("link helper.o").refuses(&["main"]);
}
