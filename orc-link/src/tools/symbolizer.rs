use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use orc_core::fork::{self, Lock};
use orc_core::{Address, BoxError, Name};

use super::lines::{Lines, SourceLine};
use super::routines::Routines;
use crate::format::DebugInfo;
use crate::{Hook, Link, Stage};

/// Maps addresses back to functions and source lines, for as long as their code lives.
///
/// Clones share their contents, and one may serve any number of linkers for the same process. An
/// object with debug information is kept, and read when it is first asked about.
#[derive(Clone, Default)]
pub struct Symbolizer(Arc<Lock<BTreeMap<Address, Arc<Known>>>>);

/// What an address belongs to. It displays as `function+0x1c (object) at file:line`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The object.
    pub object: Name,
    /// The function, which displays demangled.
    pub function: Name,
    /// How far into it the address is.
    pub offset: u64,
    /// Whether this is not the function itself, but the object's stub that jumps to it.
    pub is_stub: bool,
    /// The address's line, and then those of the calls that were inlined to put it there, innermost
    /// first. There are none without debug information.
    pub source: Vec<SourceLine>,
}

/// One object, which is filed under the address of its first routine.
struct Known {
    object: Name,
    routines: Routines,
    source: Option<Box<Source>>,
}

struct Source {
    info: DebugInfo,
    /// Behind a lock because they parse more of themselves as they are used.
    lines: OnceLock<Option<Lock<Lines>>>,
}

/// Takes an object out when dropped.
struct Filed(Symbolizer, Address);

impl Symbolizer {
    /// One that knows of no code yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// What `address` belongs to, if it is in a function or a stub that this has seen linked.
    ///
    /// For a return address, ask about the byte before it. This allocates and takes locks, so it
    /// must not be called from a signal handler.
    pub fn locate(&self, address: Address) -> Option<Location> {
        let known = Arc::clone(self.0.lock().range(..=address).next_back()?.1);
        let routine = known.routines.holding(address)?;
        Some(Location {
            object: known.object.clone(),
            function: Name::new(known.routines.name(routine)),
            offset: address.get() - routine.range.start.get(),
            is_stub: routine.is_stub,
            source: known.source.as_ref().and_then(|it| it.at(address)).unwrap_or_default(),
        })
    }
}

impl Source {
    fn at(&self, address: Address) -> Option<Vec<SourceLine>> {
        let parse = || Lines::parse(&self.info).map(Lock::new);
        let lines = fork::uninterrupted(|| self.lines.get_or_init(parse));
        Some(lines.as_ref()?.lock().at(address))
    }
}

impl Hook for Symbolizer {
    fn run(&self, stage: Stage, link: &mut Link) -> Result<(), BoxError> {
        if stage != Stage::AfterLoading {
            return Ok(());
        }
        let routines = Routines::of(link);
        let Some(start) = routines.iter().next().map(|first| first.range.start) else {
            return Ok(());
        };
        let source = DebugInfo::of(&link.input)
            .map(|info| Box::new(Source { info, lines: OnceLock::new() }));
        let known = Arc::new(Known { object: link.object().name().clone(), routines, source });
        self.0.lock().insert(start, known);
        link.keep(Filed(self.clone(), start));
        Ok(())
    }
}

impl Drop for Filed {
    fn drop(&mut self) {
        let Self(Symbolizer(table), start) = self;
        // Freeing the file may run its owner's code, which must not happen under the lock.
        let known = table.lock().remove(start);
        drop(known);
    }
}

impl fmt::Debug for Symbolizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let objects = self.0.lock().len();
        f.debug_struct("Symbolizer").field("objects", &objects).finish()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { object, function, offset, is_stub, source } = self;
        write!(f, "{function}{}+{offset:#x} ({object})", if *is_stub { "@plt" } else { "" })?;
        // The outermost, since that is the one which lies in `function`.
        let Some(SourceLine { file, line, .. }) = source.last() else { return Ok(()) };
        write!(f, " at {}", Name::new(file.as_os_str().as_encoded_bytes()))?;
        line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}
