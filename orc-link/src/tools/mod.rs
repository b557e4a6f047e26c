//! Hooks that tell people, debuggers and profilers about linked code.

mod debugger;
mod lines;
mod map;
mod profiler;
mod routines;
mod symbolizer;

pub use debugger::Debugger;
pub use lines::SourceLine;
pub use map::LinkMap;
pub use profiler::Profiler;
pub use symbolizer::{Location, Symbolizer};
