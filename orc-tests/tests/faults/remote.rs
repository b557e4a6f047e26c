//! The separate executor, with a fault in its process, in the JIT's or in the connection.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail, ensure};
use orc_jit::orc_core::{Executor, InPlace};
use orc_jit::orc_link::Remote;
use orc_jit::{Address, FailureHandler, Jit, Mode, Module, Name};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, prlimit};

use crate::leaks::{self, Map, Size};
use crate::process::alone;
use crate::requests::Added;
use crate::resources::{self, Resources, wait_until};
use crate::trial::{self, in_every_mode, names_cause};
use crate::{fuse, system_calls};

in_every_mode!(system_call_fails, caps_are_met);

/// `main` needs all that an executor has to offer, and has a thread of its own make a first call. The
/// constructor and the destructor tell of themselves with system calls that never fail here.
const PROGRAM: &str = r#"
    @up = private constant i8 43
    @down = private constant i8 45
    @text = private constant [3 x i8] c"14\00"
    @factor = internal thread_local global i32 3
    @llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 1, ptr @start, ptr null }]
    @llvm.global_dtors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 1, ptr @end, ptr null }]
    declare i64 @send(i32, ptr, i64, i32)
    declare i32 @atoi(ptr)
    declare i32 @pthread_create(ptr, ptr, ptr, ptr)
    declare i32 @pthread_join(i64, ptr)
    define ptr @idle(ptr %unused) { ret ptr null }
    define internal void @start() { call i64 @send(i32 1, ptr @up, i64 1, i32 0)  ret void }
    define internal void @end() { call i64 @send(i32 1, ptr @down, i64 1, i32 0)  ret void }
    define i32 @main() {
      %thread = alloca i64
      %status = call i32 @pthread_create(ptr %thread, ptr null, ptr @idle, ptr null)
      %has_started = icmp eq i32 %status, 0
      br i1 %has_started, label %join, label %compute
    join:
      %id = load i64, ptr %thread
      call i32 @pthread_join(i64 %id, ptr null)
      br label %compute
    compute:
      %number = call i32 @atoi(ptr @text)
      %place = call ptr @llvm.threadlocal.address(ptr @factor)
      %factor = load volatile i32, ptr %place
      %product = mul i32 %number, %factor
      ret i32 %product
    }"#;

/// `occupy` sends a byte, and keeps its thread until it gets one.
const OCCUPIER: &str = "
    @byte = internal global i8 0
    declare i64 @send(i32, ptr, i64, i32)
    declare i64 @recv(i32, ptr, i64, i32)
    define i32 @occupy() {
      call i64 @send(i32 1, ptr @byte, i64 1, i32 0)
      call i64 @recv(i32 0, ptr @byte, i64 1, i32 0)
      ret i32 0
    }";

static EXECUTOR: LazyLock<PathBuf> =
    LazyLock::new(|| orc_tests::build_binary("orc-link", "orc-executor"));

/// An executor, and a JIT for it.
struct Pair {
    jit: Arc<Jit>,
    remote: Arc<Remote>,
    /// The other end of the code's standard streams.
    streams: UnixStream,
    failed_call: Arc<Mutex<Option<orc_jit::Error>>>,
    occupier: Option<(Added, JoinHandle<()>)>,
}

/// What an executor holds when it has no code.
#[derive(Clone, Copy, Debug)]
struct Holdings {
    size: Size,
    descriptors: usize,
}

impl Pair {
    fn start(mode: Mode) -> Result<Self> {
        let (streams, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&*EXECUTOR);
        // The loader would make a hundred more calls, in search of its libraries.
        command.env_remove("LD_LIBRARY_PATH");
        let remote = Arc::new(Remote::spawn_with_streams(command, &theirs, &theirs)?);
        let (substitute, failed_call) = (find_getpid(&remote)?, Arc::new(Mutex::new(None)));
        let first = Arc::clone(&failed_call);
        // SAFETY: the functions that are called lazily return a word, and any will do.
        let handler = unsafe {
            FailureHandler::new(move |error| {
                first.lock().unwrap().get_or_insert_with(|| error.clone());
                Some(substitute)
            })
        };
        let builder = trial::builder(mode).dispatcher(Arc::new(InPlace)).on_failure(handler);
        let jit = Arc::new(builder.executor(remote.clone()).build()?);
        Ok(Self { jit, remote, streams, failed_call, occupier: None })
    }

