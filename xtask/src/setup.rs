//! System packages: installed on Debian and from Homebrew, and named elsewhere.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

/// The software that one kind of task needs.
pub(crate) struct Needs {
    debian: &'static [&'static str],
    /// What shows, without `dpkg`, that it is there.
    programs: &'static [&'static str],
    /// What to install with each of [`INSTALLERS`].
    elsewhere: [&'static str; INSTALLERS.len()],
}

/// Other systems' package managers, and how each is told to install.
const INSTALLERS: [(&str, &str); 4] = [
    ("apt-get", "sudo apt-get install"),
    ("dnf", "sudo dnf install"),
    ("pacman", "sudo pacman -S"),
    ("brew", "brew install"),
];

/// Homebrew's name for LLVM.
const FORMULA: &str = "llvm@22";

/// For building the product, and the programs that the demo and the benchmarks run.
pub(crate) const BUILD: Needs = Needs {
    debian: &["llvm-22-dev", "llvm-22-tools", "clang-22", "g++"],
    programs: &["clang-22", "c++"],
    elsewhere: [
        "llvm-22-dev llvm-22-tools clang-22 g++",
        "llvm-devel clang gcc-c++",
        "llvm clang gcc",
        FORMULA,
    ],
};

/// For the tests alone.
pub(crate) const TEST: Needs = Needs {
    // LLVM's unwinder is packaged for 19 at the latest.
    debian: &[
        "csmith",
        "libcsmith-dev",
        "gdb",
        "linux-perf",
        "libclang-rt-22-dev",
        "libunwind-19",
        "lld-22",
    ],
    programs: &["csmith", "gdb", "perf", "ld64.lld-22"],
    elsewhere: [
        "csmith libcsmith-dev gdb linux-tools-generic libclang-rt-22-dev libunwind-22-dev lld-22",
        "csmith csmith-devel gdb perf compiler-rt llvm-libunwind libatomic lld",
        "csmith gdb perf compiler-rt lld",
        "csmith gdb lld",
    ],
};

/// For weighing the benchmark's processes.
pub(crate) const BENCH: Needs = Needs {
    debian: &["time"],
    programs: &["time"],
    elsewhere: ["time", "time", "time", "gnu-time"],
};

/// For the tests of the code cache, which start servers of their own.
pub(crate) const CACHE: Needs = Needs {
    debian: &["b3sum", "openssl", "redis-server", "redis-tools"],
    programs: &["b3sum", "openssl", "redis-server", "redis-cli"],
    elsewhere: [
        "b3sum openssl redis-server",
        "b3sum openssl valkey-compat-redis",
        "b3sum openssl valkey",
        "b3sum openssl redis",
    ],
};

/// For making the fuzzers' seeds, and capping their memory.
pub(crate) const FUZZ: Needs = Needs {
    debian: &["lld-22", "util-linux"],
    programs: &["ld.lld-22", "prlimit"],
    elsewhere: ["lld-22 util-linux", "lld util-linux", "lld util-linux", "lld util-linux"],
};

/// For running the tests under Memcheck.
pub(crate) const MEMCHECK: Needs =
    Needs { debian: &["valgrind"], programs: &["valgrind"], elsewhere: ["valgrind"; _] };

/// For using the crates from git, and with LLVM linked statically.
pub(crate) const PACKAGES: Needs = Needs {
    debian: &["git", "libpolly-22-dev", "libzstd-dev", "zlib1g-dev"],
    programs: &["git"],
    elsewhere: [
        "git libpolly-22-dev libzstd-dev zlib1g-dev",
        "git llvm-static polly-devel libzstd-devel zlib-devel",
        "git polly",
        "git zstd",
    ],
};

/// For building programs for AArch64 Linux.
pub(crate) const CROSS: Needs = Needs {
    debian: &["g++-aarch64-linux-gnu"],
    programs: &["aarch64-linux-gnu-g++"],
    elsewhere: [
        "g++-aarch64-linux-gnu",
        "gcc-c++-aarch64-linux-gnu",
        "aarch64-linux-gnu-gcc",
        "aarch64-unknown-linux-gnu",
    ],
};

/// For fetching a Python package.
pub(crate) const PIP: Needs = Needs {
    debian: &["python3-pip"],
    programs: &["pip3"],
    elsewhere: ["python3-pip", "python3-pip", "python-pip", "python"],
};

/// Makes sure that `needs` are met, or fails with the command that would meet them.
pub(crate) fn install(sh: &Shell, needs: &[Needs]) -> Result<()> {
    let release = sh.read_file("/etc/os-release").unwrap_or_default();
    if release.lines().any(|line| line == "ID=debian") {
        return install_on_debian(sh, needs);
    }
    if cfg!(target_os = "macos") && is_on_path(sh, "brew") && !is_on_path(sh, "clang-22") {
        use_homebrew_llvm(sh)?;
    }
    advise(sh, needs)
}

/// Installs the formula. Homebrew keeps its programs off the `PATH`, so this appends them.
fn use_homebrew_llvm(sh: &Shell) -> Result<()> {
    let prefix = PathBuf::from(cmd!(sh, "brew --prefix {FORMULA}").read()?);
    if !prefix.join("bin/llvm-config").is_file() {
        cmd!(sh, "brew install {FORMULA}").run()?;
    }
    let path = sh.var_os("PATH").unwrap_or_default();
    sh.set_var("PATH", env::join_paths(env::split_paths(&path).chain([prefix.join("bin")]))?);
    Ok(())
}

fn install_on_debian(sh: &Shell, needs: &[Needs]) -> Result<()> {
    let format = "${db:Status-Status} ${Package}\n";
    let statuses = cmd!(sh, "dpkg-query --show --showformat {format}").read()?;
    let installed: Vec<&str> =
        statuses.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let wanted = needs.iter().flat_map(|needs| needs.debian).copied();
    let missing: Vec<&str> = wanted.filter(|package| !installed.contains(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }

    let list = missing.join(" ");
    eprintln!("Installing {list}");
    let as_root = if cmd!(sh, "id -u").read()? == "0" { "env" } else { "sudo" };
    let apt = || cmd!(sh, "{as_root} DEBIAN_FRONTEND=noninteractive apt-get --quiet");
    // One unreachable source fails the update, although the others may have all that we need.
    apt().arg("update").ignore_status().run().ok();
    apt()
        .args(["install", "--yes", "--no-install-recommends", "--no-remove"])
        .args(missing)
        .run()
        .with_context(|| format!("cannot install; as root, run `apt-get install {list}`"))
}

fn advise(sh: &Shell, needs: &[Needs]) -> Result<()> {
    let wanted = needs.iter().flat_map(|needs| needs.programs).copied();
    let missing: Vec<&str> = wanted.filter(|program| !is_on_path(sh, program)).collect();
    if missing.is_empty() {
        return Ok(());
    }

    let missing = missing.join(", ");
    let Some(system) = INSTALLERS.iter().position(|(program, _)| is_on_path(sh, program)) else {
        bail!("cannot find {missing}; install them, and LLVM 22 with its headers");
    };
    let packages: Vec<&str> = needs.iter().map(|needs| needs.elsewhere[system]).collect();
    bail!(
        "cannot find {missing}; run `{} {}`, and see that LLVM 22's programs are on the PATH",
        INSTALLERS[system].1,
        packages.join(" ")
    )
}

pub(crate) fn is_on_path(sh: &Shell, program: &str) -> bool {
    let path = sh.var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|directory| directory.join(program).is_file())
}
