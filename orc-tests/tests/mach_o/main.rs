//! Mach-O objects and IR for Darwin, linked by `orc` and run on Linux.

mod conventions;
mod damaged;
mod files;
mod frames;
mod peer;
mod platform;
mod running;
mod rust;

/// Makes a test for each architecture out of functions that take a [`platform::Platform`].
///
/// Those that run code need an emulator for arm64, and are left to `cargo xtask cross`.
macro_rules! for_each_platform {
    (linking: $($link:ident),*; running: $($run:ident),*;) => {
        mod x86_64 {
            $(#[test] fn $link() { super::$link(crate::platform::X86_64) })*
            $(#[test] fn $run() { super::$run(crate::platform::X86_64) })*
        }
        mod arm64 {
            $(#[test] fn $link() { super::$link(crate::platform::ARM64) })*
            $(
                #[test]
                #[ignore = "run by `cargo xtask cross`"]
                fn $run() { super::$run(crate::platform::ARM64) }
            )*
        }
    };
}
use for_each_platform;
