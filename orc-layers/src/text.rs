//! Reading IR text.

use std::cell::OnceCell;

use orc_core::{Bytes, Name};

use crate::Error;
use crate::llvm::{self, OwnedModule};
use crate::module::Unparsed;
use crate::summary::Summary;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// LLVM recurses once for each open bracket, and this many leave its stack room to spare.
const MAX_NESTING: u32 = 10_000;

/// Text that is parsed when first needed, and still stands for its module until that is changed.
pub(crate) struct Text {
    pub(crate) unparsed: Unparsed,
    ir: OnceCell<OwnedModule>,
}

impl Text {
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { unparsed: Unparsed::new(bytes), ir: OnceCell::new() }
    }

    /// The IR, to be looked at.
    pub(crate) fn ir(&self, name: &Name) -> Result<&OwnedModule, Error> {
        if let Some(ir) = self.ir.get() {
            return Ok(ir);
        }
        let ir = parse(name, self.unparsed.bytes())?;
        Ok(self.ir.get_or_init(|| ir))
    }

    /// The IR, to be kept.
    pub(crate) fn take_ir(&mut self, name: &Name) -> Result<OwnedModule, Error> {
        self.ir.take().map_or_else(|| parse(name, self.unparsed.bytes()), Ok)
    }

    pub(crate) fn summary(&self, name: &Name) -> Result<&Summary, Error> {
        self.unparsed.summary(|| self.ir(name)?.enter(Summary::of))
    }

    /// Does in a child process all that parsing and verifying would do here.
    pub(crate) fn screen(&self) -> Result<(), Error> {
        let text = self.unparsed.bytes();
        let read = || {
            let module = parse_untraced(text)?;
            module.enter(Summary::of)?;
            module.consume(|ir| ir.verify())
        };
        match llvm::in_child(text.len(), || {
            read().err().map(|it| it.to_string()).unwrap_or_default()
        })? {
            Some(complaint) if complaint.is_empty() => Ok(()),
            // That has done the child no harm, and here the error keeps its type and position.
            Some(_) => read(),
            None => Err(Error::Invalid {
                report: "it crashes or hangs LLVM's parser or verifier".into(),
            }),
        }
    }
}

pub(crate) fn parse(name: &Name, text: &[u8]) -> Result<OwnedModule, Error> {
    let _span = tracing::info_span!("parse", module = %name).entered();
    parse_untraced(text)
}

/// The child of a `fork` must not call the host's subscriber, whose lock another thread may have held.
fn parse_untraced(text: &[u8]) -> Result<OwnedModule, Error> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    check_nesting(text)?;
    OwnedModule::parse(text)
}

fn check_nesting(text: &[u8]) -> Result<(), Error> {
    let (mut depth, mut in_string) = (0_u32, false);
    for (line, bytes) in (1..=u32::MAX).zip(text.split(|&byte| byte == b'\n')) {
        for (column, byte) in (1..=u32::MAX).zip(bytes) {
            match byte {
                // A quote inside a string is written `\22`.
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b';' => break,
                b'(' | b'[' | b'{' | b'<' => depth += 1,
                b')' | b']' | b'}' | b'>' => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth > MAX_NESTING {
                let message = format!("brackets nest more than {MAX_NESTING} deep");
                return Err(Error::Syntax { line, column, message });
            }
        }
    }
    Ok(())
}
