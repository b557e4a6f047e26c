//! Indirect functions.
//!
//! A resolver can run only once its object is ready, long after the function's address is needed.
//! So the address is that of a stub, which jumps through a slot that is filled in at start-up.

use std::sync::Arc;

use orc_core::fork::Lock;
use orc_core::{Address, Allocation, BoxError, Executor, Extent, Segment, Segments, Value, Write};

use super::Link;
use super::placement::around;
use crate::LinkError;
use crate::error::Result;
use crate::input::Binding;

const STUB_SIZE: u64 = 16;
const SLOT_SIZE: u64 = 8;

pub(super) struct Stubs {
    pub(super) memory: Arc<Lock<Box<dyn Allocation>>>,
    resolvers: Vec<Address>,
}

impl Link {
    /// Binds each symbol that is so far an indirect function to a stub.
    pub(super) fn stub_indirect_functions(&mut self) -> Result<()> {
        let symbols = self.input.symbols.iter().enumerate();
        let (symbols, resolvers): (Vec<_>, Vec<_>) = symbols
            .filter_map(|(index, symbol)| match symbol.binding {
                Binding::Bound(Value::Indirect(resolver)) => Some((index, resolver)),
                _ => None,
            })
            .unzip();
        if symbols.is_empty() {
            return Ok(());
        }
        let count = symbols.len() as u64;
        let segments = Segments::from_fn(|segment| match segment {
            Segment::Code => Extent { size: count * STUB_SIZE, align: STUB_SIZE },
            Segment::Constants => Extent::default(),
            Segment::Data => Extent { size: count * SLOT_SIZE, align: SLOT_SIZE },
        });
        let mut memory = self.allocate(segments, 0, around(self.code))?;
        let template = self.input.arch.indirect_jump();
        let mut code = vec![0; (count * STUB_SIZE) as usize];
        for ((number, symbol), stub) in (0..).zip(symbols).zip(code.chunks_mut(STUB_SIZE as usize))
        {
            let address = memory.address(Segment::Code) + number * STUB_SIZE;
            let slot = memory.address(Segment::Data) + number * SLOT_SIZE;
            let too_far =
                |_| LinkError::Unsupported("memory whose data is far from its code".into());
            template.instantiate(stub, address, &[slot]).map_err(too_far)?;
            self.input.symbols[symbol].binding = Binding::Bound(address.into());
        }
        memory.write(&[Write { segment: Segment::Code, offset: 0, bytes: &code }])?;
        self.indirect.push(Stubs { memory: Arc::new(Lock::new(memory)), resolvers });
        Ok(())
    }
}

impl Stubs {
    /// Runs the resolvers, and points the stubs at what they choose.
    ///
    /// # Safety
    ///
    /// The resolvers must be ready to run.
    pub(super) unsafe fn fill(&self, executor: &dyn Executor) -> Result<(), BoxError> {
        for (number, &resolver) in (0..).zip(&self.resolvers) {
            // SAFETY: the caller's promise.
            let bytes = &unsafe { executor.run_resolver(resolver) }?.get().to_le_bytes();
            let offset = number * SLOT_SIZE;
            self.memory.lock().write(&[Write { segment: Segment::Data, offset, bytes }])?;
        }
        Ok(())
    }
}
