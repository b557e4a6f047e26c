//! What it takes to build for other targets, and to run AArch64 Linux programs under emulation.
//!
//! The C compilers are Debian's. Rust with its foreign standard libraries, and the emulator,
//! come from conda-forge into the user's cache directory.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::setup;

pub(crate) const AARCH64_LINUX: &str = "aarch64-unknown-linux-gnu";

/// Where Debian's cross compilers keep the C and C++ libraries.
pub(crate) const SYSTEM_ROOT: &str = "/usr/aarch64-linux-gnu";

/// This is the oldest Rust that we support, so the foreign checks test that claim too.
const RUST: &[&str] = &[
    "rust=1.94.0",
    "rust-std-x86_64-unknown-linux-gnu=1.94.0",
    "rust-std-aarch64-unknown-linux-gnu=1.94.0",
    "rust-std-x86_64-apple-darwin=1.94.0",
    "rust-std-aarch64-apple-darwin=1.94.0",
];
const QEMU: &[&str] = &["qemu-execve-aarch64=10.2.2"];

const EXECUTE: &str = include_str!("execute.sh");
const LARGE_PAGES: &str = include_str!("large_pages.c");

/// The size of this machine's pages, and of most AArch64 systems'.
pub(crate) const USUAL_PAGE: u32 = 4 << 10;

/// Installs micromamba in the directory that is its argument.
const FETCH_MICROMAMBA: &str = "\
import asyncio, os, sys, rattler
async def main():
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(['conda-forge'], ['micromamba'], virtual_packages=system)
    await rattler.install(records, sys.argv[1], show_progress=False)
asyncio.run(main())
# The interpreter's own exit can crash while the library's threads still run.
os._exit(0)";

/// The installed tools.
pub(crate) struct Toolchain {
    cache: PathBuf,
    target_directory: PathBuf,
    /// Where the cross compiler keeps libgcc and the C++ library.
    gcc_libraries: String,
}

impl Toolchain {
    /// Installs whatever is missing.
    pub(crate) fn install(sh: &Shell) -> Result<Self> {
        setup::install(sh, &[setup::CROSS])?;
        let home = || sh.var_os("HOME").map(|home| Path::new(&home).join(".cache"));
        let cache = sh.var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
        let cache = sh.create_dir(cache.context("HOME is not set")?.join("orc-jit"))?;
        let gcc_libraries = cmd!(sh, "aarch64-linux-gnu-gcc -print-file-name=").read()?;
        let target_directory = crate::side_target(sh, "cross");
        let toolchain = Self { cache, target_directory, gcc_libraries };
        // Rust's dependencies would bring a C compiler that hides the system's.
        for (name, packages) in [("rust", RUST), ("qemu", QEMU)] {
            let options = (name == "rust").then_some("--no-deps");
            toolchain.once(sh, name, &packages.join(" "), |prefix| {
                let micromamba = toolchain.micromamba(sh)?;
                let create = cmd!(sh, "{micromamba} create --yes --quiet --prefix {prefix}");
                Ok(create.args(["--channel", "conda-forge"]).args(options).args(packages).run()?)
            })?;
        }
        toolchain.once(sh, "execute", &[EXECUTE, LARGE_PAGES].concat(), |directory| {
            let (script, library) = (directory.join("execute"), directory.join("large_pages.so"));
            sh.write_file(&script, EXECUTE)?;
            cmd!(sh, "cc -O2 -shared -fPIC -x c - -o {library}")
                .stdin(LARGE_PAGES)
                .quiet()
                .run()?;
            Ok(cmd!(sh, "chmod +x {script}").quiet().run()?)
        })?;
        Ok(toolchain)
    }

    /// The compiler that has the standard libraries of all the targets.
    pub(crate) fn rustc(&self) -> PathBuf {
        self.cache.join("rust/bin/rustc")
    }

