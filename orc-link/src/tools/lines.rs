//! Source lines, from DWARF.
//!
//! Debug information that cannot be read counts as absent: the code runs as well without it.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use gimli::{Dwarf, EndianArcSlice, LittleEndian, SectionId};
use orc_core::{Address, Name, ProfiledLine};

use crate::LinkError;
use crate::format::DebugInfo;

/// A place in the source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLine {
    /// The function that it is in, if the debug information says.
    pub function: Option<Name>,
    /// The file.
    pub file: PathBuf,
    /// The line, counted from 1. Code that the compiler ties to no line has none.
    pub line: Option<u32>,
    /// The column, counted from 1.
    pub column: Option<u32>,
}

pub(super) struct Lines(addr2line::Context<EndianArcSlice<LittleEndian>>);

impl Lines {
    pub(super) fn parse(info: &DebugInfo) -> Option<Self> {
        let dwarf = Dwarf::load(|id| {
            let bytes = match id {
                // These are large, and say nothing of lines.
                SectionId::DebugLoc | SectionId::DebugLocLists | SectionId::DebugMacro => vec![],
                _ => info.section(id.name())?,
            };
            Ok::<_, LinkError>(EndianArcSlice::new(Arc::from(bytes), LittleEndian))
        });
        let context = dwarf
            .and_then(|dwarf| addr2line::Context::from_dwarf(dwarf).map_err(LinkError::malformed));
        context.inspect_err(|cause| tracing::debug!(%cause, "no source lines")).ok().map(Self)
    }

    /// The line of `address`, and then those of the calls that were inlined to put it there.
    pub(super) fn at(&self, address: Address) -> Vec<SourceLine> {
        let Ok(mut frames) = self.0.find_frames(address.get()).skip_all_loads() else {
            return Vec::new();
        };
        let frames = std::iter::from_fn(|| frames.next().ok()?);
        let lines = frames.filter_map(|frame| {
            let addr2line::Location { file, line, column } = frame.location?;
            let function = frame.function.map(|function| Name::new(function.name.bytes()));
            Some(SourceLine {
                function,
                file: file?.into(),
                line,
                column: column.filter(|&c| c > 0),
            })
        });
        lines.collect()
    }

    /// Each address in `range` at which another line begins.
    pub(super) fn within(&self, range: &Range<Address>) -> Vec<ProfiledLine> {
        let rows = self.0.find_location_range(range.start.get(), range.end.get());
        let mut rows: Vec<_> = (rows.into_iter().flatten())
            .filter_map(|(address, _, place)| Some((address, place.file?, place.line?)))
            .collect();
        rows.dedup_by_key(|&mut (_, file, line)| (file, line));
        let lines = rows.into_iter().map(|(address, file, line)| ProfiledLine {
            address: Address::new(address).max(range.start),
            file: file.to_owned(),
            line,
        });
        lines.collect()
    }
}
