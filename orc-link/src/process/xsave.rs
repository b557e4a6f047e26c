//! How to save the vector and x87 registers of an x86-64 processor around a call into Rust.

use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The size of the `fxsave` area, which the `xsave` header follows.
pub(super) const LEGACY_AREA: u32 = 512;
const XSAVE_HEADER: u32 = 64;

/// The register sets to save with `xsave`, or none if `fxsave` must do.
pub(super) static SAVED_SETS: AtomicU32 = AtomicU32::new(0);
pub(super) static SAVED_BYTES: AtomicU32 = AtomicU32::new(LEGACY_AREA + XSAVE_HEADER);

/// Finds which registers this processor has. Comes before any use of the values above.
pub(super) fn prepare() {
    // x87, SSE, AVX, the three of AVX-512, and APX. AMX would take 8 KiB of stack, and neither we
    // nor an allocator touch it.
    const CLOBBERED: u32 = 0b1110_0111 | 1 << 19;
    // `cpuid` takes microseconds under a hypervisor.
    if SAVED_SETS.load(Acquire) == 0 && is_x86_feature_detected!("xsave") {
        // SAFETY: the feature is reported only if the system has enabled the instruction.
        let sets = unsafe { _xgetbv(0) } as u32 & CLOBBERED;
        let extended = (2..u32::BITS).filter(|set| sets >> set & 1 != 0);
        for place in extended.map(|set| __cpuid_count(0xd, set)) {
            SAVED_BYTES.fetch_max(place.ebx + place.eax, Relaxed);
        }
        SAVED_SETS.store(sets, Release);
    }
}
