//! The JIT's stand-ins for what the executor holds.

use std::sync::Arc;

use orc_core::{
    Absolute, Address, Allocation, Countdown, ExecutorError, ExitScope, Library, Name, Segment,
    Stubs, ThreadLocalBlock, WeakCode, Write,
};
use serde_bytes::ByteBuf;

use super::RemoteError;
use super::connection::{Connection, Offer};
use super::protocol::{Definition, Handle, NAMES_AT_ONCE, PROCESS, Piece, Quick, Run, StubLayout};

/// Each side holds two copies of a frame, so large data goes in frames of about this size.
const BYTES_AT_ONCE: usize = 1 << 20;

/// One thing in the executor, which goes when this is dropped.
pub(super) struct Held {
    pub(super) connection: Arc<Connection>,
    pub(super) handle: Handle,
    /// Whether it runs code as it goes, which must finish before anything else is released.
    pub(super) has_destructors: bool,
}

impl Drop for Held {
    fn drop(&mut self) {
        // If this fails, the executor has ended and holds nothing.
        let _ = match self.handle {
            PROCESS => Ok(()),
            handle if self.has_destructors => self.connection.run(Run::Finalize(handle)),
            handle => self.connection.post(Quick::Release(handle)),
        };
    }
}

pub(super) struct RemoteMemory {
    pub(super) held: Held,
    pub(super) addresses: [u64; 3],
    /// Travels with the next write.
    pub(super) code_size: Option<u64>,
}

impl RemoteMemory {
    fn send(&mut self, pieces: Vec<Piece>) -> Result<(), ExecutorError> {
        let (memory, code_size) = (self.held.handle, self.code_size.take());
        self.held.connection.call(Quick::Write { memory, code_size, pieces })
    }
}

impl Allocation for RemoteMemory {
    fn address(&self, segment: Segment) -> Address {
        Address::new(self.addresses[segment as usize])
    }

    fn shrink_code(&mut self, size: u64) {
        self.code_size = Some(size);
    }

    fn write(&mut self, writes: &[Write<'_>]) -> Result<(), ExecutorError> {
        let (mut pieces, mut size) = (Vec::new(), 0);
        for &Write { segment, mut offset, bytes } in writes {
            // Code may be written only once.
            let most = if segment == Segment::Code { usize::MAX } else { BYTES_AT_ONCE };
            for bytes in bytes.chunks(most) {
                if size >= BYTES_AT_ONCE {
                    self.send(std::mem::take(&mut pieces))?;
                    size = 0;
                }
                pieces.push(Piece { segment, offset, bytes: ByteBuf::from(bytes) });
                offset = offset.saturating_add(bytes.len() as u64);
                size += bytes.len();
            }
        }
        self.send(pieces)
    }
}

pub(super) struct RemoteLibrary {
    pub(super) held: Held,
    pub(super) name: Name,
}

impl Library for RemoteLibrary {
    fn name(&self) -> Name {
        self.name.clone()
    }

    fn find(&self, names: &[Name]) -> Result<Vec<Option<Absolute>>, ExecutorError> {
        let mut found = Vec::with_capacity(names.len());
        for batch in names.chunks(NAMES_AT_ONCE) {
            let names = batch.iter().map(|name| ByteBuf::from(name.as_bytes())).collect();
            let definitions: Vec<Option<Definition>> =
                self.held.connection.call(Quick::Find { library: self.held.handle, names })?;
            if definitions.len() != batch.len() {
                return Err(RemoteError::Protocol("not one answer for each name".into()).into());
            }
            found.extend(definitions.into_iter().map(|it| it.map(Absolute::from)));
        }
        Ok(found)
    }
}

pub(super) struct RemoteScope(pub(super) Held);

impl ExitScope for RemoteScope {
    unsafe fn defer(&self, function: Address) -> Result<(), ExecutorError> {
        self.0.connection.call(Quick::Defer { scope: self.0.handle, function: function.get() })
    }

    fn confirm(&self) -> Result<(), ExecutorError> {
        self.0.connection.call(Quick::Confirm { scope: self.0.handle })
    }

    /// The executor sees to that by itself, by putting off what it is told to release.
    fn belongs_to(&self, _: WeakCode) {}
}

pub(super) struct RemoteBlock {
    pub(super) held: Held,
    pub(super) id: u32,
}

impl ThreadLocalBlock for RemoteBlock {
    fn id(&self) -> u32 {
        self.id
    }

    fn set_image(&mut self, image: &[u8]) -> Result<(), ExecutorError> {
        let (block, image) = (self.held.handle, ByteBuf::from(image));
        self.held.connection.call(Quick::SetImage { block, image })
    }
}

pub(super) struct RemoteCountdown {
    pub(super) _held: Held,
    pub(super) counter: Address,
    pub(super) tick: Address,
    pub(super) _offer: Offer,
}

impl Countdown for RemoteCountdown {
    fn address(&self) -> Address {
        self.counter
    }

    fn tick(&self) -> Address {
        self.tick
    }
}

pub(super) struct RemoteStubs {
    pub(super) held: Held,
    pub(super) layout: StubLayout,
    pub(super) _offer: Offer,
}

impl Stubs for RemoteStubs {
    fn address(&self, index: usize) -> Address {
        Address::new(self.layout.first_stub) + self.layout.stub_size.wrapping_mul(index as u64)
    }

    fn slot(&self, index: usize) -> Address {
        Address::new(self.layout.first_slot) + size_of::<Address>().wrapping_mul(index) as u64
    }

    unsafe fn redirect(&self, index: usize, target: Address) -> Result<(), ExecutorError> {
        let (stubs, target) = (self.held.handle, target.get());
        self.held.connection.call(Quick::Redirect { stubs, index, target })
    }
}
