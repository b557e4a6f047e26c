//! Processes, threads and compilers for the tests.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{Sender, channel};
use std::thread;

/// Runs the calling test in a process of its own, since it measures or uses up something shared.
pub(crate) fn alone(test: impl FnOnce()) {
    const MARK: &str = "ORC_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = run(command.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1"));
    assert!(output.contains("1 passed"), "{output}");
}

/// The standard output of a command that must succeed.
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, error] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {}\n{out}{error}", output.status);
    out.into_owned()
}

/// Compiles a file of `fixtures` to `output` in `directory`.
pub(crate) fn compile(source: &str, flags: &[&str], directory: &Path, output: &str) -> PathBuf {
    let fixtures =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/thread_local_runtime/fixtures");
    let output = directory.join(output);
    let compiler = std::env::var_os("ORC_TEST_CC").unwrap_or("cc".into());
    run(Command::new(compiler).arg(fixtures.join(source)).args(flags).arg("-o").arg(&output));
    output
}

/// The exit status of a forked child that runs `child`. Other tests' threads could leave a lock of
/// `std` held in it, so the caller must be [`alone`].
pub(crate) fn in_child(child: impl FnOnce() -> i32) -> i32 {
    // SAFETY: the child never returns to the test harness.
    unsafe {
        let process = libc::fork();
        if process == 0 {
            libc::_exit(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(101),
            );
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(process, &mut status, 0), process);
        assert!(libc::WIFEXITED(status), "status {status:#x}");
        libc::WEXITSTATUS(status)
    }
}

/// Runs `work` on a thread that is gone from the kernel when this returns.
pub(crate) fn on_new_thread<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let (result, task) = thread::scope(|scope| {
        scope
            .spawn(|| (work(), std::fs::canonicalize("/proc/thread-self").unwrap()))
            .join()
            .unwrap()
    });
    while task.exists() {
        thread::yield_now();
    }
    result
}

type Job = Box<dyn FnOnce() + Send>;

/// A thread that exists before the variables that it uses.
pub(crate) struct Worker(Option<(Sender<Job>, thread::JoinHandle<()>)>);

impl Worker {
    pub(crate) fn new() -> Self {
        let (sender, jobs) = channel::<Job>();
        Self(Some((sender, thread::spawn(|| jobs.into_iter().for_each(|job| job())))))
    }

    pub(crate) fn run<R: Send + 'static>(&self, job: impl FnOnce() -> R + Send + 'static) -> R {
        let (sender, result) = channel();
        self.0.as_ref().unwrap().0.send(Box::new(move || sender.send(job()).unwrap())).unwrap();
        result.recv().unwrap()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let (sender, thread) = self.0.take().unwrap();
        drop(sender);
        thread.join().unwrap();
    }
}

/// Calls `work` in each round of key destructors when this thread ends, with the round's number.
pub(crate) fn in_key_destructors(work: impl FnMut(u32) + 'static) {
    struct Rounds(libc::pthread_key_t, u32, Box<dyn FnMut(u32)>);
    unsafe extern "C" fn next(value: *mut c_void) {
        // SAFETY: the key's value is a boxed `Rounds`, which the last round frees.
        unsafe {
            let Rounds(key, round, work) = &mut *value.cast();
            *round += 1;
            work(*round);
            if i64::from(*round) < libc::sysconf(libc::_SC_THREAD_DESTRUCTOR_ITERATIONS) {
                libc::pthread_setspecific(*key, value);
            } else {
                libc::pthread_key_delete(*key);
                drop(Box::from_raw(value.cast::<Rounds>()));
            }
        }
    }
    let mut key = 0;
    // SAFETY: `next` gets the value that it expects.
    unsafe {
        assert_eq!(libc::pthread_key_create(&mut key, Some(next)), 0);
        libc::pthread_setspecific(
            key,
            Box::into_raw(Box::new(Rounds(key, 0, Box::new(work)))).cast(),
        );
    }
}
