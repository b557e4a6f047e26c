//! The threads that compiled a program must not get in its way.

use orc_tests::Fixture;

/// With two modules, a worker compiles one.
fn check(main: &str, expected: &str) {
    let fixture = Fixture::new(&format!("//- main.c\n{main}\n//- other.c\nint other;"))
        .build("$CC -c *.c; $CC -c -emit-llvm *.c");
    fixture.native("*.o").prints(expected);
    fixture.orc("run *.bc").prints(expected);
}

#[test]
fn the_process_ends_with_the_programs_last_thread() {
    check(
        r#"#include <pthread.h>
        #include <stdio.h>
        int main(void) { printf("done"); pthread_exit(0); }"#,
        "done",
    );
}

#[test]
fn a_signal_that_the_program_blocks_waits_for_it() {
    check(
        r#"#include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            sigset_t set; int taken;
            sigemptyset(&set); sigaddset(&set, SIGTERM); sigprocmask(SIG_BLOCK, &set, 0);
            kill(getpid(), SIGTERM); sigwait(&set, &taken); printf("%d", taken == SIGTERM);
        }"#,
        "1",
    );
}
