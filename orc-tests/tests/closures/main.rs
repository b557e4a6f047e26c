//! Libraries of IR: closures, specialisations and `orc extract`.

mod building;
mod linking;
mod specializing;
mod support;
mod units;
