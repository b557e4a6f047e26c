//! What the linker refuses before it allocates anything. All else that it allocates for an object
//! is in proportion to the size of the file.

use crate::LinkError;
use crate::error::Result;

/// The size of an object file in bytes.
pub const FILE_SIZE: u64 = u32::MAX as u64;
/// The alignment of a section or a common symbol: the most that GCC accepts.
pub const ALIGNMENT: u64 = 1 << 28;
/// The bytes of an object's code, constants and initialised data, padding included.
pub const IMAGE_SIZE: u64 = 1 << 31;
/// The bytes of an object's zero-initialised data.
pub const ZERO_FILL_SIZE: u64 = 1 << 36;
/// The bytes of an object's thread-local variables.
pub const THREAD_LOCAL_SIZE: u64 = 1 << 30;
/// The bytes of a section of debug information, decompressed. A larger one is not read.
pub const DEBUG_SIZE: u64 = 1 << 30;

pub(crate) fn check(what: &'static str, found: u64, limit: u64) -> Result<u64> {
    if found > limit { Err(LinkError::TooLarge { what, found, limit }) } else { Ok(found) }
}

pub(crate) fn check_alignment(align: u64) -> Result<u64> {
    if align != 0 && !align.is_power_of_two() {
        return Err(LinkError::Malformed(format!("alignment {align} is not a power of two")));
    }
    check("an alignment", align.max(1), ALIGNMENT)
}
