//! `--cpu`, `--features`, `--trace` and progress.

use std::collections::{BTreeMap, BTreeSet};

use orc_tests::Fixture;
use serde_json::Value;

const PROGRAM: &str = r#"//- main.c
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdlib.h>
    #include <sys/wait.h>
    #include <unistd.h>
    #define APART __attribute__((noinline))
    static volatile int count;
    APART void *in_thread(void *unused) { count++; return unused; }
    APART void in_child(void) { count++; }
    APART void at_exit(void) { count++; }
    int main(int argc, char **argv) {
        pthread_t thread;
        pthread_create(&thread, 0, in_thread, 0);
        pthread_join(thread, 0);
        if (!fork()) { in_child(); exit(0); }
        wait(0);
        atexit(at_exit);
        switch (argv[1][0]) {
        case 'e': exit(3);
        case 'q': _exit(3);
        case 'k': kill(getpid(), SIGKILL);
        case 'c':
            for (int fd = 3; fd < 64; fd++) dup2(open("own", O_WRONLY | O_CREAT, 0600), fd);
            chdir("/");
        }
        return 3;
    }"#;

fn program() -> Fixture {
    Fixture::new(PROGRAM).build(r#"$CC -w -c -emit-llvm main.c -o 'a"\b.bc'"#)
}

/// The names of the slices on each track, all of which must have a name and nest properly.
fn tracks(fixture: &Fixture) -> BTreeMap<u64, BTreeSet<String>> {
    let trace: Value = serde_json::from_slice(&fixture.read("trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let mut tracks = BTreeMap::new();
    for name in events.iter().filter(|it| it["name"] == "thread_name") {
        let slices = events.iter().filter(|it| it["tid"] == name["tid"] && it["ph"] == "X");
        let time = |slice: &Value, key: &str| (slice[key].as_f64().unwrap() * 1e3).round() as u64;
        let spans = slices.clone().map(|it| (time(it, "ts"), time(it, "ts") + time(it, "dur")));
        for (one, other) in spans.clone().flat_map(|one| spans.clone().map(move |it| (one, it))) {
            assert!(!(one.0 < other.0 && other.0 < one.1 && one.1 < other.1));
        }
        let slices = slices.map(|it| it["name"].as_str().unwrap().into());
        assert!(tracks.insert(name["tid"].as_u64().unwrap(), slices.collect()).is_none());
    }
    assert!(events.iter().filter_map(|it| it["tid"].as_u64()).all(|it| tracks.contains_key(&it)));
    tracks
}

fn has_slices(fixture: &Fixture, names: &[&str]) -> bool {
    let all: BTreeSet<_> = tracks(fixture).into_values().flatten().collect();
    names.iter().all(|name| all.contains(*name))
}

const STAGES: [&str; 5] = ["parse", "verify", "optimize", "codegen", "link"];

#[test]
fn the_trace_is_whole_however_the_program_ends() {
    let fixture = program();
    for mode in ["eager", "lazy", "tiered"] {
        for ending in ["return", "exit", "quick", "kill", "close"] {
            fixture.write("trace.json", " ".repeat(1 << 16) + "left over");
            let outcome =
                fixture.orc(&format!("run --mode {mode} --trace trace.json *.bc -- {ending}"));
            if ending != "kill" {
                outcome.exits(3, "");
            }
            assert!(has_slices(&fixture, &STAGES), "{mode} {ending}");
        }
        assert_eq!(fixture.read("own"), b"");
    }
    assert!(String::from_utf8(fixture.read("trace.json")).unwrap().contains(r#""a\"\\b.bc""#));
}

#[test]
fn each_thread_has_a_track_and_stats_are_still_given() {
    let fixture = program();
    let script = "run --mode lazy --jobs 1 --stats --trace trace.json *.bc -- exit 2>stats";
    fixture.orc(script).exits(3, "");
    assert!(!tracks(&fixture).is_empty() && fixture.read("stats").starts_with(b"parse "));
    fixture.orc("run --mode lazy -O0 --jobs 2 --trace trace.json *.bc -- exit").exits(3, "");
    assert!(tracks(&fixture).len() > 1);
}

#[test]
fn the_trace_is_whole_when_orc_fails() {
    let fixture =
        Fixture::new("//- main.c\nint nowhere(void); int main(void) { return nowhere(); }");
    let fixture = fixture.build("$CC -c -emit-llvm main.c");
    for mode in ["eager", "lazy", "tiered"] {
        fixture.orc(&format!("run --mode {mode} --trace trace.json main.bc")).refuses(&["nowhere"]);
        assert!(has_slices(&fixture, &STAGES));
    }
    let before = fixture.read("main.bc");
    fixture.orc("run --trace ./main.bc main.bc").refuses(&["--trace", "one of the inputs"]);
    fixture.orc("run --trace . main.bc").refuses(&["--trace", "not a regular file"]);
    assert_eq!(fixture.read("main.bc"), before);
}

#[test]
fn the_cpu_and_its_features_are_options() {
    let fixture = Fixture::new("//- main.ll\ndefine i32 @main() { ret i32 4 }");
    let valid = if cfg!(target_arch = "x86_64") {
        "x86-64 --features -avx"
    } else {
        "generic --features -sve"
    };
    fixture.orc(&format!("run --cpu {valid} main.ll")).exits(4, "");
    fixture.orc("run --cpu abacus main.ll").refuses(&["unknown CPU `abacus`"]);
    fixture.orc("run --features +beads main.ll").refuses(&["+beads"]);
}

/// The input is a pipe, so the work lasts until a line of progress has been seen.
#[test]
fn progress_shows_only_on_a_terminal_and_is_gone_before_the_program_starts() {
    let fixture = Fixture::new(
        r#"//- main.c
        #include <stdio.h>
        __attribute__((constructor)) static void first(void) { fputs("started", stderr); }
        int main(void) { return 0; }
        //- watch.sh
        mkfifo slow.bc
        touch screen
        (for try in $(seq 600); do grep -q compiling screen && break; sleep 0.1; done; cat main.bc >slow.bc) &
        TERM=xterm script -qec "stty cols 80 rows 24; $RUN '$ORC' run slow.bc" /dev/null >screen
        (sleep 1; cat main.bc >slow.bc) &
        TERM=xterm $RUN "$ORC" run slow.bc 2>piped"#,
    )
    .build("$CC -c -emit-llvm main.c");
    fixture.sh("sh -e watch.sh").prints("");
    let screen = String::from_utf8(fixture.read("screen")).unwrap();
    assert!(screen.contains("compiling: ") && screen.ends_with("\x1b[2Kstarted"), "{screen:?}");
    assert_eq!(fixture.read("piped"), b"started");
}
