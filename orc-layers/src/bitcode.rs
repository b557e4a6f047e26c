//! Bitcode that has yet to be parsed.

use std::cell::OnceCell;

use orc_core::{Bytes, Name};

use crate::Error;
use crate::llvm::{LazyModule, OwnedModule};
use crate::summary::Summary;

const MAGIC: &[u8] = b"BC\xc0\xde";
/// Starts a header that Apple's targets put before the bitcode proper.
const WRAPPER_MAGIC: &[u8] = b"\xde\xc0\x17\x0b";

/// Whether `bytes` start as LLVM bitcode does.
pub fn is_bitcode(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC) || bytes.starts_with(WRAPPER_MAGIC)
}

pub(crate) struct Bitcode {
    bytes: Bytes,
    summary: OnceCell<Box<Summary>>,
}

impl Bitcode {
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { bytes, summary: OnceCell::new() }
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Reads the globals, once, and keeps no IR.
    pub(crate) fn summary(&self, name: &Name) -> Result<&Summary, Error> {
        if let Some(summary) = self.summary.get() {
            return Ok(summary);
        }
        let _span = tracing::info_span!("parse", module = %name).entered();
        let summary = LazyModule::open(&self.bytes)?.enter(Summary::of)?;
        Ok(self.summary.get_or_init(|| Box::new(summary)))
    }

    /// Reads everything, and tells whether that involved verifying it.
    pub(crate) fn parse(&self, name: &Name) -> Result<(OwnedModule, bool), Error> {
        let _span = tracing::info_span!("parse", module = %name).entered();
        LazyModule::open(&self.bytes)?.load()
    }
}
