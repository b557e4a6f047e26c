//! Starting LLVM although the cache has spared it all work.

use std::sync::Once;

use orc_core::fork;

use crate::llvm::OwnedModule;
use crate::{Error, Level, Target, census, machines, prepare};

/// Its callee is looked for among the C library's, and its load among those that x86 can unfold.
const SAMPLE: &[u8] = b"
    declare void @callee()
    define i64 @sample(i64 %x, ptr %p) {
      call void @callee()
      %loaded = load i64, ptr %p
      %product = mul i64 %x, %loaded
      store i64 %x, ptr %p
      ret i64 %product
    }";

/// Has LLVM make the static tables that it otherwise makes as it first compiles. Only the first call
/// counts, and takes a few milliseconds.
///
/// Call it before running code from a cache that may go on to compile more. The tables would else be
/// made after that code's exit handlers were registered, and destroyed before those had run.
pub fn prime_llvm() {
    static PRIMED: Once = Once::new();
    let compile = || -> Result<_, Error> {
        let (target, module) = (Target::host(), OwnedModule::parse(SAMPLE)?);
        machines::with_machine(&target, Level::O1, |machine| {
            module.consume(|ir| {
                prepare::retarget(ir, &target, machine)?;
                let constructs = census::take(ir, &target);
                machine.emit(ir, constructs, |pass| census::needs_pass(constructs, pass))
            })
        })
    };
    // If LLVM cannot compile this, it will compile nothing later either.
    fork::uninterrupted(|| PRIMED.call_once(|| drop(compile())));
}
