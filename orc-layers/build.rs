//! Checks the LLVM that `llvm-sys` chose, and compiles the C++ bindings against it.

use std::ffi::OsStr;
use std::process::Command;

const SHIM: &str = "src/llvm/shim.cpp";

const ADVICE: [&str; 4] = [
    "Install LLVM 22 with its headers: `llvm-22-dev` on Debian and Ubuntu, `llvm-devel` on Fedora, \
     `llvm@22` from Homebrew.",
    "If it is installed already, set LLVM_SYS_221_PREFIX to the directory that holds its \
     bin/llvm-config.",
    "Then run `cargo clean --package llvm-sys`, which makes Cargo look for it again.",
    "To run object files with no LLVM, depend on orc-jit with `default-features = false`.",
];

fn main() {
    println!("cargo::rerun-if-changed={SHIM}");
    match compiler_flags() {
        Ok(flags) => compile(&flags),
        Err(problem) => {
            println!("cargo::error={problem}");
            ADVICE.iter().for_each(|line| println!("cargo::error={line}"));
        }
    }
}

fn compiler_flags() -> Result<String, String> {
    let llvm_config = std::env::var_os("DEP_LLVM_22_CONFIG_PATH");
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

fn compile(flags: &str) {
    let mut build = cc::Build::new();
    for flag in flags.split_whitespace() {
        // Warnings in LLVM's headers are not ours to fix.
        match flag.strip_prefix("-I") {
            Some(directory) => build.flag("-isystem").flag(directory),
            None => build.flag(flag),
        };
    }
    build.cpp(true).flag("-fexceptions").debug(false).file(SHIM).compile("orc_layers_shim");
}
