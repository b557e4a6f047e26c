//! Keeping LLVM usable by a program's exit handlers.

use std::sync::Once;

use orc_core::{Bytes, fork};

use crate::llvm::{self, OwnedModule};
use crate::{Error, Level, Target, census, machines, prepare};

/// Its callee is looked for among the C library's, and its load among those that x86 can unfold.
/// Each of those, like the instruction selector, makes a static table when it is first used.
const SAMPLE: &[u8] = b"
    declare void @callee()
    define i64 @sample(i64 %x, ptr %p) nounwind {
      call void @callee()
      %loaded = load i64, ptr %p
      %product = mul i64 %x, %loaded
      store i64 %x, ptr %p
      ret i64 %product
    }";

/// Call this before running code that compiles as it goes. Only the first call counts, and takes a
/// few milliseconds unless the program [skips LLVM's handlers](llvm::should_skip_exit_handler).
///
/// Exit handlers run newest first, and some are the destructors of LLVM's static variables. So those
/// are made beforehand, to outlast the program's own handlers and their first calls. Afterwards, a
/// handler is added that holds other threads where they enter LLVM or finish a pass.
pub fn guard_exit() {
    static WARM: Once = Once::new();
    if !llvm::are_exit_handlers_skipped() {
        // If LLVM cannot be run, the user's own work will say so.
        fork::uninterrupted(|| WARM.call_once(|| drop(warm_up())));
    }
    llvm::hold_threads_at_exit();
}

/// Level 0 would miss some tables. The machine of the default level is likely to be used again.
fn warm_up() -> Result<Bytes, Error> {
    let (target, module) = (Target::host(), OwnedModule::parse(SAMPLE)?);
    machines::with_machine(&target, Level::default(), |machine| {
        module.consume(|ir| {
            prepare::retarget(ir, &target, machine)?;
            // Building any pipeline of IR passes makes a static variable too.
            machine.optimize(ir, c"no-op-module", false)?;
            let constructs = census::take(ir, &target);
            machine.emit(ir, constructs, |pass| census::needs_pass(constructs, pass))
        })
    })
}
