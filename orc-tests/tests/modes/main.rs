//! Compiling modules in pieces: on all cores, on demand and in tiers.

mod command;
mod cutting;
mod distance;
mod eager;
mod lazy;
mod process;
mod readers;
mod support;
mod tiers;
