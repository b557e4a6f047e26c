//! What a JIT asks of an executor: once of a real one, for the seeds, and then of a mock.

use std::sync::{Arc, LazyLock};

use orc_core::{Address, BoxError, Executor, FailureHandler, LibraryGenerator, Object};
use orc_link::tools::Debugger;
use orc_link::{ObjectLinker, Remote};

use crate::linking::Program;

/// It is among the seeds, in whose directory the targets run.
static SUBJECT: LazyLock<Object> = LazyLock::new(|| {
    Object::new("subject.o", std::fs::read("subject.o").expect("`cargo xtask fuzz` makes it"))
});

/// Offers each kind of service, links an object and drops it all. No address that `remote` answers
/// with is used in this process.
pub fn hold(remote: Remote) -> Result<(), BoxError> {
    let remote = Arc::new(remote);
    let _handler = remote.handler(|argument| argument);
    let target = |index: usize| Ok(Address::new(index as u64));
    let stubs = remote.create_stubs(2, Arc::new(target), FailureHandler::default())?;
    // SAFETY: nothing calls the stub.
    unsafe { stubs.redirect(1, stubs.address(0)) }?;
    let _countdown = remote.create_countdown(1, Arc::new(|| {}))?;

    let imports = LibraryGenerator::new(remote.process());
    let linker = ObjectLinker::with_executor(remote);
    let linker = linker.with_hook(Arc::new(Debugger));
    // SAFETY: the object is ours, and runs in another process if at all.
    unsafe { Program::new(linker, imports) }?.link(&SUBJECT)?;
    Ok(())
}
