use orc_jit::Jit;
use orc_tests::Fixture;

use crate::support::{add, assert_in_order, call, is_second_run, output, run_again};

const GDB: &str =
    "gdb -nx -batch -iex 'set breakpoint pending on' -iex 'set debuginfod enabled off'";

const SOURCES: &str = r#"
//- main.c
int tentative, shared[2];
int inner(int);
static int outer(int seed) { return inner(seed + 1) + 1; }
int main(void) {
    tentative = 11, shared[1] = 12;
    return outer(4) == 0;
}
//- inner.c
int global = 21, shared[2];
static const char *label = "private";
int inner(int argument) {
    int local = argument * 3;
    return local + global + shared[1] + label[0];
}
//- commands
break inner.c:5
run
print local
print global
print label
print shared
backtrace
up 2
print tentative
continue
"#;

#[track_caller]
fn check(build: &str, orc: &str, inputs: &str) {
    let fixture = Fixture::new(SOURCES);
    output(&fixture.sh(&format!("sh -ec '{build}'")));
    let session = fixture.sh(&format!("{GDB} -x commands --args {orc} run -g {inputs}"));
    assert_in_order(
        &output(&session),
        &[
            "inner (argument=5) at inner.c:5",
            "return local + global",
            "$1 = 15",
            "$2 = 21",
            "\"private\"",
            "$4 = {0, 12}",
            "outer (seed=4) at main.c:3",
            "main () at main.c:6",
            "$5 = 11",
            "exited normally",
        ],
    );
}

#[test]
fn gccs_objects() {
    check("gcc -g -gz -fPIC -fcommon -ffunction-sections -c *.c", "$ORC", "main.o inner.o");
}

/// libLLVM, which `orc` has loaded, has a list for the debugger too.
#[test]
fn bitcode() {
    check("$CC -O0 -g -fcommon -c -emit-llvm *.c", "$ORC", "-O0 main.bc inner.bc");
}

#[test]
fn bitcode_that_is_compiled_on_demand() {
    for mode in ["-O0 --mode lazy", "--mode tiered"] {
        check("$CC -O0 -g -fcommon -c -emit-llvm *.c", "$ORC", &format!("{mode} main.bc inner.bc"));
    }
}

#[test]
fn clangs_objects_in_a_stripped_program() {
    check("$CC -O0 -g -fcommon -c *.c; strip -o stripped $ORC", "./stripped", "main.o inner.o");
}

#[test]
fn a_discarded_copy_gets_no_breakpoint() {
    let fixture = Fixture::new(
        "//- twice.h
         inline int twice(int x) { return 2 * x; }
         //- main.cpp
         #include \"twice.h\"
         int other();
         int main() { return twice(1) + other() - 6; }
         //- other.cpp
         #include \"twice.h\"
         int other() { return twice(2); }",
    )
    .build("$CXX -O0 -g -c *.cpp");
    let commands = "-ex 'break twice' -ex run -ex continue -ex continue";
    let session = fixture.sh(&format!("{GDB} {commands} --args $ORC run -g main.o other.o"));
    assert_in_order(&output(&session), &["twice (x=1)", "twice (x=2)", "exited normally"]);
}

#[test]
fn a_thread_local_is_not_mistaken_for_the_hosts() {
    let fixture = Fixture::new(
        "//- main.c
         _Thread_local int ours = 42; int plain = 7;
         int main(void) { return ours - 42; }",
    )
    .build("gcc -g -fPIC -c main.c");
    let commands = "-ex 'break main.c:2' -ex run -ex 'print ours' -ex 'print plain'";
    let session = fixture.sh(&format!("{GDB} {commands} --args $ORC run -g main.o"));
    assert_in_order(&output(&session), &["$1 = 7"]);
}

#[test]
fn removed_code_is_forgotten() {
    let names = ["first", "second", "third"];
    if is_second_run() {
        let jit = Jit::builder().debugger(true).build().unwrap();
        let [first, second, third] = names.map(|name| {
            let tracker = add(&jit, format!("{name}.o").into());
            assert_eq!(call(&jit, &format!("jit_{name}")), 1);
            tracker
        });
        // From the middle of the list, and from each end.
        for tracker in [second, third, first] {
            tracker.remove();
            // SAFETY: the debugger takes the signal.
            unsafe { libc::raise(libc::SIGTRAP) };
        }
        return;
    }
    let fixture = Fixture::new("//- one.c\nint NAME(void) { return 1; }").build(&format!(
        "for n in {}; do $CC -DNAME=jit_$n -c one.c -o $n.o; done",
        names.join(" ")
    ));
    let survey = names.map(|name| format!("-ex 'info address jit_{name}'")).join(" ");
    let stops = format!("-ex 'echo STOP\\n' {survey} -ex continue ").repeat(3);
    let text = output(&run_again(&fixture, &format!("{GDB} -readnever -ex run {stops} --args")));
    let known = text
        .split("STOP")
        .skip(1)
        .map(|answers| names.map(|name| answers.contains(&format!("Symbol \"jit_{name}\" is at"))));
    let expected = [[true, false, true], [true, false, false], [false; 3]];
    assert_eq!(known.collect::<Vec<_>>(), expected, "{text}");
    assert_in_order(&text, &["exited normally"]);
}
