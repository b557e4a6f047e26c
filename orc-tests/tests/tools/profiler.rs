use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use orc_jit::Jit;
use orc_tests::Fixture;

use crate::support::{add, assert_in_order, call, is_second_run, output, run_again};

/// The map of a process, which is deleted with this.
struct Map(String);

impl Map {
    fn of(process: impl std::fmt::Display) -> Self {
        Self(format!("/tmp/perf-{process}.map"))
    }

    fn names(&self) -> Vec<String> {
        let text = fs::read_to_string(&self.0).unwrap();
        text.lines().map(|line| line.splitn(3, ' ').nth(2).unwrap().to_owned()).collect()
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

#[test]
fn perf_names_functions_and_lines() {
    let fixture = Fixture::new(
        r#"//- busy.cpp
        #include <stdio.h>
        #include <unistd.h>
        namespace work { __attribute__((noinline)) static void spin(volatile long *count) {
            while (++*count < 200000000) {}
        } }
        int main() { long count = 0; work::spin(&count); printf("%d", getpid()); }"#,
    )
    .build("$CXX -g -c busy.cpp");
    let perf = |arguments: &str| {
        output(&fixture.sh(&format!("env HOME=\"$PWD\" JITDUMPDIR=. perf {arguments}")))
    };
    let _map = Map::of(perf("record -N -B -k mono -e cpu-clock:u -F 500 $ORC run --perf busy.o"));
    let busiest = |file: &str| {
        let report = perf(&format!("report -q --stdio -i {file} --sort dso,sym"));
        report.lines().next().unwrap().to_owned()
    };
    assert_in_order(&busiest("perf.data"), &["[JIT]", "work::spin(long volatile*)"]);
    perf("inject --jit -i perf.data -o jitted.data");
    assert_in_order(&busiest("jitted.data"), &["jitted-", "work::spin(long volatile*)"]);
    let lines = perf("script -i jitted.data -F ip,sym,srcline -S 'work::spin(long volatile*)'");
    assert_in_order(&lines, &["work::spin", "busy.cpp:4"]);
}

#[test]
fn the_files_are_private_and_a_child_has_its_own() {
    if !is_second_run() {
        let fixture = Fixture::new(
            r#"//- parent.ll
            define i32 @parent() { ret i32 1 }
            define i32 @"two\0A1000 10 lines"() { ret i32 2 }
            //- child.c
            int child(void) { return 3; }
            //- later.c
            int later(void) { return 4; }
            //- victim
            untouched"#,
        )
        .build("llc-22 -filetype=obj parent.ll; $CC -c child.c later.c");
        output(&run_again(&fixture, "JITDUMPDIR=."));
        return assert_eq!(fixture.read("victim").trim_ascii(), b"untouched");
    }
    let (map, dump) = (Map::of(std::process::id()), format!("jit-{}.dump", std::process::id()));
    symlink("victim", &dump).unwrap();
    let jit = Jit::builder().profiler(true).build().unwrap();
    let run = |name: &str| {
        add(&jit, format!("{name}.o").into());
        call(&jit, name)
    };
    run("parent");
    // SAFETY: the JIT survives a fork, and the child does nothing else.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(run("child"));
        }
        assert_eq!(libc::waitpid(child, &mut 0, 0), child);
        child
    };
    run("later");

    let childs_map = Map::of(child);
    assert_eq!(map.names(), ["parent", r"two\n1000 10 lines", "later"]);
    assert_eq!(childs_map.names(), ["parent", r"two\n1000 10 lines", "child"]);
    let has =
        |path: &str, name: &str| String::from_utf8_lossy(&fs::read(path).unwrap()).contains(name);
    assert!(has(&format!("jit-{child}.dump"), "child\0") && !has(&dump, "child\0"));
    for path in [&map.0, &dump] {
        assert_eq!(fs::symlink_metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
