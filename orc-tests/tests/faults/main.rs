//! Each thing that can fail does so in turn, under the soak's requests and in every mode.
//!
//! Faults come from outside the product: from wrappers of its public traits, from a filter on the
//! system calls of the test's own children, and from their resource limits.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod caps;
mod executor;
mod fuse;
mod leaks;
mod parts;
mod process;
#[path = "../../src/bin/soak/programs.rs"]
mod programs;
mod remote;
#[path = "../../src/bin/soak/requests.rs"]
mod requests;
#[path = "../../src/bin/soak/resources.rs"]
#[expect(dead_code, reason = "only the soak asks what is resident")]
mod resources;
mod system_calls;
mod trial;
