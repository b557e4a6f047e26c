//! Keeping LLVM usable by a program's exit handlers.

use std::sync::Once;

use orc_core::fork;

use crate::{Compiler, Level, LlvmCompiler, Module, Target, llvm};

/// Its `switch` takes even level 0 through LLVM's general instruction selector, and its callee is
/// looked for among the C library's. Each of those makes a static table when it is first used.
const WARM_UP: &str = "
    define void @warm() nounwind {
      switch i8 0, label %end [i8 1, label %again]
    again:
      call void @warm()
      br label %end
    end:
      ret void
    }";

/// Call this before running code that compiles as it goes. Only the first call counts.
///
/// Exit handlers run newest first, and some are the destructors of LLVM's static variables. So those
/// are made beforehand, to outlast the program's own handlers and their first calls. Afterwards, a
/// handler is added that holds other threads where they enter LLVM or finish a pass.
pub fn guard_exit() {
    static WARM: Once = Once::new();
    let compile = |module| LlvmCompiler::new(Target::host(), Level::O0).compile(module);
    // It is no part of the user's work. If LLVM cannot be run, that work will say so.
    let warm_up = || {
        _ = tracing::dispatcher::with_default(&tracing::Dispatch::none(), || {
            Module::parse(WARM_UP).and_then(compile)
        })
    };
    fork::uninterrupted(|| WARM.call_once(warm_up));
    llvm::hold_threads_at_exit();
}
