//! Stubs, lazy units and redirection, on the output of the system's compilers.

mod blocks;
mod first_call;
mod lazy;
mod redirection;
mod support;
