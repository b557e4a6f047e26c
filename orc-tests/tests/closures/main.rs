//! Libraries of IR: closures, specialisations and `orc extract`.

mod building;
mod command;
mod compilers;
mod linking;
mod specializing;
mod support;
mod units;
