//! The sizes of function bodies, from the headers of their blocks.

use super::stream::{Block, Entry, Stream, bitcode_proper};
use super::survey::enter_module;

const FUNCTION_BLOCK: u64 = 12;
const METADATA_BLOCK: u64 = 15;

/// In bytes, and in the order of the module's functions. `None` if `file` is damaged.
pub(crate) fn body_sizes(file: &[u8]) -> Option<Vec<usize>> {
    let bitcode = file.get(bitcode_proper(file)?)?;
    let mut stream = Stream::new(bitcode);
    let (mut module, mut sizes) = (enter_module(&mut stream)?, Vec::new());
    loop {
        match stream.entry(&module)? {
            Entry::End => return Some(sizes),
            Entry::Block(inner) => {
                if inner.id == FUNCTION_BLOCK {
                    let metadata = metadata_size(bitcode, &inner).unwrap_or(0);
                    sizes.push(inner.size().saturating_sub(metadata));
                }
                stream.seek(inner.end)?;
            }
            Entry::Abbreviation(abbreviation) => module.define(abbreviation)?,
            Entry::Record(_) => {}
        }
    }
}

/// Types and names that only one function mentions are kept in its block, and can dwarf its code.
/// They follow the count of its basic blocks, and its constants.
fn metadata_size(bitcode: &[u8], function: &Block) -> Option<usize> {
    // Otherwise a damaged record in each function could run to the end of the file.
    let mut stream = Stream::new(bitcode.get(..function.end as usize / 8)?);
    stream.seek(function.start)?;
    stream.entry(function)?;
    for _ in 0..2 {
        let Entry::Block(inner) = stream.entry(function)? else { break };
        if inner.id == METADATA_BLOCK {
            return Some(inner.size());
        }
        stream.seek(inner.end)?;
    }
    None
}
