//! The contents of a file of IR, and what has been learnt of them.

use std::cell::OnceCell;

use orc_core::Bytes;

use crate::Error;
use crate::cache::Key;
use crate::summary::Summary;

pub(crate) struct Unparsed {
    bytes: Bytes,
    digest: OnceCell<Key>,
    summary: OnceCell<Box<Summary>>,
}

impl Unparsed {
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { bytes, digest: OnceCell::new(), summary: OnceCell::new() }
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(crate) fn digest(&self) -> Key {
        *self.digest.get_or_init(|| Key::of_bytes(&self.bytes))
    }

    pub(crate) fn has_summary(&self) -> bool {
        self.summary.get().is_some()
    }

    /// What the IR defines and needs, which `learn` is asked for unless it is known.
    pub(crate) fn summary(
        &self,
        learn: impl FnOnce() -> Result<Summary, Error>,
    ) -> Result<&Summary, Error> {
        if let Some(summary) = self.summary.get() {
            return Ok(summary);
        }
        let summary = learn()?;
        Ok(self.summary.get_or_init(|| Box::new(summary)))
    }
}
