//! A JIT whose executor is a [`Remote`].

use std::fs::File;
use std::io::{BufRead, BufReader, Lines, PipeReader, PipeWriter, Write, pipe};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use orc_jit::orc_core::{Executor, FailureHandler};
use orc_jit::orc_link::{Remote, RemoteError};
use orc_jit::{Address, FunctionError, Jit, Object, Tracker};
use orc_tests::{Fixture, executor_command};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

const PROGRAMS: &str = r#"
    //- wait.c
    #include <stdio.h>
    #include <unistd.h>
    int wait_for_input(void) { puts("waiting"); fflush(stdout); return getchar(); }
    int sleep_for_ever(void) { puts("asleep"); fflush(stdout); for (;;) pause(); }
    //- late.c
    #include <stdio.h>
    static __thread int value = 40;
    static int step;
    __attribute__((constructor)) static void up(void) { step = stdout ? 2 : 0; }
    __attribute__((destructor)) static void down(void) { puts("down"); fflush(stdout); }
    int late(void) { return value += step; }
    //- ask.c
    #include <stdbool.h>
    #include <stdint.h>
    bool call_jit(uint64_t number, uint64_t argument, uint64_t *result);
    extern char handler[];
    int ask(void) {
        uint64_t found;
        return call_jit((uintptr_t)handler, 5, &found) ? ((int (*)(void))found)() : -1;
    }
    //- eager.c
    int stub(void);
    static int first;
    __attribute__((constructor)) static void up(void) { first = stub(); }
    int both(void) { return first * 100 + stub(); }
    //- last.c
    #include <malloc.h>
    #include <pthread.h>
    static pthread_key_t key;
    static void call(void *stub) { ((void (*)(void))stub)(); }
    static void *work(void *stub) { pthread_setspecific(key, stub); return 0; }
    static long heap_after(void *stub) {
        pthread_t thread;
        pthread_create(&thread, 0, work, stub);
        pthread_join(thread, 0);
        return mallinfo2().uordblks;
    }
    extern char first_stub[], second_stub[];
    int heap_growth(void) {
        pthread_key_create(&key, call);
        long heap[200];
        for (int i = 0; i < 200; i++) heap[i] = heap_after(first_stub + i * (second_stub - first_stub));
        return heap[199] - heap[99];
    }
    //- local.cpp
    #include <cstdio>
    #include <pthread.h>
    #include <semaphore.h>
    struct Local { ~Local() { puts("local"); fflush(stdout); } };
    static sem_t begun;
    static void *work(void *) {
        thread_local Local local;
        sem_post(&begun);
        pthread_exit((void *)(long)getchar());
    }
    extern "C" int start(void) {
        pthread_t thread;
        sem_init(&begun, 0, 0);
        pthread_create(&thread, nullptr, work, nullptr);
        return sem_wait(&begun);
    }"#;

/// A JIT, and the other ends of its code's standard streams.
struct Setup {
    remote: Arc<Remote>,
    jit: Arc<Jit>,
    input: PipeWriter,
    fixture: Fixture,
}

type Output = Lines<BufReader<PipeReader>>;

fn shell(arguments: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("exec {} {arguments}", executor_command())]);
    command
}

impl Setup {
    fn new() -> (Self, Output) {
        let ((stdin, input), (output, stdout)) = (pipe().unwrap(), pipe().unwrap());
        let remote = Remote::spawn_with_streams(shell(""), stdin, stdout).unwrap();
        (Self::with(remote, input), BufReader::new(output).lines())
    }

    fn with(remote: Remote, input: PipeWriter) -> Self {
        let remote = Arc::new(remote);
        let jit = Arc::new(Jit::builder().executor(remote.clone()).build().unwrap());
        Self { remote, jit, input, fixture: Fixture::new(PROGRAMS) }
    }

    fn add(&self, source: &str) -> Tracker {
        self.fixture.sh(&format!("$CC -fno-exceptions -c {source} -o object")).prints("");
        // SAFETY: the programs above are harmless.
        unsafe { self.jit.add_object(Object::new(source, self.fixture.read("object"))) }.unwrap()
    }

