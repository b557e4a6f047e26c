//! What is particular to AArch64 ELF, run on that target.

mod reach;
mod relocations;
mod runtime;
