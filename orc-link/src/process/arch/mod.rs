//! What depends on the processor that this process runs on.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod bfloat;
#[cfg(target_arch = "aarch64")]
mod outline_atomics;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(super) use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub(super) use x86_64::*;
