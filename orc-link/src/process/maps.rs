//! The kernel's list of this process's mappings.

use std::io;
use std::ops::Range;

pub(super) struct Mapping {
    pub(super) range: Range<usize>,
    /// Such as `rw-p`.
    pub(super) permissions: String,
    pub(super) inode: u64,
    /// Up to its first space. Empty for plain memory.
    pub(super) name: String,
}

/// In ascending order.
pub(super) fn all() -> io::Result<Vec<Mapping>> {
    // The process's own list is empty once the main thread has left.
    let text = std::fs::read("/proc/thread-self/maps")?;
    Ok(String::from_utf8_lossy(&text).lines().filter_map(parse).collect())
}

fn parse(line: &str) -> Option<Mapping> {
    let mut fields = line.split_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
    Some(Mapping {
        range: start?..end?,
        permissions: fields.next()?.into(),
        inode: fields.nth(2)?.parse().ok()?,
        name: fields.next().unwrap_or_default().into(),
    })
}
