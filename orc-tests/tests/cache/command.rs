//! `orc run --cache` and `orc cache`.

use orc_tests::{Fixture, Form, Outcome, Run, real};

use crate::support::entry_files;

const MODES: [&str; 3] = ["eager", "lazy", "tiered"];

/// Has constructors, exit handlers, exceptions, templates, thread-locals and labels as values.
const PROGRAM: &str = r#"
    //- main.cpp
    #include <cstdio>
    #include <cstdlib>
    #include <map>
    #include <string>
    extern "C" int run(const char *code);
    static struct Greeter { Greeter() { puts("hello"); } ~Greeter() { puts("bye"); } } greeter;
    thread_local int depth = 3;
    static void last() { printf("last %d\n", depth); }
    int main(int count, char **) {
        atexit(last);
        std::map<std::string, int> counts;
        try { counts.at("none"); } catch (const std::exception &) { counts["caught"] = run("aab."); }
        printf("%d\n", counts["caught"]);
    }
    //- run.c
    int run(const char *code) {
        static void *const steps[] = {&&add, &&twice, &&end};
        int value = 0;
    #define NEXT goto *steps[*code == '.' ? 2 : *code++ - 'a']
        NEXT;
    add: value += 1; NEXT;
    twice: value *= 2; NEXT;
    end: return value;
    }"#;

pub(crate) const PRINTED: &str = "hello\n4\nlast 3\nbye\n";
pub(crate) const INPUTS: &str = "main.bc run.ll -l stdc++";

pub(crate) fn program() -> Fixture {
    Fixture::new(PROGRAM).build("$CXX -c -emit-llvm main.cpp; $CC -S -emit-llvm run.c")
}

/// The number before `word` in a line of `--stats` about the cache.
pub(crate) fn count(outcome: &Outcome, word: &str) -> u64 {
    let mut lines = outcome.stderr.lines().filter_map(|line| line.strip_prefix("cache "));
    lines.find_map(|line| line.strip_suffix(word)?.trim().parse().ok()).unwrap_or(0)
}

#[track_caller]
pub(crate) fn assert_warm(outcome: &Outcome) {
    assert!(count(outcome, "hits") > 0 && count(outcome, "misses") == 0, "{outcome}");
    for stage in ["parse", "extract", "verify", "optimize", "codegen"] {
        let line = outcome.stderr.lines().find(|line| line.starts_with(stage)).unwrap();
        assert!(line.ends_with(" 0.000 ms"), "{outcome}");
    }
    assert!(!outcome.stderr.contains("functions"), "{outcome}");
}

#[test]
fn a_second_process_parses_and_compiles_nothing() {
    let fixture = program();
    fixture.native("main.bc run.ll").prints(PRINTED);
    for mode in MODES {
        let command = format!("run --stats --cache cache --jobs 3 --mode {mode} {INPUTS}");
        let cold = fixture.orc(&command);
        cold.exits(0, PRINTED);
        assert!(count(&cold, "misses") > 0 && count(&cold, "writes") > 0, "{cold}");
        let warm = fixture.orc(&command);
        warm.exits(0, PRINTED);
        assert_warm(&warm);
    }
}

#[test]
fn lua_runs_from_the_cache_in_every_mode() {
    let (lua, script, fixture) = (real::lua(), real::lua_script(), Fixture::new(""));
    let (expected, cache) = (lua.native().arg(&script).succeed(), fixture.path("cache"));
    for mode in MODES {
        let options = ["-O0", "--stats", "--mode", mode, "--cache", cache.to_str().unwrap()];
        let [cold, warm] =
            [(); 2].map(|()| lua.jit(Form::Bitcode, &options).arg(&script).outcome());
        cold.exits(0, &expected);
        warm.exits(0, &expected);
        assert_warm(&warm);
    }
}

#[test]
fn exit_handlers_can_compile_after_a_warm_start() {
    let fixture = Fixture::new(
        r#"//- main.c
           #include <stdio.h>
           #include <stdlib.h>
           #include <string.h>
           static int count;
           static void early(int n) { switch (n) { case 2: puts("two"); break; case 5: puts("5"); } }
           static void late(char *s) { switch (strlen(s)) { case 4: puts(s); break; case 7: abort(); } }
           static void handler(void) { if (count > 1) late("late"); }
           int main(int n, char **words) { count = n; atexit(handler); if (n > 1) early(n); }"#,
    )
    .build("$CC -O0 -Xclang -disable-O0-optnone -c -emit-llvm main.c");
    for options in ["--mode lazy -O0", "--mode lazy -O2 --passes none", "--mode tiered"] {
        let command = format!("run --cache cache --jobs 1 {options} main.bc");
        fixture.orc(&command).prints("");
        let perturbed = format!("env MALLOC_PERTURB_=165 $RUN \"$ORC\" {command} -- more");
        fixture.sh(&perturbed).prints("two\nlate\n");
    }
}

#[test]
fn processes_share_a_cache_that_is_too_small_for_them() {
    let fixture = program();
    let run = |mode| format!("run --cache cache --cache-limit 40K --mode {mode} {INPUTS}");
    std::thread::scope(|scope| {
        for mode in ["eager", "lazy", "lazy", "tiered"] {
            let (fixture, command) = (&fixture, run(mode));
            scope.spawn(move || (0..2).for_each(|_| fixture.orc(&command).prints(PRINTED)));
        }
    });
    let sizes =
        entry_files(&fixture.path("cache")).into_iter().map(|it| it.metadata().unwrap().len());
    assert!((1..=40 << 10).contains(&sizes.sum::<u64>()));
}

