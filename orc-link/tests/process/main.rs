//! The executor for this process, driven as a linker would drive it, with code assembled by hand.

#![cfg(target_os = "linux")]

mod builtins;
mod calls;
mod confined;
mod exit;
mod library_search;
mod machine_code;
mod memory;
mod support;
mod symbols;
mod unwind;
