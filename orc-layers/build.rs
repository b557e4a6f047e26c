//! Checks the LLVM that `llvm-sys` chose, and compiles the C++ bindings against it.

mod source_digest;

use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

const SHIM: &str = "src/llvm/shim.cpp";

const ADVICE: [&str; 4] = [
    "Install LLVM 22 with its headers: `llvm-22-dev` on Debian and Ubuntu, `llvm-devel` on Fedora, \
     `llvm@22` from Homebrew.",
    "If it is installed already, set LLVM_SYS_221_PREFIX to the directory that holds its \
     bin/llvm-config.",
    "Then run `cargo clean --package llvm-sys`, which makes Cargo look for it again.",
    "To run object files with no LLVM, depend on orc-jit with `default-features = false`.",
];

fn main() -> io::Result<()> {
    source_digest::export()?;
    match compiler_flags() {
        Ok(flags) => compile(&flags),
        Err(problem) => {
            println!("cargo::error={problem}");
            ADVICE.iter().for_each(|line| println!("cargo::error={line}"));
            Ok(())
        }
    }
}

fn compiler_flags() -> Result<String, String> {
    let llvm_config = env::var_os("DEP_LLVM_22_CONFIG_PATH");
    let llvm_config = llvm_config.ok_or("LLVM 22 was not found.")?;
    // `llvm-sys` takes any later version too, but LLVM's C++ interface changes with each.
    let version = ask(&llvm_config, "--version")?;
    if !version.starts_with("22.") {
        return Err(format!("{} is that of LLVM {version}, not 22.", llvm_config.display()));
    }
    ask(&llvm_config, "--cxxflags")
}

fn ask(llvm_config: &OsStr, option: &str) -> Result<String, String> {
    match Command::new(llvm_config).arg(option).output() {
        Ok(output) => Ok(String::from_utf8_lossy(&output.stdout).trim().into()),
        Err(cause) => Err(format!("Cannot run {}: {cause}.", llvm_config.display())),
    }
}

fn compile(flags: &str) -> io::Result<()> {
    let mut build = cc::Build::new();
    for flag in flags.split_whitespace() {
        // Warnings in LLVM's headers are not ours to fix.
        match flag.strip_prefix("-I") {
            Some(directory) => build.flag("-isystem").flag(directory),
            None => build.flag(flag),
        };
    }
    build.cpp(true).flag("-fexceptions").debug(false);

    // This runs after every change to the crate, and the shim takes seconds, so its object is kept.
    let compiler = build.get_compiler();
    let inputs = (fs::read(SHIM)?, compiler.path(), compiler.args());
    let stamp = BuildHasherDefault::<DefaultHasher>::default().hash_one(inputs);
    let directory = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    let object = Path::new(&directory).join(format!("shim-{stamp:016x}.o"));
    if !object.exists() {
        fs::rename(&build.clone().file(SHIM).compile_intermediates()[0], &object)?;
    }
    build.object(object).compile("orc_layers_shim");
    Ok(())
}
