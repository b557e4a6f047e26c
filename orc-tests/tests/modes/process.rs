//! First calls and hot functions amid signals, exits and children, here and in a separate executor.

use orc_tests::{Fixture, executor_command};

const HEADERS: &str = "
    #define _GNU_SOURCE
    #include <pthread.h>
    #include <signal.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/resource.h>
    #include <sys/wait.h>
    #include <unistd.h>";

/// `tier()` is 1 once the optimiser has seen it.
const TIER: &str = "//- tier.ll
    define i32 @tier() {
      %slot = alloca i32  store i32 1, ptr %slot  %one = load i32, ptr %slot
      %known = call i1 @llvm.is.constant.i32(i32 %one)  %tier = zext i1 %known to i32  ret i32 %tier }";

fn program(source: &str) -> Fixture {
    Fixture::new(&format!("//- main.c\n{HEADERS}\n{source}")).build("$CC -O0 -c -emit-llvm *.c")
}

/// No option, and the one for a separate executor.
fn places() -> [String; 2] {
    [String::new(), format!("--executor \"{}\"", executor_command())]
}

/// Asserts what the fixture's modules do in both places, with each of `options`.
#[track_caller]
fn check(fixture: &Fixture, options: &[&str], status: i32, output: &str) {
    for place in places() {
        for options in options {
            let outcome = fixture.orc(&format!("run {place} {options} *.bc"));
            outcome.exits(status, output);
            assert_eq!(outcome.stderr, "", "{place} {options}");
        }
    }
}

/// A filter of system calls shows it, which emulators lack.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_signal_handler_neither_makes_a_first_call_nor_waits_to_move_up() {
    let fixture = program(
        r#"#include <linux/filter.h>
           #include <linux/futex.h>
           #include <linux/seccomp.h>
           #include <sys/prctl.h>
           #include <sys/syscall.h>
           #define ALLOW(value) BPF_JUMP(BPF_JMP | BPF_JEQ, value, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
           int elsewhere(int);
           static volatile int total;
           static int odd(int n) { return n & 1; }
           static int (*table[])(int) = {odd, elsewhere};
           static void count(void) { for (int n = 0; n < 100000; n++) total += table[n & 1](n); }
           // From here on, a thread that blocks, allocates or talks to the JIT dies of it.
           static void confine(void) {
             struct sock_filter rules[] = {
               BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(SYS_exit_group), ALLOW(SYS_rt_sigaction),
               BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_futex, 0, 3),
               BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 24), ALLOW(FUTEX_WAKE_PRIVATE),
               BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
             struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
             if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &filter)) _exit(1);
           }
           static void handle(int number) {
             confine();
             signal(number, handle);
             count();
             _exit(total == 150000 ? 7 : 2);
           }
           static void install(void (*handler)(int)) {
             sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, NULL);
           }
           int main(void) { install(handle); raise(SIGUSR1); }
           //- other.c
           static int three(void) { return 3; }
           int elsewhere(int n) { return n & 1 ? three() : 0; }"#,
    );
    check(&fixture, &["--mode=lazy -O0 --jobs=1", "--mode=tiered --jobs=1"], 7, "");
}

#[test]
fn functions_move_up_after_the_main_thread_has_left_and_the_process_still_ends() {
    let fixture = program(
        r#"int tier(void);
           static void *work(void *first) {
             pthread_join((pthread_t)first, NULL);
             while (!tier()) {}
             puts("up");
             return NULL;
           }
           int main(void) {
             pthread_t thread;
             pthread_create(&thread, NULL, work, (void *)pthread_self());
             pthread_exit(NULL);
           }"#,
    );
    check(&fixture.with(TIER), &["--mode=tiered tier.ll"], 0, "up\n");
}

