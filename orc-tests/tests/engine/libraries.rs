//! Runtime libraries.

use orc_jit::Jit;
use orc_tests::Fixture;

use crate::support::*;

const SOURCES: &str = r#"//- runtime.c
    #include <stdio.h>
    #include "orc_runtime.h"
    static long factor;
    __attribute__((constructor)) static void construct(void) { factor = 3; }
    static void note(const char *event) {
        FILE *file = fopen(EVENTS, "a");
        fputs(event, file);
        fclose(file);
    }
    #ifdef UNLOAD
    __attribute__((destructor)) static void unload(void) { note("unload "); }
    #endif
    void exiting(void) { note("exit "); }
    static long scale(long x) { return factor * x; }
    long public_function(long x) { return -x; }
    #ifdef STATUS
    int orc_runtime_init(orc_registry *registry) {
        note(factor && registry->version >= ORC_RUNTIME_VERSION ? "init " : "too early ");
        registry->define_function(registry, "scale", (orc_function)scale);
        registry->define_data(registry, DATA, &factor);
        registry->define_function(registry, "exiting", exiting);
        return STATUS;
    }
    #endif
    void orc_runtime_destroy(void) { note("destroy "); }
    //- user.c
    long public_function(long);
    long user_function(long x) { return public_function(x) - 1; }
    //- main.c
    extern long factor;
    long scale(long);
    int main(void) { return scale(factor); }
    //- exit.c
    #include <stdlib.h>
    void exiting(void);
    int main(void) { atexit(exiting); exit(4); }"#;

const USER: &str = "@factor = external global i64
    declare i64 @scale(i64)
    define i64 @use(i64 %x) {
        %a = call i64 @scale(i64 %x)  %b = load i64, ptr @factor  %y = add i64 %a, %b  ret i64 %y
    }";

fn library(definitions: &str) -> Fixture {
    let fixture = Fixture::new(SOURCES);
    fixture.write("orc_runtime.h", include_str!("../../../orc-link/include/orc_runtime.h"));
    fixture.write("events", "");
    fixture.build(&format!(
        r#"$CC -Wall -pedantic -shared -DEVENTS="\"$PWD/events\"" {definitions} -o libruntime.so runtime.c"#
    ))
}

const WITH_INIT: &str = r#"-DSTATUS=0 -DDATA='"factor"'"#;

fn load(jit: &Jit, fixture: &Fixture, file: &str) -> orc_jit::Result<()> {
    // SAFETY: the library is harmless.
    unsafe { jit.add_library(fixture.path(file)) }
}

fn events(fixture: &Fixture) -> String {
    let events = String::from_utf8(fixture.read("events")).unwrap();
    fixture.write("events", "");
    events
}

#[test]
fn init_chooses_the_symbols_and_destroy_waits_for_the_last_user_of_any_jit() {
    let fixture = library(WITH_INIT);
    in_every_mode(|builder, _| {
        let jits = [builder.clone(), builder].map(|builder| builder.build().unwrap());
        jits.iter().for_each(|jit| load(jit, &fixture, "libruntime.so").unwrap());
        assert!(jits[0].lookup("public_function").is_err());
        add(&jits[0], USER);
        let function = unary(&jits[0], "use");
        drop(jits);
        assert_eq!((function.call(10), events(&fixture)), (33, "init ".into()));
        drop(function);
        assert_eq!(events(&fixture), "destroy ");
    });
}

#[test]
fn without_init_the_public_symbols_are_used() {
    let (fixture, jit) = (library("-w"), Jit::new().unwrap());
    load(&jit, &fixture, "libruntime.so").unwrap();
    assert_eq!(unary(&jit, "public_function").call(4), -4);
    assert!(jit.lookup("scale").is_err());
    drop(jit);
    assert_eq!(events(&fixture), "destroy ");
}

#[test]
fn the_functions_of_a_dependency_are_not_a_librarys_own() {
    let fixture = library(WITH_INIT).build("$CC -shared -o libuser.so user.c $PWD/libruntime.so");
    let jit = Jit::new().unwrap();
    load(&jit, &fixture, "libuser.so").unwrap();
    assert_eq!(unary(&jit, "user_function").call(4), -5);
    drop(jit);
    assert_eq!(events(&fixture), "");
}

#[test]
fn a_failure_or_a_mistake_of_init_is_an_error() {
    for (definitions, message, expected) in [
        (r#"-DSTATUS=5 -DDATA='"factor"'"#, "orc_runtime_init returned 5", "init "),
        (r#"-DSTATUS=0 -DDATA='"scale"'"#, "defined `scale` twice", "init destroy "),
        ("-DSTATUS=0 -DDATA=0", "a symbol with no name", "init destroy "),
    ] {
        let (fixture, jit) = (library(definitions), Jit::new().unwrap());
        let error = load(&jit, &fixture, "libruntime.so").unwrap_err().to_string();
        assert!(error.contains("libruntime.so") && error.contains(message), "{error}");
        assert!(jit.lookup("scale").is_err());
        assert_eq!(events(&fixture), expected);
    }
}

#[test]
fn the_command_takes_one_here_and_in_another_process() {
    let fixture = library(WITH_INIT).build("$CC -c -emit-llvm main.c");
    let executor = format!("--executor '{}'", orc_tests::executor_command());
    for options in ["", "--mode lazy", "--mode tiered", &executor] {
        fixture.orc(&format!("run {options} main.bc -L. -lruntime")).exits(9, "");
        assert_eq!(events(&fixture), "init destroy ");
    }
}

#[test]
fn at_exit_destroy_runs_after_the_programs_handlers_and_before_the_librarys() {
    let executor = format!("--executor '{}'", orc_tests::executor_command());
    for (definitions, first) in [(WITH_INIT, "init "), ("-w", "")] {
        let fixture = library(&format!("-DUNLOAD {definitions}")).build("$CC -c exit.c");
        for options in ["", &executor] {
            fixture.orc(&format!("run {options} exit.o -L. -lruntime")).exits(4, "");
            assert_eq!(events(&fixture), format!("{first}exit destroy unload "));
        }
    }
}
