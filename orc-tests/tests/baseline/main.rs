//! The back end for level 0, held against LLVM's and against the native build.

#![cfg(target_arch = "x86_64")]

mod calls;
mod flow;
mod operations;
mod support;
mod symbols;
