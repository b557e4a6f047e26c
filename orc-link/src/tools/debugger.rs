use orc_core::BoxError;

use crate::{Hook, Link, Stage, format};

/// Shows each ELF object to a debugger, attached now or later, for as long as its code lives.
///
/// It costs a copy of the file, and an attached gdb takes milliseconds over every object.
#[derive(Clone, Copy, Debug, Default)]
pub struct Debugger;

impl Hook for Debugger {
    fn run(&self, stage: Stage, link: &mut Link) -> Result<(), BoxError> {
        if stage == Stage::AfterLoading
            && let Some(image) = format::debug_image(&link.input)?
        {
            let registration = link.executor().register_debug_image(image)?;
            link.keep(registration);
        }
        Ok(())
    }
}
