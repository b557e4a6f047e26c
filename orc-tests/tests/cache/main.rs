//! The code cache: its stores, what its keys cover, and warm starts in every mode.

mod directory;
#[cfg(feature = "redis")]
mod server;
mod stores;
mod support;