    fn run(&self, entry: &str) -> orc_jit::Result<i32> {
        // SAFETY: every entry above returns an `int`.
        unsafe { self.jit.run_main(entry, Vec::new()) }
    }

    fn process(&self) -> Pid {
        Pid::from_raw(self.remote.process_id().unwrap() as i32).unwrap()
    }
}

fn next(output: &mut Output) -> String {
    output.next().unwrap().unwrap()
}

#[test]
fn code_is_linked_run_and_removed_while_main_runs() {
    let (setup, mut output) = Setup::new();
    setup.add("wait.c");
    thread::scope(|scope| {
        let main = scope.spawn(|| setup.run("wait_for_input"));
        assert_eq!(next(&mut output), "waiting");
        let late = setup.add("late.c");
        assert_eq!(setup.run("late").unwrap(), 42);
        late.remove();
        assert_eq!(next(&mut output), "down");
        (&setup.input).write_all(&[9]).unwrap();
        assert_eq!(main.join().unwrap().unwrap(), 9);
    });
}

#[test]
fn a_kill_fails_every_pending_call_and_all_later_ones() {
    let (setup, mut output) = Setup::new();
    setup.add("wait.c");
    thread::scope(|scope| {
        let calls = [(); 3].map(|()| scope.spawn(|| setup.run("sleep_for_ever")));
        calls.iter().for_each(|_| assert_eq!(next(&mut output), "asleep"));
        kill_process(setup.process(), Signal::KILL).unwrap();
        for call in calls {
            let message = call.join().unwrap().unwrap_err().to_string();
            assert!(message.contains("SIGKILL"), "{message}");
        }
    });
    setup.add("late.c");
    assert!(setup.jit.lookup("late").unwrap_err().to_string().contains("SIGKILL"));
    assert_eq!(setup.remote.exit(0).unwrap().signal(), Some(libc::SIGKILL));
}

#[test]
fn the_executor_calls_back_into_a_jit_that_then_links() {
    let (setup, _output) = Setup::new();
    let jit = Arc::clone(&setup.jit);
    let handler = setup.remote.handler(move |argument| {
        assert_eq!(argument, 5);
        jit.lookup("late").unwrap().address().unwrap().get()
    });
    // SAFETY: the one is a function of the executor's, and the other is never read.
    unsafe {
        setup.jit.define_data("call_jit", handler.entry()).unwrap();
        setup.jit.define_data("handler", Address::new(handler.number())).unwrap();
    }
    setup.add("ask.c");
    assert_eq!(setup.run("ask").unwrap(), -1, "the handler panics");
    let ask = setup.jit.lookup("ask").unwrap();
    setup.add("late.c");
    // SAFETY: `ask` is ready. Unlike the JIT's own method, this leaves `late` to the handler.
    let ask = || unsafe { setup.remote.run_main(ask.address().unwrap()) }.unwrap();
    assert_eq!(ask(), 42);
    drop(handler);
    assert_eq!(ask(), -1);
}

#[test]
fn a_constructor_makes_a_first_call_through_a_stub() {
    let (setup, _output) = Setup::new();
    let (jit, asked) = (Arc::clone(&setup.jit), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&asked);
    // The lookup needs the constructor that is waiting for it, so it must be on the same thread.
    let first_call = move |index| {
        log.lock().unwrap().push((index, thread::current().id()));
        Ok(jit.lookup("late")?.address().unwrap())
    };
    let stubs =
        setup.remote.create_stubs(3, Arc::new(first_call), FailureHandler::default()).unwrap();
    // SAFETY: the stub outlives its callers.
    unsafe { setup.jit.define_data("stub", stubs.address(2)) }.unwrap();
    setup.add("late.c");
    setup.add("eager.c");
    assert_eq!(setup.run("both").unwrap(), 4244);
    setup.add("wait.c");
    let target = setup.jit.lookup("wait_for_input").unwrap();
    // SAFETY: the function has the stub's type.
    unsafe { stubs.redirect(2, target.address().unwrap()) }.unwrap();
    (&setup.input).write_all(&[7]).unwrap();
    assert_eq!(setup.run("both").unwrap(), 4207);
    assert_eq!(*asked.lock().unwrap(), [(2, thread::current().id())]);
}

