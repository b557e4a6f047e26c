//! A reader, and what keeps its memory small.
//!
//! An *interpreter* is a large function whose labels a table holds. LLVM reads it whenever the bitcode
//! is opened, and cannot read it again. So only the first reader keeps it, any other forgets it after
//! its first piece, and the reader that gives it is retired.

use std::cell::Cell;

use orc_core::Result;
use orc_layers::Module;
use orc_layers::extract::{GlobalId, Reader, Recipe};

use crate::source::Source;

/// A context never frees metadata, so a reader must not last for ever. It is worn by each global that
/// it gives, and by each instruction if there is debug information. Opening one takes time for each
/// global, so it lasts longer in a large module.
const SHORTEST_LIFE: usize = 8000;
const LIFE_PER_GLOBAL: usize = 4;
/// A piece with debug information brings the types that it mentions, however small it is.
const WEAR_OF_TYPES: usize = 50;

pub(crate) struct Worn {
    pub(crate) reader: Reader,
    wear: Cell<usize>,
    is_first: bool,
    has_forgotten: Cell<bool>,
}

impl Worn {
    pub(crate) fn first(reader: Reader) -> Self {
        Self { is_first: true, ..Self::further(reader) }
    }

    pub(crate) fn further(reader: Reader) -> Self {
        Self { reader, wear: Cell::new(0), is_first: false, has_forgotten: Cell::new(false) }
    }

    pub(crate) fn can_give(&self, source: &Source, globals: &[GlobalId]) -> bool {
        !self.has_forgotten.get() || !source.has_interpreter_among(globals)
    }

    pub(crate) fn is_spent(&self, source: &Source) -> bool {
        self.wear.get() >= SHORTEST_LIFE.max(source.outline.entries.len() * LIFE_PER_GLOBAL)
    }

    pub(crate) fn copy(&self, source: &Source, recipe: &Recipe<'_>) -> Result<Module> {
        let known = recipe.roots.iter().filter_map(|&id| source.known_contents(id));
        let more = match source.outline.has_debug_info {
            true => WEAR_OF_TYPES + known.map(|it| it.instructions).sum::<usize>(),
            false => recipe.roots.len().max(1),
        };
        self.wear.update(|wear| wear.saturating_add(more));
        let piece = self.reader.copy(recipe)?;
        if source.has_interpreter_among(recipe.roots) {
            // That frees the original, which could only be copied, for the code generator.
            self.wear.set(usize::MAX);
        } else if !self.is_first && !self.has_forgotten.replace(true) {
            self.reader.forget(source.interpreters())?;
        }
        Ok(piece)
    }
}
