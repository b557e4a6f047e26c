//! The threads that compile a program must not get in its way, nor its threads in theirs.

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

#[test]
fn a_thread_is_not_cancelled_in_the_middle_of_a_first_call() {
    let fixture = Fixture::new(
        r#"//- main.c
        #include <pthread.h>
        #include <stdio.h>
        __attribute__((noinline)) int late(int x) { return x + 1; }
        static volatile int result;
        static void *work(void *unused) {
            pthread_cancel(pthread_self());
            result = late(result);
            pthread_testcancel();
            return unused;
        }
        int main(void) {
            pthread_t thread; void *status;
            pthread_create(&thread, 0, work, 0); pthread_join(thread, &status);
            printf("%d %d", result, status == PTHREAD_CANCELED);
        }"#,
    )
    .build("$CC -O0 -c main.c; $CC -O0 -c -emit-llvm main.c");
    fixture.native("main.o").prints("1 1");
    fixture.orc("run --mode lazy --jobs 1 main.bc").prints("1 1");
}