    /// `cargo`, which can build for AArch64 Linux and check for both Apple targets. It has a target
    /// directory of its own.
    pub(crate) fn cargo<'a>(&self, sh: &'a Shell) -> Cmd<'a> {
        let programs = self.cache.join("rust/bin");
        let mut path = programs.clone().into_os_string();
        path.push(":");
        path.push(sh.var_os("PATH").unwrap_or_default());
        sh.cmd(programs.join("cargo"))
            .env("PATH", path)
            .env("CARGO_TARGET_DIR", &self.target_directory)
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
    }

    /// The words that go before an AArch64 program to run it with pages of `page_size` bytes. The
    /// program can start others of either architecture.
    pub(crate) fn emulator(&self, page_size: u32) -> Vec<String> {
        let execute = self.cache.join("execute/execute").display().to_string();
        vec![
            "env".into(),
            format!("QEMU_LD_PREFIX={SYSTEM_ROOT}"),
            format!("LD_LIBRARY_PATH={}", self.library_path()),
            // Where `-l` finds what it would on a real system.
            format!("LIBRARY_PATH={}:{SYSTEM_ROOT}/lib", self.gcc_libraries),
            format!("ORC_PAGE_SIZE={page_size}"),
            execute,
        ]
    }

    /// Where [`install_libraries`](Self::install_libraries) puts them, as a search path.
    pub(crate) fn library_path(&self) -> String {
        let root = self.cache.join("libraries").display().to_string();
        format!("{root}/usr/lib/aarch64-linux-gnu:{root}/lib/aarch64-linux-gnu")
    }

    /// Unpacks Debian's AArch64 builds of LLVM and its unwinder. `apt` is given lists and a cache
    /// of its own, so the machine's packages stay as they are.
    pub(crate) fn install_libraries(&self, sh: &Shell) -> Result<()> {
        const WANTED: [&str; 2] = ["libllvm22", "libunwind-19"];
        // The cross compiler's copies of these are the ones that match its loader.
        const PRESENT: [&str; 3] = ["libc6_", "libgcc-s1_", "libstdc++6_"];
        self.once(sh, "libraries", &WANTED.join(" "), |root| {
            let state = sh.create_temp_dir()?;
            let state = state.path();
            sh.create_dir(state.join("lists/partial"))?;
            sh.create_dir(state.join("archives/partial"))?;
            sh.write_file(state.join("status"), "")?;
            let apt = || {
                cmd!(sh, "apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64")
                    .args(["-o", &format!("Dir::State::Lists={}/lists", state.display())])
                    .args(["-o", &format!("Dir::State::Status={}/status", state.display())])
                    .args(["-o", &format!("Dir::Cache={}", state.display())])
            };
            apt().arg("update").ignore_status().run().context("this check needs Debian's apt")?;
            apt()
                .args(["install", "--download-only", "--no-install-recommends"])
                .args(WANTED)
                .run()?;
            for file in sh.read_dir(state.join("archives"))? {
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                if name.ends_with(".deb") && !PRESENT.iter().any(|it| name.starts_with(it)) {
                    cmd!(sh, "dpkg-deb --extract {file} {root}").quiet().run()?;
                }
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Debian does not package it, so if the user lacks it, conda's Python library fetches it.
    fn micromamba(&self, sh: &Shell) -> Result<PathBuf> {
        if setup::is_on_path(sh, "micromamba") {
            return Ok("micromamba".into());
        }
        let prefix = self.once(sh, "micromamba", "micromamba", |prefix| {
            setup::install(sh, &[setup::PIP])?;
            let library = sh.create_temp_dir()?;
            let library = library.path();
            cmd!(sh, "python3 -m pip install --quiet --target {library} py-rattler==0.28.0")
                .run()?;
            let fetch = cmd!(sh, "python3 -c {FETCH_MICROMAMBA} {prefix}");
            Ok(fetch.env("PYTHONPATH", library).quiet().run()?)
        })?;
        Ok(prefix.join("bin/micromamba"))
    }

    /// A directory of the cache, which `fill` makes unless it has done so for these `contents`.
    fn once(
        &self,
        sh: &Shell,
        name: &str,
        contents: &str,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let directory = self.cache.join(name);
        let lock = File::create(directory.with_extension("lock"))?;
        lock.lock()?;
        let stamp = directory.join("complete");
        if sh.read_file(&stamp).ok().as_deref() != Some(contents) {
            sh.remove_path(&directory)?;
            fill(&directory)?;
            sh.write_file(stamp, contents)?;
        }
        Ok(directory)
    }
}
