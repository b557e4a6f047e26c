//! Bitcode that has yet to be parsed.

mod bodies;
mod hollow;
mod stream;
mod survey;

use std::cell::Cell;

pub(crate) use bodies::body_sizes;
use orc_core::{Bytes, Name};

use crate::Error;
use crate::llvm::{self, Ir, LazyModule, OwnedModule};
use crate::module::Unparsed;
use crate::summary::Summary;

const MAGIC: &[u8] = b"BC\xc0\xde";

/// Whether `bytes` start as LLVM bitcode does.
pub fn is_bitcode(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC) || bytes.starts_with(stream::WRAPPER_MAGIC)
}

/// Smaller bitcode is opened again for each use: a context would outweigh it many times over.
const WORTH_KEEPING_OPEN: usize = 64 << 10;
/// Smaller bitcode has too little in its arrays to save.
const WORTH_HOLLOWING: usize = 64 << 10;

pub(crate) struct Bitcode {
    pub(crate) unparsed: Unparsed,
    /// What the last use has read, for the next. Opening reads all the variables, however large.
    opened: Cell<Option<LazyModule>>,
}

impl Bitcode {
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { unparsed: Unparsed::new(bytes), opened: Cell::new(None) }
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        self.unparsed.bytes()
    }

    pub(crate) fn open(&self) -> Result<LazyModule, Error> {
        self.opened.take().map_or_else(|| self.open_anew(), Ok)
    }

    fn open_anew(&self) -> Result<LazyModule, Error> {
        let bytes = self.bytes();
        let hollow = (bytes.len() >= WORTH_HOLLOWING).then(|| hollow::hollow_out(bytes)).flatten();
        let quickly = hollow.and_then(|(copy, arrays)| {
            LazyModule::open_hollow(bytes.clone(), Bytes::from_owner(copy), arrays.decode())
        });
        // If anything is wrong, it is for LLVM to say what, and of the original.
        quickly.map_or_else(|| LazyModule::open(bytes.clone()), Ok)
    }

    /// Takes `module` for the next use, if it was opened from these very bytes.
    pub(crate) fn keep(&self, module: LazyModule) {
        let bytes = &self.bytes()[..];
        if bytes.len() >= WORTH_KEEPING_OPEN && std::ptr::eq(bytes, module.bitcode()) {
            self.opened.set(Some(module));
        }
    }

    fn read<R>(&self, read: impl FnOnce(Ir<'_>) -> Result<R, Error>) -> Result<R, Error> {
        let module = self.open()?;
        module.enter(read).inspect(|_| self.keep(module))
    }

    /// Reads the globals, once.
    pub(crate) fn summary(&self, name: &Name) -> Result<&Summary, Error> {
        self.unparsed.summary(|| {
            let _span = tracing::info_span!("parse", module = %name).entered();
            self.read(Summary::of)
        })
    }

    pub(crate) fn triple(&self) -> Result<String, Error> {
        self.read(|ir| Ok(ir.triple()))
    }

    /// Does in a child process all that reading and verifying would do here.
    pub(crate) fn screen(&self) -> Result<(), Error> {
        let read = || {
            let module = self.open_anew()?;
            module.enter(Summary::of)?;
            module.load()?.0.consume(|ir| ir.verify())
        };
        let complaint = llvm::in_child(self.bytes().len(), || match read() {
            Ok(()) => String::new(),
            Err(Error::Bitcode { message }) => message,
            Err(other) => other.to_string(),
        });
        match complaint? {
            Some(message) if message.is_empty() => Ok(()),
            Some(message) => Err(Error::Bitcode { message }),
            None => Err(Error::Bitcode { message: "it crashes or hangs LLVM's reader".into() }),
        }
    }

    /// Reads everything, and tells whether that involved verifying it.
    pub(crate) fn parse(&self, name: &Name) -> Result<(OwnedModule, bool), Error> {
        let _span = tracing::info_span!("parse", module = %name).entered();
        self.open()?.load()
    }
}
