//! What a language runtime asks of the JIT, in every mode.

mod levels;
mod steps;
mod support;
mod target;
