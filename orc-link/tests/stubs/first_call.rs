//! Whole programs that make first calls in awkward places. Each runs in the JIT's process and in a
//! separate executor, and exits with 0 if all is well.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use orc_core::{Error, FailureHandler, Lookup, Object, Session, ThreadPool};
use orc_link::{InProcess, Remote};

use crate::support::{Jit, c, compile};

/// How a program has ended, and what it wrote to standard error.
type Ending = (ExitStatus, String);

fn start(executor: Arc<dyn orc_core::Executor>, add: &impl Fn(&mut Jit)) -> (Jit, i32) {
    let pool = ThreadPool::new(2.try_into().unwrap());
    let mut jit = Jit::with(Session::with_dispatcher(Arc::new(pool)), executor);
    add(&mut jit);
    let main = jit.lookup("main").address().unwrap();
    // SAFETY: the tests' programs are sound. If one ends its executor, the status tells how.
    let status = unsafe { jit.executor.run_main(main) }.unwrap_or(-1);
    (jit, status)
}

fn command(program: impl AsRef<OsStr>, errors: &File) -> Command {
    let mut command = Command::new(program);
    command.stderr(errors.try_clone().unwrap());
    command
}

/// Runs the current test again, in a process that the program may change and end.
fn in_process(add: &impl Fn(&mut Jit), errors: &File) -> ExitStatus {
    const ALONE: &str = "ORC_TEST_ALONE";
    if std::env::var_os(ALONE).is_some() {
        let (_jit, status) = start(Arc::new(InProcess::new()), add);
        std::process::exit(status);
    }
    let mut command = command(std::env::current_exe().unwrap(), errors);
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    let output = command.env(ALONE, "1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
    output.status
}

fn in_executor(add: &impl Fn(&mut Jit), errors: &File) -> ExitStatus {
    let command = command(env!("CARGO_BIN_EXE_orc-executor"), errors);
    let remote = Arc::new(Remote::spawn(command).unwrap());
    let (_jit, status) = start(remote.clone(), add);
    remote.exit(status).unwrap()
}

fn run(add: impl Fn(&mut Jit)) -> [Ending; 2] {
    [in_process, in_executor].map(|run| {
        let (mut file, mut errors) = (tempfile::tempfile().unwrap(), String::new());
        let status = run(&add, &file);
        file.rewind().and_then(|()| file.read_to_string(&mut errors)).unwrap();
        (status, errors)
    })
}

#[track_caller]
fn assert_success(endings: [Ending; 2]) {
    assert!(endings.iter().all(|(status, _)| status.success()), "{endings:?}");
}

#[track_caller]
fn check(main: &Object, lazy: &[Object]) {
    assert_success(run(|jit| {
        jit.add(main);
        lazy.iter().for_each(|object| drop(jit.add_lazy(object)));
    }));
}

fn triple() -> Object {
    c("long triple(long x) { return 3 * x; }")
}

#[cfg(target_arch = "x86_64")]
fn register_test() -> (&'static str, &'static str) {
    let width = match (is_x86_feature_detected!("avx512f"), is_x86_feature_detected!("avx")) {
        (true, _) => "-DWIDEST",
        (_, true) => "-DWIDE",
        _ => "-DNARROW",
    };
    (include_str!("fixtures/registers_x86_64.S"), width)
}

#[cfg(target_arch = "aarch64")]
fn register_test() -> (&'static str, &'static str) {
    let width = if std::arch::is_aarch64_feature_detected!("sve") { "-DWIDE" } else { "-DNARROW" };
    (include_str!("fixtures/registers_aarch64.S"), width)
}

#[test]
fn every_register_arrives() {
    let (source, width) = register_test();
    let main = c("
        #include <string.h>
        _Alignas(16) unsigned char noise[9000], zeros[9000], sent[9000], arrived[9000];
        void send(void);
        int main(void) {
            for (unsigned i = 0, x = 1; i < sizeof noise; i++) noise[i] = (x = x * 75 % 65537) | 1;
            send();
            return memcmp(sent, noise, 120) || memcmp(sent, arrived, sizeof sent);
        }");
    let caller = compile("assembler-with-cpp", source, &[width]);
    let callee = compile("assembler-with-cpp", source, &[width, "-DCALLEE"]);
    assert_success(run(|jit| drop((jit.add(&main), jit.add(&caller), jit.add_lazy(&callee)))));
}

#[test]
fn variadic_and_stack_arguments_and_errno_arrive() {
    let main = c("
        #include <errno.h>
        struct big { long a[5]; } sum(struct big, int, ...);
        int main(void) {
            errno = 77;
            struct big b = sum((struct big){{1, 2, 3, 4, 5}}, 10, 1., 2., 3., 4., 5., 6., 7., 8., 9., 10.);
            return b.a[0] != 56 || b.a[1] != 77 || b.a[4] != 5;
        }");
    let sum = c("
        #include <errno.h>
        #include <stdarg.h>
        struct big { long a[5]; };
        static struct big body(struct big b, int n, ...) {
            va_list list;
            for (va_start(list, n); n--;) b.a[0] += va_arg(list, double);
            b.a[1] = errno;
            return b;
        }
        static void *choose(void) { errno = 1; return body; }
        struct big sum(struct big, int, ...) __attribute__((ifunc(\"choose\")));");
    check(&main, &[sum]);
}

#[test]
fn a_small_stack_is_enough_for_a_unit_that_needs_a_large_one() {
    // The C library refuses so small a stack for a thread on AArch64, so the program switches.
    let main = c("
        #include <sys/mman.h>
        #include <ucontext.h>
        long triple(long), result;
        static void work(void) { result = triple(5); }
        int main(void) {
            char *stack = mmap(0, 1 << 22, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (mprotect(stack + (1 << 21), 1 << 16, PROT_READ | PROT_WRITE)) return 2;
            static ucontext_t large, small;
            getcontext(&small);
            small.uc_stack = (stack_t){.ss_sp = stack + (1 << 21), .ss_size = 32 << 10};
            small.uc_link = &large;
            makecontext(&small, work, 0);
            return swapcontext(&large, &small) || result != 15;
        }");
    let triple = triple();
    assert_success(run(|jit| {
        jit.add(&main);
        jit.before_link = || _ = std::hint::black_box(&mut [0u8; 1 << 20]);
        jit.add_lazy(&triple);
    }));
}

#[test]
fn racing_threads_all_get_through() {
    let main = c("
        #include <pthread.h>
        long count(void);
        static pthread_barrier_t start;
        static void *work(void *unused) { pthread_barrier_wait(&start); return (void *)count(); }
        int main(void) {
            pthread_t threads[8];
            long sum = 0, one;
            pthread_barrier_init(&start, 0, 8);
            for (int i = 0; i < 8; i++) pthread_create(threads + i, 0, work, 0);
            for (int i = 0; i < 8; i++) pthread_join(threads[i], (void **)&one), sum += one;
            return sum != 36;
        }");
    // A second copy of it would have a second counter.
    let count = c("static _Atomic long n; long count(void) { return ++n; }");
    assert_success(run(|jit| {
        jit.add(&main);
        jit.before_link = || std::thread::sleep(std::time::Duration::from_millis(20));
        jit.add_lazy(&count);
    }));
}

#[test]
fn both_sides_of_a_fork_make_first_calls() {
    let main = c("
        #include <sys/wait.h>
        #include <unistd.h>
        long triple(long), add(long), broken(void);
        int main(int argc, char **argv) {
            int status;
            if (argc < 0) broken();
            if (fork() == 0) _exit(add(triple(2)));
            wait(&status);
            return !WIFEXITED(status) || WEXITSTATUS(status) != 6 || add(1) != 1;
        }");
    let (add, triple) = (c("static long n; long add(long x) { return n += x; }"), triple());
    let broken = c("long missing(void); long broken(void) { return missing(); }");
    assert_success(run(|jit| {
        // SAFETY: it neither returns a function nor panics.
        jit.on_failure = unsafe { FailureHandler::new(|_| std::process::abort()) };
        drop((jit.add(&main), jit.add_lazy(&add), jit.add_lazy(&triple)));
        jit.add_lazy_importing(&broken, Lookup::new());
    }));
}

#[test]
fn exit_handlers_and_thread_destructors_make_first_calls() {
    let main = c("
        #include <pthread.h>
        #include <stdlib.h>
        #include <unistd.h>
        long triple(long), one(void), two(void), sum;
        static void forget(void *unused) { sum += one(); }
        static void *work(void *key) { pthread_setspecific(*(pthread_key_t *)key, key); return 0; }
        static void leave(void) { sum += two(); }
        __attribute__((destructor)) static void last(void) { _exit(triple(sum) != 9); }
        int main(void) {
            pthread_key_t key;
            pthread_t thread;
            pthread_key_create(&key, forget);
            pthread_create(&thread, 0, work, &key);
            pthread_join(thread, 0);
            atexit(leave);
            return 3;
        }");
    let constants = ["long one(void) { return 1; }", "long two(void) { return 2; }"].map(c);
    check(&main, &[&constants[..], &[triple()]].concat());
}

#[test]
fn a_constructor_and_its_thread_make_first_calls() {
    let main = c("
        #include <pthread.h>
        long next(void), stage(void), order;
        static void *work(void *unused) { return (void *)next(); }
        __attribute__((constructor(200))) static void first(void) {
            pthread_t thread;
            long seen = stage();
            pthread_create(&thread, 0, work, 0);
            pthread_join(thread, (void **)&order);
            order += seen;
        }
        __attribute__((constructor(300))) static void second(void) { order = 10 * order + 2; }
        int main(void) { return order != 12; }");
    let next = c("extern long order; long next(void) { return order + 1; }");
    let stage = c("extern long order; long stage(void) { return order; }");
    // Unforeseen imports make these depend on the very code whose constructors are running.
    assert_success(run(|jit| {
        jit.add(&main);
        for object in [&next, &stage] {
            jit.add_lazy_importing(object, Lookup::new());
        }
    }));
}

/// An emulator does not pass the restriction on.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_process_that_denies_itself_new_executable_memory_makes_first_calls() {
    let main = c("
        #include <errno.h>
        #include <sys/prctl.h>
        long triple(long);
        enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 };
        int main(void) {
            // Linux has had it since 6.3.
            if (prctl(SET_MDWE, (long)REFUSE_EXEC_GAIN, 0L, 0L, 0L) && errno != EINVAL) return 2;
            return triple(4) != 12;
        }");
    check(&main, &[triple()]);
}

fn unlinkable() -> Object {
    c("long missing(long); long broken(long x) { return missing(x); }")
}

#[test]
fn by_default_a_failure_names_its_cause_and_aborts() {
    let (main, broken) = (c("long broken(long); int main(void) { broken(1); }"), unlinkable());
    for (status, errors) in
        run(|jit| drop((jit.add(&main), jit.add_lazy_importing(&broken, Lookup::new()))))
    {
        assert_eq!(status.signal(), Some(libc::SIGABRT), "{errors}");
        assert!(errors.contains("undefined symbol `missing`, needed by object"), "{errors}");
    }
}

#[test]
fn a_handler_can_have_the_call_throw() {
    let source = r#"
        extern "C" long broken(long);
        extern "C" long instead(long x) { throw x; }
        int main() {
            long sum = 0;
            for (long i = 1; i <= 2; i++) try { broken(i); } catch (long x) { sum += x; }
            return sum != 3;
        }"#;
    let (main, broken) = (compile("c++", source, &[]), unlinkable());
    assert_success(run(|jit| {
        let dylib = jit.main.clone();
        let handle = move |error: &Error| {
            assert!(matches!(error, Error::Missing { .. }), "{error}");
            dylib.lookup("instead").ok()?.address()
        };
        // SAFETY: `instead` has the type of `broken`, and `main` expects an exception.
        jit.on_failure = unsafe { FailureHandler::new(handle) };
        jit.add_library("libstdc++.so.6");
        drop((jit.add(&main), jit.add_lazy_importing(&broken, Lookup::new())));
    }));
}
