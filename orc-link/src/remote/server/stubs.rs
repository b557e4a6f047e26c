//! Stubs whose first calls go to the JIT.
//!
//! A child that the program forks has no JIT, and may well outlive the parent that has one. So
//! before a fork, every stub that can be is bound.

use std::collections::BTreeMap;
use std::sync::{Arc, Once, Weak};

use orc_core::fork::{self, Lock};
use orc_core::{BoxError, ExecutorError, Landing, Stubs};

use super::CHANNEL;
use crate::InProcess;
use crate::process::stubs::Block;
use crate::remote::protocol::{Callback, Destination, Handle, Occasion, StubLayout};

static BLOCKS: Lock<BTreeMap<Handle, Weak<Block>>> = Lock::new(BTreeMap::new());

/// A block that forks know of.
pub(super) struct JitStubs {
    handle: Handle,
    pub(super) block: Arc<Block>,
}

impl JitStubs {
    pub(super) fn new(
        process: &InProcess,
        handle: Handle,
        count: usize,
    ) -> Result<Self, ExecutorError> {
        static FORK_HANDLER: Once = Once::new();
        FORK_HANDLER.call_once(|| {
            // This installs the handler that shuts every lock. Ours needs them, and so must run
            // first, as the newer does.
            fork::generation();
            // SAFETY: the handler is a function of this program.
            unsafe { libc::pthread_atfork(Some(bind_all), None, None) };
        });
        let route = Box::new(move |index| ask(handle, index, Occasion::Call));
        let block = Arc::new(Block::new(process, count, route)?);
        BLOCKS.lock().insert(handle, Arc::downgrade(&block));
        Ok(Self { handle, block })
    }

    pub(super) fn layout(&self) -> StubLayout {
        let [first_stub, second_stub] = [0, 1].map(|index| self.block.address(index).get());
        let (stub_size, first_slot) = (second_stub - first_stub, self.block.slot(0).get());
        StubLayout { first_stub, stub_size, first_slot }
    }
}

impl Drop for JitStubs {
    fn drop(&mut self) {
        BLOCKS.lock().remove(&self.handle);
    }
}

fn ask(stubs: Handle, index: usize, occasion: Occasion) -> Result<Landing, BoxError> {
    Ok(CHANNEL.wait().call::<Destination>(Callback::FirstCall { stubs, index, occasion })?.into())
}

extern "C" fn bind_all() {
    if CHANNEL.wait().is_forked() {
        return;
    }
    // Binding may make further blocks, which have greater handles.
    let first_from = |least: Handle| {
        BLOCKS.lock().range(least..).find_map(|(&handle, block)| Some((handle, block.upgrade()?)))
    };
    let mut least = 0;
    while let Some((handle, block)) = first_from(least) {
        block.bind_all(|index| ask(handle, index, Occasion::Fork));
        least = handle + 1;
    }
}
