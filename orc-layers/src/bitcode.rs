//! Bitcode that has yet to be parsed.

use orc_core::{Bytes, Name};

use crate::Error;
use crate::llvm::{self, LazyModule, OwnedModule};
use crate::module::Unparsed;
use crate::summary::Summary;

const MAGIC: &[u8] = b"BC\xc0\xde";
/// Starts a header that Apple's targets put before the bitcode proper.
const WRAPPER_MAGIC: &[u8] = b"\xde\xc0\x17\x0b";

/// Whether `bytes` start as LLVM bitcode does.
pub fn is_bitcode(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC) || bytes.starts_with(WRAPPER_MAGIC)
}

pub(crate) struct Bitcode(pub(crate) Unparsed);

impl Bitcode {
    pub(crate) fn bytes(&self) -> &Bytes {
        self.0.bytes()
    }

    /// Reads the globals, once, and keeps no IR.
    pub(crate) fn summary(&self, name: &Name) -> Result<&Summary, Error> {
        self.0.summary(|| {
            let _span = tracing::info_span!("parse", module = %name).entered();
            LazyModule::open(self.bytes())?.enter(Summary::of)
        })
    }

    pub(crate) fn triple(&self) -> Result<String, Error> {
        LazyModule::open(self.bytes())?.enter(|ir| Ok(ir.triple()))
    }

    /// Does in a child process all that reading and verifying would do here.
    pub(crate) fn screen(&self) -> Result<(), Error> {
        let read = || {
            let module = LazyModule::open(self.bytes())?;
            module.enter(Summary::of)?;
            module.load()?.0.consume(|ir| ir.verify())
        };
        // LLVM reads megabytes a second, so only a reader that is stuck takes this long.
        let seconds = u32::try_from(20 + self.bytes().len() / 100_000).unwrap_or(u32::MAX);
        let complaint = llvm::in_child(seconds, || match read() {
            Ok(()) => String::new(),
            Err(Error::Bitcode { message }) => message,
            Err(other) => other.to_string(),
        });
        match complaint
            .map_err(|cause| Error::System { action: "start a process", cause: cause.kind() })?
        {
            Some(message) if message.is_empty() => Ok(()),
            Some(message) => Err(Error::Bitcode { message }),
            None => Err(Error::Bitcode { message: "it crashes or hangs LLVM's reader".into() }),
        }
    }

    /// Reads everything, and tells whether that involved verifying it.
    pub(crate) fn parse(&self, name: &Name) -> Result<(OwnedModule, bool), Error> {
        let _span = tracing::info_span!("parse", module = %name).entered();
        LazyModule::open(self.bytes())?.load()
    }
}