#[test]
fn damaged_entries_cost_a_compilation() {
    let fixture = program();
    let command = format!("run --stats --cache cache {INPUTS}");
    fixture.orc(&command).exits(0, PRINTED);
    let files = entry_files(&fixture.path("cache"));
    for file in &files {
        let mut bytes = fixture.read(file);
        *bytes.last_mut().unwrap() ^= 1;
        fixture.write(file, bytes);
    }
    let mended = fixture.orc(&command);
    mended.exits(0, PRINTED);
    assert_eq!(count(&mended, "rejected"), files.len() as u64);
    assert_warm(&fixture.orc(&command));
}

#[test]
fn a_limit_on_the_size_of_files_costs_a_compilation() {
    let fixture = Fixture::new(
        r#"//- main.c
           #include <stdio.h>
           #include <sys/resource.h>
           void after(int index) { putchar('a' + index); }
           void (*volatile call)(int) = after;
           int main(void) { setrlimit(RLIMIT_FSIZE, &(struct rlimit){900, 900}); call(0); }"#,
    )
    .build("$CC -c -emit-llvm main.c");
    let outcome = fixture.orc("run --stats --jobs 1 --mode lazy --cache cache main.bc");
    outcome.exits(0, "a");
    assert!(count(&outcome, "failures") > 0, "{outcome}");
}

/// The disk is a file system of three pages, which only this test's processes see.
#[test]
fn a_full_disk_costs_a_compilation() {
    let fixture = program();
    let mount = "mkdir -p disk; mount -t tmpfs -o size=12k,mode=700 tmpfs disk";
    if !fixture.sh(&format!("unshare -rm sh -ec '{mount}'")).status.success() {
        return eprintln!("skipped: this system lets no user mount a file system");
    }
    let run = format!("$RUN \"$ORC\" run --stats --cache disk {INPUTS}");
    let outcome =
        fixture.sh(&format!("unshare -rm sh -ec '{mount}; {run}; {run}; ! ls disk/inc*'"));
    outcome.exits(0, PRINTED.repeat(2));
    assert!(outcome.stderr.contains("No space left"), "{outcome}");
}

#[test]
fn a_program_may_change_its_directory_and_close_its_descriptors() {
    let fixture = Fixture::new(
        r#"//- main.c
           #include <stdio.h>
           #include <unistd.h>
           __attribute__((noinline)) void after(void) { for (int i = 0; i < 40; i++) printf("%.0d", 0); }
           int main(void) {
               for (int file = 3; file < 100; file++) close(file);
               if (chdir("elsewhere")) return 1;
               void (*volatile call)(void) = after;
               call();
           }
           //- elsewhere/file"#,
    )
    .build("$CC -c -emit-llvm main.c");
    let command = "run --stats --jobs 1 --mode lazy --cache cache main.bc";
    fixture.orc(command).exits(0, "");
    assert_warm(&fixture.orc(command));
}

#[test]
fn info_and_clear() {
    let fixture = program();
    fixture.orc("cache info cache").prints("0 entries, 0 bytes\n");
    assert!(!fixture.path("cache").exists());
    fixture.orc(&format!("run --cache cache {INPUTS}")).prints(PRINTED);
    fixture.write("cache/notes", "mine");
    let files = entry_files(&fixture.path("cache"));
    let bytes: u64 =
        files.iter().map(|it| it.metadata().unwrap().len().next_multiple_of(4096)).sum();
    fixture.orc("cache info cache").prints(format!("4 entries, {bytes} bytes\n"));
    fixture.orc("cache clear cache").prints(format!("deleted 4 entries, {bytes} bytes\n"));
    fixture.sh("ls -A cache").prints("notes\n");
}

#[test]
fn what_cannot_be_a_cache_is_refused() {
    let fixture = program().build("mkdir -m 777 open");
    let run = |options| fixture.orc(&format!("run {options} {INPUTS}"));
    run("--cache open").refuses(&["open", "other users"]);
    run("--cache run.c").refuses(&["cache directory run.c"]);
    run("--cache cache --cache-limit much").refuses(&["size"]);
    let mistyped = "redis:/:hunter2@x redis:hunter2@x redis//:hunter2@x redis/me:hunter2@x \
                    //:hunter2@x redis//hunter2@x redis+unix//socket?pass=hunter2";
    for url in mistyped.split(' ').chain(["redis://:hunter2@127.0.0.1:x"]) {
        let key = "env -u ORC_CACHE_KEY_FILE ORC_CACHE_KEY=0123456789abcdef $RUN \"$ORC\"";
        for command in [format!("run --cache {url} {INPUTS}"), format!("cache info {url}")] {
            let outcome = fixture.sh(&format!("{key} {command}"));
            outcome.refuses(&["URL|features redis"]);
            assert!(!outcome.stderr.contains("hunter2"), "{outcome}");
        }
    }
    fixture.sh("find . -path '*hunter2*'").prints("");
    for directory in ["./a:b@c", "redis/cache", "me@home", "work//cache"] {
        fixture.orc(&format!("cache info {directory}")).prints("0 entries, 0 bytes\n");
    }
}
