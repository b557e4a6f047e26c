//! The tests under Valgrind's Memcheck, which sees JIT code and LLVM as well as our own code.

mod plan;

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;
use xshell::{Shell, cmd};

use self::plan::{Group, SUITES, Suite, Treatment};
use crate::setup;

/// Comes before each error in a log. A child's exit status will not do: many are meant to fail.
const MARKER: &str = "MEMCHECK-ERROR";

const OPTIONS: [&str; 6] = [
    "--quiet",
    // Otherwise a thread that spins keeps the others from ever running.
    "--fair-sched=yes",
    "--num-callers=30",
    "--read-inline-info=no",
    "--show-leak-kinds=definite",
    "--trace-children=yes",
];

/// Compilers and other tools run natively, with all that they start. So as to leave out `sh`, the
/// patterns for whole directories take no name of two letters.
const TOOLS: &str = "*/cargo,*/rustc,*/ar,*/cc,/bin/???*,/usr/bin/???*,/usr/lib/*,/usr/local/*";

/// Some tests of one suite, which share a process.
struct Run {
    suite: &'static Suite,
    group: &'static Group,
    program: PathBuf,
    tests: Vec<String>,
    /// For the tests' output, and a log of each process.
    directory: PathBuf,
}

/// Checks the tests whose `PACKAGE/SUITE/TEST` contains one of `filters`, or all if there is none.
pub(crate) fn check(sh: &Shell, filters: &[&str]) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "Valgrind needs Linux");
    setup::install(sh, &[setup::BUILD, setup::TEST, setup::MEMCHECK])?;
    let logs = crate::side_target(sh, "memcheck");
    let (mut runs, mut skipped) = (Vec::new(), 0);
    for (suite, program) in build(sh)? {
        let listing = cmd!(sh, "{program} --list").read()?;
        let mut tests: Vec<_> =
            listing.lines().filter_map(|it| it.strip_suffix(": test")).collect();
        let is_wanted = |name: String| filters.iter().any(|filter| name.contains(filter));
        tests.retain(|test| filters.is_empty() || is_wanted(format!("{suite}/{test}")));
        for group in suite.groups {
            let tests: Vec<_> =
                tests.extract_if(.., |it| group.takes(it)).map(Into::into).collect();
            let Some(first) = tests.first() else { continue };
            if let Treatment::Skip(reason) = group.treatment {
                tests.iter().for_each(|test| println!("skipped {suite}/{test}: {reason}"));
                skipped += tests.len();
            } else {
                let directory = logs.join(format!("{suite}/{first}"));
                runs.push(Run { suite, group, program: program.clone(), tests, directory });
            }
        }
    }
    ensure!(
        !runs.is_empty(),
        "no test that can run under Valgrind matches `{}`",
        filters.join(" ")
    );

    let tests: usize = runs.iter().map(|run| run.tests.len()).sum();
    let failures = execute_all(&runs, &sh.current_dir())?;
    ensure!(failures == 0, "{failures} of {} runs failed", runs.len());
    println!("memcheck: {tests} tests are clean, and {skipped} were skipped");
    Ok(())
}

/// Builds all the suites at once, so that a filter never changes the features.
fn build(sh: &Shell) -> Result<Vec<(&'static Suite, PathBuf)>> {
    let targets = SUITES.iter().flat_map(|it| ["--package", it.package, "--test", it.name]);
    let messages = cmd!(sh, "cargo test --no-run --features orc-layers/inkwell {targets...}")
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    let artifacts: Vec<_> = Message::parse_stream(messages.as_bytes())
        .filter_map(|message| match message {
            Ok(Message::CompilerArtifact(artifact)) if artifact.target.is_test() => Some(artifact),
            _ => None,
        })
        .collect();
    let program_of = |suite: &'static Suite| {
        let manifest = Path::new(suite.package).join("Cargo.toml");
        let artifact = (artifacts.iter())
            .find(|it| it.target.name == suite.name && it.manifest_path.ends_with(&manifest));
        let program = artifact.and_then(|artifact| artifact.executable.clone());
        Ok((suite, program.with_context(|| format!("cargo has not built {suite}"))?.into()))
    };
    SUITES.iter().map(program_of).collect()
}

/// Valgrind runs one thread at a time, so each core gets a process. Returns how many runs failed.
fn execute_all(runs: &[Run], root: &Path) -> Result<usize> {
    let queue = Mutex::new(runs.iter());
    let next = || queue.lock().expect("taking a run does not panic").next();
    let work = || -> Result<usize> {
        std::iter::from_fn(next).map(|run| Ok(usize::from(!run.execute(root)?))).sum()
    };
    let cores = thread::available_parallelism()?.get();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().expect("a run does not panic")).sum()
    })
}

impl Run {
    /// Prints what became of the tests, and tells whether they passed with no error.
    fn execute(&self, root: &Path) -> Result<bool> {
        let Self { suite, group, program, tests, directory } = self;
        if directory.exists() {
            fs::remove_dir_all(directory)?;
        }
        fs::create_dir_all(directory)?;
        let output = File::create(directory.join("output"))?;
        let mut log = OsString::from("--log-file=");
        log.push(directory.join("%p.log"));
        // Commands are started through the shell, and none of them frees its memory.
        let (leaks, shell, note) = match group.treatment {
            Treatment::Leaking(reason) => ("no", "", format!(", not checked for leaks: {reason}")),
            _ => ("full", ",*/sh", String::new()),
        };
        let status = Command::new("valgrind")
            .args(OPTIONS)
            .args(["--errors-for-leak-kinds=definite", &format!("--leak-check={leaks}")])
            .arg(format!("--trace-children-skip={TOOLS}{shell}"))
            .arg(format!("--error-markers={MARKER},"))
            .args([log, program.into()])
            .args(["--test-threads=1", "--exact"])
            .args(tests)
            // Tests panic on purpose, and each backtrace would take seconds.
            .env("RUST_BACKTRACE", "0")
            .envs(group.variable.map(|name| (name, "1")))
            .current_dir(root.join(suite.package))
            .stdout(output.try_clone()?)
            .stderr(output)
            .status()
            .context("cannot run valgrind")?;

        let mut errors = String::new();
        for entry in fs::read_dir(directory)? {
            let log = String::from_utf8_lossy(&fs::read(entry?.path())?).into_owned();
            errors.extend(log.contains(MARKER).then_some(log));
        }
        let is_clean = status.success() && errors.is_empty();
        if is_clean {
            println!("clean   {suite}: {} tests{note}", tests.len());
        } else {
            let (count, directory) = (errors.matches(MARKER).count(), directory.display());
            println!("{errors}FAILED  {suite}: {count} errors, {status}; see {directory}");
        }
        Ok(is_clean)
    }
}
