//! Compiling modules in pieces: on all cores, on demand and in tiers.

mod command;
mod cutting;
mod eager;
mod lazy;
mod process;
mod support;
mod tiers;