#[test]
#[cfg(target_arch = "x86_64")] // An emulator has threads of its own.
fn the_child_of_fork_has_one_thread_until_a_function_turns_hot_outside_a_handler() {
    let fixture = program(
        r#"#include <sys/stat.h>
           int tier(void);
           static int threads(void) { struct stat it; stat("/proc/self/task", &it); return it.st_nlink - 2; }
           static void handle(int number) { for (int n = 0; n < number * 10000; n++) tier(); }
           int main(void) {
             // Everything is compiled before the fork.
             int status = threads() + tier();
             signal(SIGUSR1, handle);
             if (fork()) return wait(&status), status != 0;
             alarm(30);
             int at_first = threads();
             raise(SIGUSR1);
             sysv_signal(SIGUSR1, handle), raise(SIGUSR1), signal(SIGUSR1, SIG_DFL);
             printf("%d %d", at_first, threads());
             while (!tier()) {}
           }"#,
    );
    fixture.with(TIER).orc("run --mode=tiered --jobs=1 tier.ll main.bc").prints("1 1");
}

/// Defines `first_calls`, which makes them for seconds, and sets `begun` after the first. Each
/// moves descriptor 9 on by a byte.
fn many_first_calls() -> String {
    let function =
        |n| format!("static double f{n}(double x) {{ return x > {n} ? x / {n}.5 : x; }}\n");
    let (functions, calls): (String, String) = (0..1000)
        .map(|n| (function(n), format!("f{n}(1); begun = 1; lseek(9, 1, SEEK_CUR);")))
        .unzip();
    format!(
        "static volatile int begun;\n{functions} void *first_calls(void *_) {{ {calls} return 0; }}"
    )
}

#[test]
fn the_program_may_exit_while_other_threads_are_in_first_calls() {
    let main = r#"
        static void bye(void) { puts("bye"); }
        int main(void) {
          pthread_t thread;
          atexit(bye);
          pthread_create(&thread, NULL, first_calls, NULL);
          while (!begun) usleep(100);
          exit(3);
        }"#;
    // This runs once LLVM's tables have gone. By then the thread may at most finish one piece.
    let late = r#"//- late.c
        #include <unistd.h>
        __attribute__((destructor)) static void linger(void) {
          off_t before = lseek(9, 0, SEEK_CUR);
          usleep(500000);
          if (lseek(9, 0, SEEK_CUR) - before < 10) write(2, "held\n", 5);
        }"#;
    let fixture = program(&(many_first_calls() + main));
    check(&fixture, &["--mode=lazy --passes=none"], 3, "bye\n");
    let fixture = fixture.with(late).build("$CC -shared late.c -o late.so");
    let outcome =
        fixture.sh("env LD_PRELOAD=./late.so $ORC run --mode=lazy --jobs=1 main.bc 9<late.c");
    outcome.exits(3, "bye\n");
    assert_eq!(outcome.stderr, "held\n");
}

#[test]
fn an_exit_handler_may_wait_for_a_thread_that_makes_first_calls() {
    let fixture = program(
        r#"static pthread_t thread;
           static volatile int stopping;
           static void tidy(void) { puts("tidy"); }
           static void *work(void *_) { while (!stopping) usleep(100); tidy(); return NULL; }
           static void stop(void) { stopping = 1; pthread_join(thread, NULL); }
           int main(void) { atexit(stop); pthread_create(&thread, NULL, work, NULL); }"#,
    );
    check(&fixture, &["--mode=lazy --jobs=1", "--mode=tiered"], 0, "tidy\n");
}

/// A program, and a library that prints "late" if LLVM registers a destructor once that has begun.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn spied_program() -> Fixture {
    let spy = r#"//- spy.c
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        #include <string.h>
        int has_begun;
        int __cxa_atexit(void *handler, void *argument, void *library) {
          Dl_info info;
          if (has_begun && dladdr(library, &info) && strstr(info.dli_fname, "libLLVM")) puts("late");
          return ((int (*)(void *, void *, void *))dlsym(RTLD_NEXT, __func__))(handler, argument, library);
        }"#;
    let fixture = program(
        r#"extern int has_begun;
           static long work(long n, long *p) {
             switch (n) { case 1: puts("one"); break; case 5: abort(); }
             long product = n * *p;
             return *p = n, product;
           }
           static long (*volatile later)(long, long *) = work;
           int main(int count, char **words) { has_begun = 1; return count > 1 && later(1, &(long){0}); }"#,
    );
    fixture.with(spy).build(
        "$CC -shared -fPIC spy.c -o spy.so; $CC -O2 -Xclang -disable-llvm-passes -g -c -emit-llvm main.c",
    )
}

