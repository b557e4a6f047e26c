//! The options of `orc run`, and the process that the program finds itself in.

use std::os::unix::process::ExitStatusExt;

use orc_tests::Fixture;

/// Exits with 1 if `@probe` was inlined, so that its argument became a constant, and 0 otherwise.
const INLINING_PROBE: &str = "
//- probe.ll
define i32 @probe(i32 %x) {
  %known = call i1 @llvm.is.constant.i32(i32 %x)
  %status = zext i1 %known to i32
  ret i32 %status
}
define i32 @main() {
  %status = call i32 @probe(i32 5)
  ret i32 %status
}";

const ECHO: &str = r#"
#include <stdio.h>
int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) printf("[%s]", argv[i]);
    return !argv[0] || argv[argc];
}"#;

/// `source`, compiled to `main.o`.
fn program(source: &str) -> Fixture {
    Fixture::new(&format!("//- main.c\n{source}")).build("$CC -c main.c")
}

#[test]
fn the_level_chooses_the_ir_pipeline() {
    let fixture = Fixture::new(INLINING_PROBE);
    for (option, inlined) in [("", 1), ("-O0", 0), ("-O 0", 0), ("-O1", 1), ("-O2", 1), ("-O3", 1)]
    {
        fixture.orc(&format!("run {option} probe.ll")).exits(inlined, "");
    }
}

#[test]
fn passes_replace_the_ir_pipeline() {
    let fixture = Fixture::new(INLINING_PROBE);
    fixture.orc("run -O3 --passes none probe.ll").exits(0, "");
    fixture.orc("run -O3 --passes 'function(dce)' probe.ll").exits(0, "");
    fixture.orc("run -O0 --passes 'cgscc(inline),function(instcombine)' probe.ll").exits(1, "");
}

#[test]
fn entry_names_the_function_to_run() {
    let fixture = program("int main(void) { return 1; } int other(int argc) { return 10 + argc; }");
    fixture.orc("run main.o").exits(1, "");
    fixture.orc("run --entry other main.o -- a b").exits(13, "");
}

#[test]
fn stats_go_to_standard_error() {
    let outcome = program(ECHO).orc("run --stats main.o -- a");
    outcome.exits(0, "[a]");
    assert!(outcome.stderr.contains(|c: char| c.is_ascii_digit()), "no figures\n{outcome}");
}

#[test]
fn arguments_reach_the_program_unchanged() {
    program(ECHO)
        .orc(r#"run main.o -- 'a b' '' --stats -O9 -- @main.c é "$(printf '\377')""#)
        .prints(b"[a b][][--stats][-O9][--][@main.c][\xc3\xa9][\xff]");
}

#[test]
fn a_file_gives_arguments_one_a_line() {
    let fixture = program("int other(void) { return 3; }").build("mv main.o 'my object.o'");
    for text in ["--entry\nother\nmy object.o\n", "\u{feff}--entry\r\nother\r\n\r\nmy object.o"] {
        fixture.write("arguments", text);
        fixture.orc("run -O1 @arguments").exits(3, "");
    }
}

#[test]
fn the_exit_status_is_the_programs() {
    let fixture = program(
        r#"#include <stdio.h>
        #include <stdlib.h>
        int main(int argc, char **argv) {
            printf("buffered");
            if (argc > 2) exit(atoi(argv[1]));
            return atoi(argv[1]);
        }"#,
    );
    for (arguments, status) in [("0", 0), ("42", 42), ("-1", 255), ("259", 3), ("7 by-exit", 7)] {
        fixture.orc(&format!("run main.o -- {arguments}")).exits(status, "buffered");
    }
}

/// Rust's runtime ignores `SIGPIPE` and handles `SIGSEGV`, and a C program expects neither.
#[test]
fn signals_kill_the_program_as_they_would_a_native_one() {
    let fixture = program(
        "#include <signal.h>
        #include <stdlib.h>
        int main(int argc, char **argv) { return raise(atoi(argv[1])); }",
    );
    for signal in [libc::SIGPIPE, libc::SIGSEGV, libc::SIGABRT] {
        let outcome = fixture.orc(&format!("run main.o -- {signal}"));
        assert_eq!(outcome.status.signal(), Some(signal), "\n{outcome}");
    }
}

#[test]
fn standard_input_and_the_environment_are_the_programs() {
    program(
        r#"#include <stdio.h>
        #include <string.h>
        int main(int argc, char **argv, char **envp) {
            for (; *envp; envp++) if (!strncmp(*envp, "GREETING=", 9)) puts(*envp);
            for (int c; (c = getchar()) != EOF;) putchar(c);
        }"#,
    )
    .with("//- input\nsome text")
    .sh(r#"env GREETING=hi "$ORC" run main.o < input"#)
    .prints("GREETING=hi\nsome text\n");
}
