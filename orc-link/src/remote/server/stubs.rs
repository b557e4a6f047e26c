//! Stubs whose first calls go to the JIT.
//!
//! A child that the program forks has no JIT, and may well outlive the parent that has one. So
//! before a fork, every stub that can be is bound.

use std::sync::Once;

use orc_core::{Address, BoxError, ExecutorError, Landing, Stubs, fork};

use super::CHANNEL;
use crate::InProcess;
use crate::process::stubs::{self, Block, Route};
use crate::remote::protocol::{Callback, Destination, Handle, StubLayout};

pub(super) fn create(
    process: &InProcess,
    handle: Handle,
    count: usize,
) -> Result<(Block, StubLayout), ExecutorError> {
    static FORK_HANDLER: Once = Once::new();
    FORK_HANDLER.call_once(|| {
        // This installs the handler that shuts every lock. Ours needs them, and so must run
        // first, as the newer does.
        fork::generation();
        // SAFETY: the handler is a function of this program.
        unsafe { libc::pthread_atfork(Some(before_fork), None, None) };
    });
    let block = Block::new(process, count, ToJit(handle))?;
    let [first_stub, second_stub] = [0, 1].map(|index| block.address(index).get());
    let (stub_size, first_slot) = (second_stub - first_stub, block.slot(0).get());
    Ok((block, StubLayout { first_stub, stub_size, first_slot }))
}

struct ToJit(Handle);

impl Route for ToJit {
    fn call(&self, index: usize) -> Result<Landing, BoxError> {
        Ok(CHANNEL.wait().call::<Destination>(Callback::FirstCall { stubs: self.0, index })?.into())
    }

    fn ahead(&self, index: usize) -> Option<Address> {
        let target = CHANNEL.wait().call::<Option<u64>>(Callback::Ahead { stubs: self.0, index });
        target.ok()?.map(Address::new)
    }

    fn callees(&self, index: usize) -> Vec<Address> {
        let callees = CHANNEL.wait().call::<Vec<u64>>(Callback::Callees { stubs: self.0, index });
        callees.into_iter().flatten().map(Address::new).collect()
    }
}

extern "C" fn before_fork() {
    if !CHANNEL.wait().is_forked() {
        stubs::bind_all();
    }
}
