//! Keeping the connection open in a program that closes every descriptor that it does not know.
//!
//! JIT code gets our versions of the functions that close descriptors. To them, the connection's
//! are not there.

use std::ffi::{c_int, c_uint};
use std::mem::transmute;
use std::os::fd::RawFd;
use std::sync::OnceLock;

use orc_core::{Absolute, Address, Value};

type Close = unsafe extern "C-unwind" fn(c_int) -> c_int;
type CloseFrom = unsafe extern "C" fn(c_int);
type CloseRange = unsafe extern "C" fn(c_uint, c_uint, c_int) -> c_int;

/// In ascending order.
static CONNECTION: OnceLock<[RawFd; 2]> = OnceLock::new();

// The C library's own, each known before ours is handed out. Older ones lack the last two.
static CLOSE: OnceLock<Close> = OnceLock::new();
static CLOSE_FROM: OnceLock<CloseFrom> = OnceLock::new();
static CLOSE_RANGE: OnceLock<CloseRange> = OnceLock::new();

pub(super) fn protect(mut connection: [RawFd; 2]) {
    connection.sort_unstable();
    CONNECTION.get_or_init(|| connection);
}

/// A forked child has no use for the connection.
fn protected() -> &'static [RawFd] {
    if super::CHANNEL.wait().is_forked() { &[] } else { CONNECTION.wait() }
}

/// What JIT code gets for `name`, given what the process has under it.
pub(super) fn substitute(name: &[u8], found: Absolute) -> Absolute {
    let Value::Address(real) = found.value else { return found };
    let real = real.as_ptr::<()>();
    // SAFETY: the C library's functions of these names have these types.
    let ours = unsafe {
        match name {
            b"close" => {
                CLOSE.get_or_init(|| transmute::<*mut (), Close>(real));
                close as *const ()
            }
            b"closefrom" => {
                CLOSE_FROM.get_or_init(|| transmute::<*mut (), CloseFrom>(real));
                close_from as *const ()
            }
            b"close_range" => {
                CLOSE_RANGE.get_or_init(|| transmute::<*mut (), CloseRange>(real));
                close_range as *const ()
            }
            _ => return found,
        }
    };
    Absolute::function(Address::from_ptr(ours))
}

/// It is a cancellation point, and so may be unwound through.
unsafe extern "C-unwind" fn close(descriptor: c_int) -> c_int {
    let is_ours = CONNECTION.wait().contains(&descriptor) && !protected().is_empty();
    // SAFETY: it is the caller's own request, or one that fails as for a closed descriptor.
    unsafe { CLOSE.wait()(if is_ours { -1 } else { descriptor }) }
}

unsafe extern "C" fn close_from(first: c_int) {
    let rest = protected().last().map_or(first, |last| first.max(last + 1));
    // SAFETY: this is part of the caller's own request.
    unsafe {
        (first.max(0)..rest).filter(|it| !protected().contains(it)).for_each(|it| {
            libc::close(it);
        });
        CLOSE_FROM.wait()(rest);
    }
}

unsafe extern "C" fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
    // SAFETY: each range is part of the caller's own request.
    let real = |first, last| unsafe { CLOSE_RANGE.wait()(first, last, flags) };
    let mut next = first;
    for kept in protected().iter().map(|it| it.cast_unsigned()) {
        if (next..=last).contains(&kept) {
            if next < kept && real(next, kept - 1) != 0 {
                return -1;
            }
            next = kept + 1;
        }
    }
    if next > first && next > last { 0 } else { real(next, last) }
}
