//! Choosing the one operation that fails.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use orc_jit::BoxError;

/// The message of a wrapper's fault.
pub(crate) const CAUSE: &str = "the planted fault";

/// How many operations are left until the one that fails, that one included. Zero is never.
static LEFT: AtomicU64 = AtomicU64::new(0);

/// Lets `count` operations succeed, and the next one fail.
pub(crate) fn light(count: u64) {
    LEFT.store(count + 1, SeqCst);
}

/// Lets all operations succeed, and says whether one had failed.
pub(crate) fn put_out() -> bool {
    LEFT.swap(0, SeqCst) == 0
}

/// Counts an operation, and says whether it must fail. This neither locks nor allocates.
pub(crate) fn blows() -> bool {
    LEFT.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) == Ok(1)
}

/// The same, as the operation's result.
pub(crate) fn step() -> Result<(), BoxError> {
    if blows() { Err(CAUSE.into()) } else { Ok(()) }
}
