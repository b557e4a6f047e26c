//! The code cache: its stores, what its keys cover, and warm starts in every mode.

mod command;
mod directory;
mod files;
#[cfg(feature = "redis")]
mod fleet;
mod keys;
mod plans;
mod runs;
#[cfg(feature = "redis")]
mod server;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod start;
mod stores;
mod support;
mod warm;
