//! Reading IR text.

use crate::Error;
use crate::llvm::OwnedModule;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// LLVM recurses once for each open bracket, and this many leave its stack room to spare.
const MAX_NESTING: u32 = 10_000;

pub(crate) fn parse(text: &[u8]) -> Result<OwnedModule, Error> {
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
