//! Coverage-guided fuzzing of what we parse, with libFuzzer and the programs of `orc-fuzz`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use xshell::{Shell, cmd};

use crate::setup;

struct Target {
    name: &'static str,
    program: &'static str,
    /// The features of `orc-fuzz` that the program needs.
    features: &'static str,
}

const TARGETS: [Target; 8] = [
    Target { name: "elf", program: "file", features: "libfuzzer" },
    Target { name: "mach-o", program: "file", features: "libfuzzer" },
    Target { name: "archive", program: "file", features: "libfuzzer" },
    Target { name: "unwind", program: "unwind", features: "libfuzzer" },
    Target { name: "script", program: "script", features: "libfuzzer" },
    Target { name: "bitcode", program: "bitcode", features: "libfuzzer" },
    Target { name: "protocol", program: "protocol", features: "libfuzzer" },
    Target { name: "cache", program: "cache", features: "libfuzzer,llvm" },
];

const DEFAULT_SECONDS: u64 = 600;

const SEEDS: &str = include_str!("fuzz/seeds.sh");

/// What libFuzzer needs in order to see where an input goes. Stable Rust takes all of it.
const INSTRUMENTATION: &str = "-Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

/// An object's image may take 2 GiB, and its debug information 1 GiB. The cap on address space
/// catches an allocation that is never touched, which libFuzzer cannot see without a sanitizer.
const ADDRESS_SPACE: &str = "--as=8589934592";
const OPTIONS: [&str; 3] = ["-rss_limit_mb=4096", "-timeout=30", "-print_final_stats=1"];

/// Fuzzes each target that `arguments` name, or all of them, one after another.
pub(crate) fn run(sh: &Shell, arguments: &[&str]) -> Result<()> {
    let (targets, seconds) = parse(arguments)?;
    ensure!(cfg!(target_os = "linux"), "fuzzing needs Linux");
    setup::install(sh, &[setup::BUILD, setup::FUZZ])?;
    let root = crate::side_target(sh, "fuzz");
    let mut failed = Vec::new();
    for target in targets {
        let programs = build(sh, target, &root)?;
        let seeds = make_seeds(sh, target, &root, &programs)?;
        if !fuzz(sh, target, &root, &programs.join(target.program), &seeds, seconds)? {
            failed.push(target.name);
        }
    }
    ensure!(failed.is_empty(), "there are findings in {}", failed.join(", "));
    Ok(())
}

fn parse(arguments: &[&str]) -> Result<(Vec<&'static Target>, u64)> {
    let (mut targets, mut seconds) = (Vec::new(), DEFAULT_SECONDS);
    let mut arguments = arguments.iter().copied();
    while let Some(argument) = arguments.next() {
        if argument == "--seconds" {
            let number = arguments.next().and_then(|number| number.parse().ok());
            seconds = number.context("--seconds takes a whole number")?;
        } else if let Some(target) = TARGETS.iter().find(|target| target.name == argument) {
            targets.push(target);
        } else {
            bail!("the targets are {}, not `{argument}`", TARGETS.map(|it| it.name).join(", "));
        }
    }
    Ok((if targets.is_empty() { TARGETS.iter().collect() } else { targets }, seconds))
}

/// Returns the directory of the programs. The `dev` profile checks for overflow.
fn build(sh: &Shell, Target { program, features, .. }: &Target, root: &Path) -> Result<PathBuf> {
    // With a target named, build scripts are left without instrumentation.
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    cmd!(sh, "cargo build --package orc-fuzz --target {host} --features {features}")
        .args(["--bin", program, "--bin", "record"])
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "1")
        .env("CARGO_TARGET_DIR", root)
        .env("RUSTFLAGS", INSTRUMENTATION)
        .run()?;
    Ok(root.join(host).join("debug"))
}

/// Returns the directory that the target runs in, which has its seeds in a directory of its name.
fn make_seeds(sh: &Shell, target: &Target, root: &Path, programs: &Path) -> Result<PathBuf> {
    let (name, repository) = (target.name, sh.current_dir());
    let directory = root.join("seeds").join(name);
    sh.remove_path(&directory)?;
    let _inside = sh.push_dir(sh.create_dir(&directory)?);
    cmd!(sh, "bash -s {name} {repository} {programs}").stdin(SEEDS).quiet().run()?;
    Ok(directory)
}

/// Prints a line about the run, and says whether it was clean.
fn fuzz(
    sh: &Shell,
    Target { name, .. }: &Target,
    root: &Path,
    program: &Path,
    seeds: &Path,
    seconds: u64,
) -> Result<bool> {
    let corpus = sh.create_dir(root.join("corpus").join(name))?;
    let findings = sh.create_dir(root.join("findings"))?.join(format!("{name}-"));
    let log = root.join(format!("{name}.log"));
    let fuzzer = Command::new("prlimit")
        .arg(ADDRESS_SPACE)
        .arg(program)
        .args(OPTIONS)
        .arg(format!("-artifact_prefix={}", findings.display()))
        .args([&corpus, Path::new(name)])
        .current_dir(seeds)
        .stderr(File::create(&log)?)
        .spawn()?;
    let (status, used) = stop_after(fuzzer, seconds, &log)?;

    let log = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
    let figure = |label| log.rsplit_once(label).and_then(|it| it.1.split_whitespace().next());
    let [runs, edges] = ["executed_units:", " cov:"].map(|label| figure(label).unwrap_or("no"));
    let verdict = if status.success() { "clean" } else { "FAILED" };
    println!("{name}: {verdict} after {used} s of CPU, {runs} executions, {edges} edges");
    if !status.success() {
        log.lines().filter(|line| !line.starts_with('#')).for_each(|line| eprintln!("{line}"));
        eprintln!("To repeat it: cd {} && {} FILE", seeds.display(), program.display());
    }
    Ok(status.success())
}

/// Waits for `fuzzer` to fail or to use `seconds` of processor time, and returns how much it used.
/// Its own limit goes by the clock, and so means less on a busy machine.
fn stop_after(mut fuzzer: Child, seconds: u64, log: &Path) -> Result<(ExitStatus, u64)> {
    loop {
        sleep(Duration::from_millis(200));
        let used = processor_seconds(&fuzzer).context("cannot read the fuzzer's time")?;
        if let Some(status) = fuzzer.try_wait()? {
            return Ok((status, used));
        }
        // By then it handles the signal, and has been through every input that it started with.
        if used >= seconds && String::from_utf8_lossy(&fs::read(log)?).contains("INITED") {
            kill_process(Pid::from_child(&fuzzer), Signal::USR1)?;
            return Ok((fuzzer.wait()?, used));
        }
    }
}

fn processor_seconds(child: &Child) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/stat", child.id())).ok()?;
    // User and system time are the 12th and 13th fields after the name.
    let times = status.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: u64 = times.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some(ticks / rustix::param::clock_ticks_per_second())
}