    fn id(&self) -> u32 {
        self.remote.process_id().expect("it was spawned")
    }

    fn add(&self, text: &str) -> Result<Added> {
        // SAFETY: the programs above only write to a socket of ours.
        Ok(Added::from(unsafe { self.jit.add_module(Module::parse(text)?) }?))
    }

    /// Keeps the main thread busy, so that the executor needs a new one for all other code.
    fn occupied(mut self) -> Result<Self> {
        let (added, jit) = (self.add(OCCUPIER)?, Arc::clone(&self.jit));
        // SAFETY: it takes nothing, and returns a number.
        let thread =
            std::thread::spawn(move || drop(unsafe { jit.run_main("occupy", Vec::new()) }));
        self.streams.read_exact(&mut [0])?;
        self.occupier = Some((added, thread));
        Ok(self)
    }

    /// Adds, runs and removes the program, and waits until the executor has heard all of that.
    fn ask(&self) -> Result<()> {
        let run = || {
            let _added = self.add(PROGRAM)?;
            // SAFETY: it is a `main`.
            let product = unsafe { self.jit.run_main("main", Vec::new()) }?;
            self.jit.lazy_layer().map(|layer| layer.move_up("main")).transpose()?;
            ensure!(product == 42, "the result is {product}");
            Ok(())
        };
        let result = run();
        self.failed_call.lock().unwrap().take().map_or(result, |error| Err(error.into()))?;
        find_getpid(&self.remote).map(drop)
    }

    /// Checks that every destructor has run, and that all code and threads have gone.
    fn finish(mut self) -> Result<Holdings> {
        if let Some((_added, thread)) = self.occupier.take() {
            self.streams.write_all(&[0])?;
            thread.join().unwrap();
        }
        // What had to wait for the main thread comes before this.
        // SAFETY: `getpid` ignores its arguments.
        unsafe { self.remote.run_main(find_getpid(&self.remote)?) }?;
        resources::check_empty(&self.jit)?;
        let (mut told, _) = (String::new(), self.streams.set_nonblocking(true)?);
        ensure!(
            self.streams
                .read_to_string(&mut told)
                .is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
        );
        let [up, down] = ['+', '-'].map(|sign| told.matches(sign).count());
        ensure!(up > 0 && up == down, "constructors and destructors have told `{told}`");

        let id = self.id();
        let count = |what| Ok(std::fs::read_dir(format!("/proc/{id}/{what}"))?.count());
        let settles = || wait_until(|| count("task").is_ok_and(|threads| threads == 2));
        ensure!(settles(), "threads stay");
        // The thread that this takes frees the stacks of all earlier ones, and leaves its own.
        drop(self.remote.create_countdown(1, Arc::new(|| ()))?);
        leaks::check_arena_is_empty(&*self.remote, id)?;
        ensure!(settles(), "threads stay");
        let descriptors: Result<_> = count("fd");
        Ok(Holdings { size: Map::of(id)?.size(), descriptors: descriptors? })
    }
}

impl Holdings {
    fn without_faults(start: impl Fn() -> Result<Pair>) -> Result<Self> {
        let pair = start()?;
        pair.ask()?;
        pair.finish()
    }

    fn check_within(self, usual: Self) -> Result<()> {
        ensure!(self.descriptors <= usual.descriptors, "{self:?} > {usual:?}");
        self.size.check_within(usual.size)
    }
}

fn find_getpid(remote: &Remote) -> Result<Address> {
    match remote.process().find(&[Name::new("getpid")])?[..] {
        [Some(found)] => found.value.address().context("it is a function"),
        _ => bail!("the executor has no getpid"),
    }
}

