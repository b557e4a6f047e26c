//! IR text as editors save it, and inputs told apart by content alone.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use orc_tests::{Fixture, Run, orc_run};

const HELLO: &str = r#"; Grüße, with no triple and no data layout.
@text = private constant [6 x i8] c"hello\00"
declare i32 @puts(ptr)
define i32 @main() {
  call i32 @puts(ptr @text) ; a comment
  ret i32 0
}
"#;

#[track_caller]
fn check(name: impl AsRef<OsStr>, text: &str) {
    let fixture = Fixture::new("");
    fixture.write(name.as_ref(), text);
    orc_run().arg(fixture.path(name.as_ref())).outcome().prints("hello\n");
}

#[test]
fn crlf() {
    check("main.ll", &HELLO.replace('\n', "\r\n"));
}

#[test]
fn byte_order_mark() {
    check("main.ll", &format!("\u{feff}{HELLO}"));
}

#[test]
fn byte_order_mark_with_crlf_and_no_last_newline() {
    check("main.ll", &format!("\u{feff}{}", HELLO.trim_end().replace('\n', "\r\n")));
}

#[test]
fn any_file_name() {
    for name in ["main", "MAIN.LL", "main.o", "main.bc", "libmain.so", "my módulo (1), 'new'.txt"]
    {
        check(name, HELLO);
    }
    check(OsStr::from_bytes(b"not-utf-8-\xff.ll"), HELLO);
}

#[test]
fn text_from_a_pipe() {
    Fixture::new(&format!("//- main.ll\n{HELLO}"))
        .sh(r#"cat main.ll | "$ORC" run /dev/stdin"#)
        .prints("hello\n");
}

#[test]
fn text_bitcode_and_objects_link_together_under_each_others_names() {
    Fixture::new(
        "//- main.c
        int twice(int);
        int main(void) { return twice(20); }
        //- twice.c
        int next(int);
        int twice(int x) { return next(x) * 2; }
        //- next.c
        int next(int x) { return x + 1; }",
    )
    .build(
        "$CC -S -emit-llvm main.c -o text.o
         $CC -c -emit-llvm twice.c -o bitcode.ll
         $CC -c next.c -o object.bc",
    )
    .orc("run text.o bitcode.ll object.bc")
    .exits(42, "");
}