/// Unlike `orc`, this test's own program lets LLVM register its destructors.
#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_host_has_llvms_tables_made_when_it_builds_a_lazy_jit() {
    use orc_jit::{Input, Jit, Mode};

    if std::env::var_os("ORC_TEST_IS_SPIED_ON").is_none() {
        let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
        let outcome = spied_program().sh(&format!(
            "env ORC_TEST_IS_SPIED_ON=1 LD_PRELOAD=./spy.so '{}' --exact {}",
            program.display(),
            thread.name().unwrap()
        ));
        let printed = String::from_utf8_lossy(&outcome.stdout);
        assert!(outcome.status.success() && printed.contains("one\n"), "{outcome}");
        return assert!(!printed.contains("late\n"), "{outcome}");
    }
    let jit = Jit::builder().mode(Mode::Lazy).build().unwrap();
    // SAFETY: the spy has an `int` of that name, and the program is harmless.
    unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, c"has_begun".as_ptr()).cast::<i32>().write(1);
        jit.add_program([Input::open("main.bc").unwrap()], "main").unwrap();
        assert_eq!(jit.run_main("main", vec![c"main".into(), c"more".into()]).unwrap(), 0);
    }
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn no_table_of_llvms_is_destroyed_before_the_programs_exit_handlers_run() {
    let fixture = spied_program();
    for options in ["--mode=lazy -O0", "--mode=lazy -O2", "--mode=tiered"] {
        let run = format!("env LD_PRELOAD=./spy.so $ORC run --jobs=1 {options} main.bc");
        fixture.sh(&format!("{run} -- more")).prints("one\n");
        // A warm start needs nothing of LLVM until it comes to `work`.
        fixture.sh(&format!("{run} --cache=cache")).prints("");
        fixture.sh(&format!("{run} --cache=cache -- more")).prints("one\n");
    }
}

#[test]
fn first_calls_work_after_every_descriptor_has_been_closed() {
    let fixture = program(
        r#"static void one(void) { puts("one"); }
           static void two(void) { puts("two"); }
           static void three(void) { puts("three"); }
           int main(void) {
             for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
             one();
             int low = dup2(1, 9), high = dup2(1, 300);
             closefrom(3);
             two();
             printf("%d %d\n", close(low), close(high));
             close_range(3, ~0U, 0);
             three();
           }"#,
    );
    check(&fixture, &["--mode=lazy -O0 --jobs=1"], 0, "one\ntwo\n-1 -1\nthree\n");
}

#[test]
#[cfg(target_arch = "x86_64")] // An emulator's `vfork` is a `fork` that runs no handlers.
fn the_child_of_vfork_can_make_first_calls() {
    let fixture = program(
        r#"static void tidy(void) { closefrom(3); }
           static void child(void) { tidy(); execlp("echo", "echo", "child", NULL); }
           static void parent(void) { puts("parent"); }
           static void (*volatile steps[])(void) = {child, parent};
           int tier(void);
           int main(void) {
             usleep(400000); // Idle threads end, so that the child would have to start one.
             if (vfork() == 0) steps[0]();
             wait(NULL);
             steps[1]();
             while (!tier()) {}
           }"#,
    );
    let options = ["--mode=lazy --jobs=2 tier.ll", "--mode=tiered --jobs=2 tier.ll"];
    check(&fixture.with(TIER), &options, 0, "child\nparent\n");
}

#[test]
fn output_is_kept_when_a_first_call_fails() {
    let fixture = program(
        r#"void absent(void);
           static void broken(void) { absent(); }
           int main(void) { puts("before"); broken(); }"#,
    );
    for place in places() {
        let outcome = fixture.orc(&format!("run {place} --mode=lazy main.bc"));
        outcome.exits(125, "before\n");
        assert_eq!(outcome.stderr, "orc: undefined symbol `absent`, needed by main.bc\n");
    }
}
