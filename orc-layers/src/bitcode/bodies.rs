//! The sizes of function bodies, from the headers of their blocks.

use super::hollow::bitcode_proper;
use super::stream::{Entry, Stream};
use super::survey::enter_module;

const FUNCTION_BLOCK: u64 = 12;

/// In bytes, and in the order of the module's functions. `None` if `file` is damaged.
pub(crate) fn body_sizes(file: &[u8]) -> Option<Vec<usize>> {
    let mut stream = Stream::new(file.get(bitcode_proper(file)?)?);
    let (mut module, mut sizes) = (enter_module(&mut stream)?, Vec::new());
    loop {
        match stream.entry(&module)? {
            Entry::End => return Some(sizes),
            Entry::Block(inner) => {
                let size = (inner.end - inner.start) as usize / 8;
                sizes.extend((inner.id == FUNCTION_BLOCK).then_some(size));
                stream.seek(inner.end)?;
            }
            Entry::Abbreviation(abbreviation) => module.define(abbreviation)?,
            Entry::Record(_) => {}
        }
    }
}
