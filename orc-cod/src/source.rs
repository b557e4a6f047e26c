//! A module as bitcode that any number of threads take pieces from.

use std::cell::{Cell, OnceCell};
use std::hash::BuildHasher;
use std::sync::OnceLock;

use orc_core::fork::Lock;
use orc_core::{Bytes, Name, Result};
use orc_layers::extract::{Contents, DebugInfo, GlobalId, Outline, Reader, Recipe};
use orc_layers::{Level, Module};

/// A context never frees metadata, so a reader that copies debug information must not last for ever.
const MAX_PIECES_WITH_DEBUG_INFO: u32 = 256;

/// Loops and scopes leave a little metadata too. Opening a reader takes time for each global, so
/// it lasts for as many copies of each, and for some thousands in a small module.
const COPIES_PER_GLOBAL: usize = 4;
const SPARE_COPIES: usize = 2048;

pub(crate) struct Source {
    name: Name,
    bitcode: Bytes,
    level: Option<Level>,
    debug_info: DebugInfo,
    pub(crate) outline: Outline,
    /// What any reader has learnt of each global.
    contents: Vec<OnceLock<Box<Contents>>>,
    /// The most recently used is last.
    idle: Lock<Vec<Worn>>,
}

struct Worn {
    reader: Reader,
    pieces: Cell<u32>,
    /// How many globals those have had.
    copies: Cell<usize>,
}

impl Worn {
    fn new(reader: Reader) -> Self {
        Self { reader, pieces: Cell::new(0), copies: Cell::new(0) }
    }

    fn is_spent(&self, outline: &Outline) -> bool {
        (outline.has_debug_info && self.pieces.get() >= MAX_PIECES_WITH_DEBUG_INFO)
            || self.copies.get() >= outline.entries.len() * COPIES_PER_GLOBAL + SPARE_COPIES
    }
}

impl Source {
    pub(crate) fn new(module: &mut Module, debug_info: DebugInfo) -> Result<Self> {
        let (name, bitcode) = (module.name().clone(), module.to_bitcode()?);
        let reader = Reader::open(name.clone(), bitcode.clone(), debug_info)?;
        let outline = reader.outline()?;
        let contents = outline.ids().map(|_| OnceLock::new()).collect();
        let idle = Lock::new(vec![Worn::new(reader)]);
        Ok(Self { name, bitcode, level: module.level(), debug_info, outline, contents, idle })
    }

    pub(crate) fn name(&self) -> &Name {
        &self.name
    }

    /// The same for the same bitcode, in every run.
    pub(crate) fn fingerprint(&self) -> u32 {
        foldhash::quality::FixedState::default().hash_one(&self.bitcode[..]) as u32
    }

    pub(crate) fn known_contents(&self, id: GlobalId) -> Option<&Contents> {
        self.contents[id.index()].get().map(Box::as_ref)
    }

    /// Keep the lease until its pieces have been compiled: another thread that was given the same
    /// reader would wait for them.
    pub(crate) fn lease(&self) -> Lease<'_> {
        Lease { source: self, worn: OnceCell::new() }
    }
}

/// One thread's use of a source. It takes a reader only when it needs one.
pub(crate) struct Lease<'a> {
    pub(crate) source: &'a Source,
    worn: OnceCell<Worn>,
}

impl<'a> Lease<'a> {
    fn worn(&self) -> Result<&Worn> {
        if let Some(worn) = self.worn.get() {
            return Ok(worn);
        }
        let Source { name, bitcode, debug_info, idle, .. } = self.source;
        let idle = idle.lock().pop();
        let worn = match idle {
            Some(worn) => worn,
            None => Worn::new(Reader::open(name.clone(), bitcode.clone(), *debug_info)?),
        };
        Ok(self.worn.get_or_init(|| worn))
    }

    pub(crate) fn reader(&self) -> Result<&Reader> {
        Ok(&self.worn()?.reader)
    }

    pub(crate) fn contents(&self, id: GlobalId) -> Result<&'a Contents> {
        if let Some(contents) = self.source.known_contents(id) {
            return Ok(contents);
        }
        let contents = Box::new(self.worn()?.reader.contents(id)?);
        Ok(self.source.contents[id.index()].get_or_init(|| contents))
    }

    pub(crate) fn copy(&self, recipe: &Recipe<'_>) -> Result<Module> {
        let worn = self.worn()?;
        worn.pieces.set(worn.pieces.get().saturating_add(1));
        worn.copies.set(worn.copies.get() + recipe.roots.len().max(1));
        Ok(worn.reader.copy(recipe)?.with_level(self.source.level))
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let Some(worn) = self.worn.take() else { return };
        if !worn.is_spent(&self.source.outline) && worn.reader.is_sound() {
            self.source.idle.lock().push(worn);
        }
    }
}
