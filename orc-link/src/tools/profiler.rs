use orc_core::{BoxError, Name, ProfiledFunction};

use super::lines::Lines;
use super::routines::Routines;
use crate::format::DebugInfo;
use crate::{Hook, Link, Stage};

/// Tells the system's profiler the name, the instructions and the source lines of each function.
#[derive(Clone, Copy, Debug, Default)]
pub struct Profiler;

impl Hook for Profiler {
    fn run(&self, stage: Stage, link: &mut Link) -> Result<(), BoxError> {
        if stage != Stage::AfterLoading {
            return Ok(());
        }
        let lines = DebugInfo::of(&link.input).and_then(|info| Lines::parse(&info));
        let routines = Routines::of(link);
        let describe = |routine| {
            let name = Name::new(routines.name(routine));
            ProfiledFunction {
                name: format!("{name}{}", if routine.is_stub { "@plt" } else { "" }),
                address: routine.range.start,
                code: link.code_at(&routine.range).to_vec(),
                lines: lines.as_ref().map(|it| it.within(&routine.range)).unwrap_or_default(),
            }
        };
        let functions: Vec<_> = routines.iter().map(describe).collect();
        Ok(link.executor().record_for_profiler(&functions)?)
    }
}
