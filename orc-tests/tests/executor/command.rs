//! `orc run --executor`.

use orc_tests::{Fixture, Outcome, executor_command};

const HEADERS: &str = "
    #define _GNU_SOURCE
    #include <fcntl.h>
    #include <pthread.h>
    #include <signal.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/wait.h>
    #include <unistd.h>
    static void bye(void) { puts(\"bye\"); }";

fn program(source: &str) -> Fixture {
    Fixture::new(&format!("//- main.c\n{HEADERS}\n{source}")).build("$CC -c main.c")
}

fn run_in(executor: &str, fixture: &Fixture, rest: &str) -> Outcome {
    fixture.orc(&format!("run --executor \"{executor}\" main.o {rest}"))
}

/// Asserts what `source` does, both natively and in the executor.
#[track_caller]
fn check(source: &str, status: i32, output: &str) {
    let fixture = program(source);
    fixture.native("main.o").exits(status, output);
    let outcome = run_in(executor_command(), &fixture, "");
    outcome.exits(status, output);
    assert_eq!(outcome.stderr, "");
}

const ECHO: &str = r#"
    int main(int argc, char **argv) {
        atexit(bye);
        for (int c; (c = getchar()) != EOF;) putchar(c);
        fprintf(stderr, "%s\n", argv[1]);
        return 7;
    }"#;

#[test]
fn streams_arguments_exit_handlers_and_status_come_through() {
    let fixture = program(ECHO).with("//- input\nhello");
    let executor = executor_command();
    for command in
        [executor, &format!("env -i {executor}"), &format!("sh -c \\\"{executor}; exit\\\"")]
    {
        let outcome = run_in(command, &fixture, "-- 'two words' < input");
        outcome.exits(7, "hello\nbye\n");
        assert_eq!(outcome.stderr, "two words\n");
    }
}

#[test]
fn behind_a_relay_the_output_goes_to_standard_error() {
    let relay = format!(
        "//- relay\nmkfifo pipe; exec 3<&0; cat <&3 >pipe & exec {} <pipe",
        executor_command()
    );
    let fixture = program(ECHO).with(&relay).with("//- input\nhello");
    let outcome = run_in("sh relay", &fixture, "-- word < input");
    outcome.exits(7, "");
    assert_eq!(outcome.stderr, "word\nbye\n");
}

#[test]
fn the_program_may_end_the_process_itself() {
    check("int main(void) { atexit(bye); exit(3); }", 3, "bye\n");
    check("int main(void) { atexit(bye); _exit(4); }", 4, "");
    check(
        "__attribute__((constructor)) void up(void) { atexit(bye); exit(5); } int main() {}",
        5,
        "bye\n",
    );
    check("void last(void) { _exit(6); } int main(void) { atexit(last); }", 6, "");
    check(
        r#"int main(void) { execlp("sh", "sh", "-c", "echo other; exit 9", NULL); }"#,
        9,
        "other\n",
    );
}

#[test]
fn a_forked_child_may_return_from_main() {
    let source = r#"
        int main(void) {
            int status;
            atexit(bye);
            if (fork() == 0) return 3;
            wait(&status);
            printf("child %d\n", WEXITSTATUS(status));
            return 4;
        }"#;
    check(source, 4, "bye\nchild 3\nbye\n");
}

#[test]
fn the_program_owns_the_main_thread_its_signals_and_its_descriptors() {
    let source = r#"
        __attribute__((constructor)) void up(void) { printf("%d ", gettid() == getpid()); }
        int main(void) {
            sigset_t set;
            int signal_number;
            sigemptyset(&set);
            sigaddset(&set, SIGUSR1);
            sigprocmask(SIG_BLOCK, &set, NULL);
            kill(getpid(), SIGUSR1);
            usleep(20000);
            sigwait(&set, &signal_number);
            printf("%d %d %d\n", gettid() == getpid(), signal_number == SIGUSR1, open("/", O_RDONLY));
            closefrom(3);
            return 8;
        }"#;
    check(source, 8, "1 1 1 3\n");
}

#[test]
fn the_process_ends_with_the_programs_last_thread() {
    let source = r#"
        void *outlive(void *first) { pthread_join((pthread_t)first, NULL); usleep(20000); puts("last"); return NULL; }
        int main(void) {
            pthread_t thread;
            atexit(bye);
            pthread_create(&thread, NULL, outlive, (void *)pthread_self());
            pthread_exit(NULL);
        }"#;
    check(source, 0, "last\nbye\n");
}

#[test]
fn a_crash_is_reported_although_a_child_keeps_the_connection_open() {
    let source = "
        int main(void) {
            pid_t orc = getppid();
            if (fork() == 0) { while (kill(orc, 0) == 0) usleep(1000); _exit(0); }
            raise(SIGSEGV);
        }";
    run_in(executor_command(), &program(source), "").refuses(&["executor", "SIGSEGV"]);
    let in_handler = program("int main(void) { atexit(abort); }");
    run_in(executor_command(), &in_handler, "").refuses(&["executor", "SIGABRT"]);
}

#[test]
fn tools_are_told_in_the_executors_process() {
    let source = r#"
        int main(void) {
            char *command;
            asprintf(&command, "grep -o ' main$' /tmp/perf-%1$d.map; rm /tmp/perf-%1$d.map jit-%1$d.dump", getpid());
            return system(command);
        }"#;
    let executor = format!("env JITDUMPDIR=. {}", executor_command());
    run_in(&executor, &program(source), "-g --perf").prints(" main\n");
}

#[test]
fn a_link_error_is_still_ours() {
    let fixture = program("int absent(void); int main(void) { return absent(); }");
    run_in(executor_command(), &fixture, "").refuses(&["undefined symbol `absent`"]);
}

#[test]
fn a_command_that_is_no_executor_is_refused() {
    let fixture = program("int main(void) {}").with(
        "//- newer
         echo orc-executor 4000; exec sleep 1000
         //- boastful
         read greeting; printf 'orc-executor %s\\n\\377\\377\\377\\377' ${greeting#* }; exec sleep 1000",
    );
    for (command, phrase) in [
        ("", "needs a command"),
        ("'open", "unfinished quotation"),
        ("./absent", "cannot start the executor ./absent"),
        ("true", "not an executor"),
        ("sh -c 'exit 3'", "exit status: 3"),
        ("echo hello", r#"said "hello\n""#),
        ("cat", "instead of the greeting"),
        ("cat /dev/zero", "instead of the greeting"),
        ("sleep 1000", "no greeting within 10s"),
        ("sh newer", "version 4000"),
        ("sh boastful", "exceeds the executor protocol's limit"),
    ] {
        run_in(command, &fixture, "").refuses(&[phrase]);
    }
}

#[test]
fn data_that_takes_several_frames_arrives_whole() {
    let fixture = Fixture::new(
        "//- main.c
        #include <stdio.h>
        const char fixed[] = {
        #embed \"numbers\"
        };
        char changing[] = { '>',
        #embed \"numbers\"
        };
        int main(void) {
            fwrite(fixed, 1, sizeof fixed, stdout);
            fwrite(changing, 1, sizeof changing, stdout);
        }",
    );
    let numbers: String = (0..350_000).map(|number| format!("{number} ")).collect();
    fixture.write("numbers", &numbers);
    let fixture = fixture.build("$CC -w -emit-llvm -c main.c -o main.o");
    run_in(executor_command(), &fixture, "").prints(format!("{numbers}>{numbers}"));
}
