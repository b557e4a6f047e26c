//! Compiles the C++ bindings against the LLVM that `llvm-sys` chose.

use std::process::Command;

const SHIM: &str = "src/llvm/shim.cpp";

fn main() {
    println!("cargo::rerun-if-changed={SHIM}");
    let Some(llvm_config) = std::env::var_os("DEP_LLVM_22_CONFIG_PATH") else {
        println!(
            "cargo::error=LLVM 22 was not found: install it (`llvm-22-dev` on Debian, `llvm@22` \
             from Homebrew), or set LLVM_SYS_221_PREFIX to the directory that holds bin/llvm-config"
        );
        return;
    };
    let output = Command::new(llvm_config).arg("--cxxflags").output().expect("llvm-config runs");
    let flags = String::from_utf8(output.stdout).expect("llvm-config prints text");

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