#[test]
#[cfg(target_env = "gnu")]
fn first_calls_from_the_destructors_of_keys_leak_nothing() {
    let (setup, _output) = Setup::new();
    setup.add("late.c");
    let late = setup.jit.lookup("late").unwrap().address().unwrap();
    let first_call = Arc::new(move |_| Ok(late));
    let stubs = setup.remote.create_stubs(200, first_call, FailureHandler::default()).unwrap();
    for (index, name) in ["first_stub", "second_stub"].into_iter().enumerate() {
        // SAFETY: the stubs outlive their callers.
        unsafe { setup.jit.define_data(name, stubs.address(index)) }.unwrap();
    }
    setup.add("last.c");
    let growth = setup.run("heap_growth").unwrap();
    // The smallest block takes 32 bytes.
    assert!(growth < 100 * 32, "100 threads have left {growth} bytes");
}

#[test]
fn a_pending_thread_local_destructor_keeps_removed_code() {
    let (mut setup, mut output) = Setup::new();
    let (local, late) = (setup.add("local.cpp"), setup.add("late.c"));
    assert_eq!(setup.run("start").unwrap(), 0);
    local.remove();
    late.remove();
    setup.input.write_all(&[0]).unwrap();
    assert_eq!([next(&mut output), next(&mut output)], ["local", "down"]);
}

#[test]
fn dropping_the_jit_runs_destructors_and_ends_the_process() {
    let (setup, output) = Setup::new();
    setup.add("late.c");
    setup.jit.lookup("late").unwrap();
    let process = setup.process();
    drop(setup);
    assert!(test_kill_process(process).is_err());
    assert_eq!(output.map(Result::unwrap).collect::<Vec<_>>(), ["down"]);
}

#[test]
fn function_pointers_do_not_cross_processes() {
    extern "C" fn host() {}
    let (setup, _output) = Setup::new();
    setup.add("late.c");
    // SAFETY: that is its type.
    let asked = unsafe { setup.jit.function::<extern "C" fn() -> i32>("late") }.unwrap_err();
    let offered = setup.jit.define_function("host", host as extern "C" fn()).unwrap_err();
    for error in [asked, offered] {
        assert!(matches!(error.cause(), Some(FunctionError::OtherProcess)), "{error}");
    }
}

#[test]
fn a_pair_of_descriptors_leaves_the_standard_streams_to_the_code() {
    let ((requests, to_executor), (from_executor, answers)) = (pipe().unwrap(), pipe().unwrap());
    let fixture = Fixture::new("//- input\nA");
    let (input, output) = (fixture.path("input"), fixture.path("output"));
    let arguments = format!("--descriptors 5 6 5<&0 6>&1 <{input:?} >{output:?}");
    let mut process = shell(&arguments).stdin(requests).stdout(answers).spawn().unwrap();
    let setup =
        Setup::with(Remote::connect(from_executor, to_executor).unwrap(), pipe().unwrap().1);
    setup.add("wait.c");
    assert_eq!(setup.run("wait_for_input").unwrap(), i32::from(b'A'));
    assert!(matches!(setup.remote.exit(6), Err(RemoteError::Disconnected)));
    assert_eq!(process.wait().unwrap().code(), Some(6));
    assert_eq!(fixture.read("output"), b"waiting\n");
}

#[test]
fn an_executor_without_a_jit_ends() {
    for input in ["/dev/null", "/dev/zero"] {
        let ended = shell("").stdin(File::open(input).unwrap()).stdout(Stdio::null()).output();
        let ended = ended.unwrap();
        assert_eq!(ended.status.code(), Some(125));
        assert!(ended.stderr.starts_with(b"orc-executor: no JIT"), "{ended:?}");
    }
}
