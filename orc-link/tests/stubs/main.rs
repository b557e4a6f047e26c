//! Stubs, lazy units and redirection, on the output of the system's compilers.

#![expect(clippy::undocumented_unsafe_blocks, reason = "each test shows the code that it runs")]

mod lazy;
mod redirection;
mod support;
