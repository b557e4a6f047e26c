//! What a language runtime asks of the JIT, in every mode.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod calls;
mod command;
mod cpus;
mod endurance;
mod levels;
mod libraries;
mod observation;
mod pools;
mod steps;
mod strings;
mod support;
mod symbols;
mod target;
