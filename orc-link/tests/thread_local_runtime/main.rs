//! The thread-local support of `InProcess`, called as compiled code calls it.

#![cfg(target_os = "linux")]

mod access;
mod allocator;
mod destructors;
mod dynamic;
mod fixed;
mod host;
mod lifetime;
mod registers;
mod support;