/// From the executor's start on.
fn system_call_fails(mode: Mode) -> Result<()> {
    in_turn(
        || Pair::start(mode),
        |count| {
            fuse::light(count);
            Pair::start(mode).or_else(|error| {
                // The loader and the executor's `main` give their reasons on standard error. The
                // loader crashes if its very first mapping fails.
                let endings = ["ended with exit status", "ended with signal: 11"];
                let causes = [&system_calls::CAUSES[..], &endings].concat();
                names_cause(&error, &causes).and_then(|()| Pair::start(mode))
            })
        },
    )
}

#[test]
fn system_call_fails_while_main_runs() {
    let start = || Pair::start(Mode::Lazy)?.occupied();
    alone(|| in_turn(start, |count| start().inspect(|_| fuse::light(count))));
}

/// Has each system call of both processes fail in turn. `start_lit` must light the fuse.
fn in_turn(
    start: impl Fn() -> Result<Pair>,
    start_lit: impl Fn(u64) -> Result<Pair>,
) -> Result<()> {
    LazyLock::force(&EXECUTOR);
    // The executor inherits the filter.
    system_calls::intercept()?;
    let (before, usual) = (Resources::now()?, Holdings::without_faults(&start)?);
    system_calls::in_turn(|count| {
        let mut pair = start_lit(count)?;
        let (outcome, has_blown) = (pair.ask(), fuse::put_out());
        let refused = system_calls::refused();
        let check = || {
            // An executor that cannot write has no way to say why it ends.
            let mute = &["process ended with"][..usize::from(refused == libc::SYS_write)];
            let causes = [&system_calls::CAUSES[..], mute].concat();
            outcome.or_else(|error| names_cause(&error, &causes))?;
            if let Err(error) = pair.ask() {
                let is_of_connection = [libc::SYS_read, libc::SYS_write].contains(&refused);
                ensure!(is_of_connection, "the next request failed: {error}");
                names_cause(&error, &causes)?;
                pair = start()?;
                pair.ask()?;
            }
            pair.finish()?.check_within(usual)
        };
        check().with_context(|| format!("system call {refused} was refused")).map(|()| has_blown)
    })?;
    let after = Resources::at_rest(before.threads)?;
    ensure!(after.descriptors == before.descriptors, "{before:?} grew to {after:?}");
    ensure!(rustix::process::wait(WaitOptions::NOHANG).is_err(), "an executor stays");
    Ok(())
}

fn caps_are_met(mode: Mode) -> Result<()> {
    under_caps(|| Pair::start(mode))
}

#[test]
fn caps_are_met_while_main_runs() {
    alone(|| under_caps(|| Pair::start(Mode::Lazy)?.occupied()));
}

fn under_caps(start: impl Fn() -> Result<Pair>) -> Result<()> {
    let mut usual = Holdings::without_faults(&start)?;
    let fails_under = |resource, cap: &dyn Fn(u32) -> Result<u64>, usual| {
        let (pair, lifted) = (start()?, getrlimit(resource));
        let process = Pid::from_raw(pair.id().try_into()?);
        prlimit(process, resource, Rlimit { current: Some(cap(pair.id())?), ..lifted })?;
        let outcome = pair.ask();
        prlimit(process, resource, lifted)?;
        if let Err(error) = &outcome {
            names_cause(error, &["memory", "cannot start a thread"])?;
            pair.ask().with_context(|| format!("the request after `{error}`"))?;
        }
        pair.finish()?.check_within(usual).map(|()| outcome.is_err())
    };
    for cap in 0..6 {
        let failed = fails_under(Resource::Nofile, &|_| Ok(cap), usual);
        ensure!(!failed.with_context(|| format!("{cap} descriptors"))?, "{cap} are too few");
    }
    // An arena that is made under a cap may be too small for what comes next.
    usual.size.arenas = usize::MAX;
    let mut failures = 0;
    for spare in [0].into_iter().chain((12..=26).map(|power| 1 << power)) {
        let failed = fails_under(Resource::As, &|id| Ok(crate::caps::mapped(id)? + spare), usual);
        failures += u32::from(failed.with_context(|| format!("{spare} bytes to spare"))?);
    }
    println!("{failures} caps are too low");
    ensure!((1..16).contains(&failures), "the cap had no effect, or none is high enough");
    Ok(())
}
