//! The JIT with another linker in place of `orc-link`'s: the small one in `linker.rs`.
//!
//! Run it with `cargo run --example swapped_linker`.

mod image;
mod linker;

use std::num::NonZeroUsize;
use std::sync::Arc;

use orc_jit::conformance::{Capability, Suite};
use orc_jit::{Jit, Mode, Module};

use crate::linker::SmallLinker;

const IR: &str = "
    declare i64 @labs(i64)

    define i64 @distance(i64 %a, i64 %b) {
      %difference = sub i64 %a, %b
      %result = call i64 @labs(i64 %difference)
      ret i64 %result
    }

    define i64 @negate(i64 %a) {
      %result = sub i64 0, %a
      ret i64 %result
    }";

fn main() -> anyhow::Result<()> {
    if !cfg!(all(target_arch = "x86_64", target_os = "linux")) {
        eprintln!("Skipped: this example's linker is for x86-64 Linux.");
        return Ok(());
    }

    for mode in [Mode::Eager, Mode::Lazy] {
        let linker = Arc::new(SmallLinker::default());
        let jit =
            Jit::builder().linker(linker.clone()).mode(mode).jobs(NonZeroUsize::MIN).build()?;

        // SAFETY: the module is harmless, and these are its functions' types.
        let (tracker, distance, negate) = unsafe {
            (
                jit.add_module(Module::parse(IR)?)?,
                jit.function::<extern "C" fn(i64, i64) -> i64>("distance")?,
                jit.function::<extern "C" fn(i64) -> i64>("negate")?,
            )
        };
        assert_eq!(distance.call(8, 50), 42);
        assert_eq!(negate.call(-42), 42);
        assert!(linker.live_objects() > 0);
        println!("{mode:?} mode: objects linked: {}", linker.live_objects());

        // The names go now. The linker's memory goes with the last handle.
        tracker.remove();
        assert!(jit.lookup("distance").is_err());
        assert_eq!(distance.call(1, 3), 2);
        drop((distance, negate, jit));
        assert_eq!(linker.live_objects(), 0);
    }

    let suite = Suite::for_linker(Arc::new(SmallLinker::default()))
        .without(Capability::CommonSymbols)
        .without(Capability::IndirectFunctions)
        .without(Capability::ThreadLocals);
    // SAFETY: we trust the linker with the suite's programs.
    let report = unsafe { suite.run() };
    println!("Conformance: {report}");
    assert!(report.is_success());
    Ok(())
}
