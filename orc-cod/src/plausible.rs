//! Whether a plan from a cache can be acted on.
//!
//! A seal shows who wrote an entry, and not that the writer was in its right mind. What fails here
//! is taken for a miss. What passes may still give wrong code, as a wrong object would.

use orc_layers::extract::{Contents, Entry, GlobalId, GlobalKind, Outline};

use crate::source::Knowledge;

/// No function has more, and so no sum of sizes overflows.
const MOST_INSTRUCTIONS: usize = u32::MAX as usize;

/// Whether every global that it mentions is one of its own.
pub(crate) fn is_coherent((_, outline, contents): &Knowledge) -> bool {
    let mentions = |entry: &Entry| match entry.kind {
        GlobalKind::Alias { of } => [entry.leader, of],
        _ => [entry.leader, None],
    };
    contents.len() == outline.entries.len()
        && has_all(outline, outline.entries.iter().flat_map(mentions).flatten())
        && contents.iter().flatten().all(|contents| fits(outline, contents))
}

/// Whether `contents` could be those of a global of `outline`.
pub(crate) fn fits(outline: &Outline, contents: &Contents) -> bool {
    let Contents { instructions, operations, references, calls, ties, .. } = contents;
    let callees = calls.iter().map(|call| call.callee);
    *instructions <= MOST_INSTRUCTIONS
        && operations <= instructions
        && has_all(outline, references.iter().chain(ties).copied().chain(callees))
}

pub(crate) fn has_all(outline: &Outline, ids: impl IntoIterator<Item = GlobalId>) -> bool {
    ids.into_iter().all(|id| id.index() < outline.entries.len())
}

/// Whether a number stands for the same global in both.
pub(crate) fn are_alike(one: &Outline, other: &Outline) -> bool {
    fn essence(entry: &Entry) -> impl PartialEq {
        (&entry.name, entry.kind, entry.linkage)
    }
    one.entries.iter().map(essence).eq(other.entries.iter().map(essence))
}
