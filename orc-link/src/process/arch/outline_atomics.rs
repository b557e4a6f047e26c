//! The functions that AArch64 compilers call for atomic operations, such as
//! `__aarch64_ldadd4_acq_rel`.
//!
//! Each uses one instruction if the processor has the large system extensions, and a loop if not.
//! Only static libraries define them, so JIT code gets the copies that are linked into us.

use std::arch::naked_asm;

/// The orderings that end a name, in the order of [`Operation::functions`].
const ORDERINGS: [&[u8]; 5] = [b"relax", b"acq", b"rel", b"acq_rel", b"sync"];

/// One operation on one size.
struct Operation {
    prefix: &'static str,
    functions: [unsafe extern "C" fn(); ORDERINGS.len()],
}

macro_rules! operations {
    ($($name:literal)*) => {
        [$({
            // Only the addresses are taken, so the signatures do not matter.
            unsafe extern "C" {
                #[link_name = concat!("__aarch64_", $name, "_relax")]
                fn relaxed();
                #[link_name = concat!("__aarch64_", $name, "_acq")]
                fn acquire();
                #[link_name = concat!("__aarch64_", $name, "_rel")]
                fn release();
                #[link_name = concat!("__aarch64_", $name, "_acq_rel")]
                fn both();
            }
            /// For GCC's `__sync` built-ins, which are full barriers. Not every libgcc has it.
            #[unsafe(naked)]
            unsafe extern "C" fn sync() {
                naked_asm!(
                    ".cfi_startproc",
                    "bti c",
                    "str x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset x30, -16",
                    "bl {both}",
                    "dmb ish",
                    "ldr x30, [sp], #16; .cfi_def_cfa_offset 0; .cfi_restore x30",
                    "ret",
                    ".cfi_endproc",
                    both = sym both,
                )
            }
            Operation {
                prefix: concat!($name, "_"),
                functions: [relaxed, acquire, release, both, sync],
            }
        }),*]
    };
}

static OPERATIONS: [Operation; 25] = operations! {
    "cas1" "cas2" "cas4" "cas8" "cas16"
    "swp1" "swp2" "swp4" "swp8"
    "ldadd1" "ldadd2" "ldadd4" "ldadd8"
    "ldclr1" "ldclr2" "ldclr4" "ldclr8"
    "ldeor1" "ldeor2" "ldeor4" "ldeor8"
    "ldset1" "ldset2" "ldset4" "ldset8"
};

pub(super) fn find(name: &[u8]) -> Option<*const ()> {
    let name = name.strip_prefix(b"__aarch64_")?;
    OPERATIONS.iter().find_map(|operation| {
        let ordering = name.strip_prefix(operation.prefix.as_bytes())?;
        let index = ORDERINGS.iter().position(|known| *known == ordering)?;
        Some(operation.functions[index] as *const ())
    })
}
