//! The JIT inside a shared library that a C program loads with `dlopen`.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use orc_tests::{Fixture, build, own_file};

static PLUGIN: LazyLock<PathBuf> = LazyLock::new(|| build("orc-tests", &["--example=plugin"]));

/// A directory with the sources, and two copies of the plugin, which the loader keeps apart.
fn fixture() -> Fixture {
    let fixture = Fixture::new("");
    for source in ["plugin.h", "guest.cpp", "two_plugins.c", "llvm_user.c"] {
        fixture.write(source, fs::read(own_file("tests/plugin").join(source)).unwrap());
    }
    for copy in ["first.so", "second.so"] {
        fs::copy(&*PLUGIN, fixture.path(copy)).unwrap();
    }
    fixture
}

#[test]
fn two_plugins_run_exceptions_and_thread_locals() {
    const ROUND: &str = "\
        started\n\
        started\n\
        main: 100 101 100, caught 7 8\n\
        older: 100 101 100, caught 7 8\n\
        left after 2\n\
        newer: 100 101 100, caught 7 8\n\
        stopped\n\
        alone: 101\n\
        stopped\n";
    let fixture = fixture().build(
        "$CC -pthread two_plugins.c -o host
         $CXX -c guest.cpp
         $CXX -c -emit-llvm guest.cpp
         $CXX -c -ftls-model=initial-exec guest.cpp -o static_tls.o",
    );
    for guest in ["guest.o eager", "static_tls.o eager", "guest.bc eager", "guest.bc lazy"] {
        for scope in ["local", "global"] {
            fixture.sh(&format!("./host {guest} {scope}")).prints(ROUND.repeat(2));
        }
    }
}

#[test]
fn a_plugin_that_has_made_a_jit_stays_mapped_for_its_threads() {
    let fixture = fixture().with(
        r#"//- host.c
           #include "plugin.h"
           int main(void) {
             close_plugin(open_plugin("./first.so", "eager", "local"));
             puts(dlopen("./first.so", RTLD_NOW | RTLD_NOLOAD) ? "mapped" : "gone");
           }"#,
    );
    fixture.build("$CC host.c -o host").sh("./host").prints("mapped\n");
}

#[test]
fn plugins_share_llvm_with_their_host_and_each_other() {
    let fixture = fixture()
        .with(
            "//- answer.ll
             define i64 @answer() { ret i64 42 }
             //- fatal.ll
             declare i32 @llvm.amdgcn.workitem.id.x()
             define i32 @fatal() { %id = call i32 @llvm.amdgcn.workitem.id.x() ret i32 %id }",
        )
        .build("$CC -pthread llvm_user.c -o host $(llvm-config-22 --cflags --ldflags --libs)");
    for plugins in [&["./first.so"][..], &["./first.so", "./second.so"]] {
        let outcome = fixture.sh(&format!("./host {}", plugins.join(" ")));
        let rounds = "plugin: 20\n".repeat(plugins.len());
        let end = "symbols: 1\nthe host's handler: Cannot select\n";
        outcome.exits(7, format!("host: 20\n{rounds}{end}"));
        assert_eq!(outcome.stderr.matches("Cannot select").count(), 20 * plugins.len());
    }
}
