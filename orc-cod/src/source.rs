//! A module as bitcode that any number of threads take pieces from.

use std::cell::{Cell, OnceCell};
use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::fork::{self, Lock};
use orc_core::{Bytes, Error, Name, Result};
use orc_layers::extract::{Contents, DebugInfo, GlobalId, Outline, Reader, Recipe};
use orc_layers::{Level, Module};

use crate::plausible;

/// A context never frees metadata, so a reader that reads debug information must not last for ever.
/// In a large module it lasts longer, so that each piece's share of opening it stays the same.
const MIN_WEAR_WITH_DEBUG_INFO: usize = 8000;
const WEAR_PER_GLOBAL_WITH_DEBUG_INFO: usize = 4;
/// A piece brings the types that it mentions, however small it is.
const WEAR_OF_A_PIECE: usize = 50;

/// Loops and scopes leave a little metadata too. Opening a reader takes time for each global, so
/// it lasts for as many copies of each, and for some thousands in a small module.
const COPIES_PER_GLOBAL: usize = 4;
const SPARE_COPIES: usize = 2048;

pub(crate) struct Source {
    name: Name,
    /// Bitcode, or text that no piece has been needed of yet.
    input: Bytes,
    bitcode: OnceLock<Result<Bytes>>,
    fingerprint: u32,
    level: Option<Level>,
    debug_info: DebugInfo,
    pub(crate) outline: Outline,
    /// Whether a reader has had the same outline, which may have come from a cache.
    is_confirmed: AtomicBool,
    /// What any reader has learnt of each global.
    contents: Vec<OnceLock<Box<Contents>>>,
    /// The most recently used is last.
    idle: Lock<Vec<Worn>>,
}

/// A source's fingerprint, its outline and what has been learnt of its globals, as a cache keeps them.
pub(crate) type Knowledge<O = Outline, C = Box<Contents>> = (u32, O, Vec<Option<C>>);

#[derive(Debug, thiserror::Error)]
#[error("its entry in the cache describes another module")]
struct Mismatch;

struct Worn {
    reader: Reader,
    /// How many instructions it has read, and something for each piece.
    wear: Cell<usize>,
    /// How many globals its pieces have had.
    copies: Cell<usize>,
}

impl Worn {
    fn new(reader: Reader) -> Self {
        Self { reader, wear: Cell::new(0), copies: Cell::new(0) }
    }

    fn is_spent(&self, outline: &Outline) -> bool {
        let globals = outline.entries.len();
        let limit = MIN_WEAR_WITH_DEBUG_INFO.max(globals * WEAR_PER_GLOBAL_WITH_DEBUG_INFO);
        (outline.has_debug_info && self.wear.get() >= limit)
            || self.copies.get() >= globals * COPIES_PER_GLOBAL + SPARE_COPIES
    }
}

impl Source {
    pub(crate) fn new(module: &mut Module, debug_info: DebugInfo) -> Result<Self> {
        let bitcode = module.to_bitcode()?;
        let reader = match module.unparsed_bytes() {
            Some(_) => Reader::of(module, debug_info),
            None => Reader::open(module.name().clone(), bitcode.clone(), debug_info),
        }?;
        let outline = reader.outline()?;
        let fingerprint = foldhash::quality::FixedState::default().hash_one(&bitcode[..]) as u32;
        let nothing = vec![None; outline.entries.len()];
        let source = Self::recalled(module, bitcode, debug_info, (fingerprint, outline, nothing));
        source.is_confirmed.store(true, Relaxed);
        source.idle.lock().push(Worn::new(reader));
        Ok(source)
    }

    /// The source of `module`, which `input` stands for. Nothing is parsed until more is asked.
    pub(crate) fn recalled(
        module: &Module,
        input: Bytes,
        debug_info: DebugInfo,
        (fingerprint, outline, contents): Knowledge,
    ) -> Self {
        let contents = contents.into_iter().map(|it| it.map(OnceLock::from).unwrap_or_default());
        Self {
            name: module.name().clone(),
            input,
            bitcode: OnceLock::new(),
            fingerprint,
            level: module.level(),
            debug_info,
            outline,
            is_confirmed: AtomicBool::new(false),
            contents: contents.collect(),
            idle: Lock::default(),
        }
    }

    pub(crate) fn knowledge(&self) -> Knowledge<&Outline, &Contents> {
        let contents = self.outline.ids().map(|id| self.known_contents(id));
        (self.fingerprint, &self.outline, contents.collect())
    }

    fn bitcode(&self) -> Result<Bytes> {
        let write = || Module::unparsed(&self.name, self.input.clone()).to_bitcode();
        fork::uninterrupted(|| self.bitcode.get_or_init(write)).clone()
    }

    fn open_reader(&self) -> Result<Reader> {
        let reader = Reader::open(self.name.clone(), self.bitcode()?, self.debug_info)?;
        if !self.is_confirmed.load(Relaxed) {
            if !plausible::are_alike(&self.outline, &reader.outline()?) {
                return Err(Error::failed(&self.name, Mismatch));
            }
            self.is_confirmed.store(true, Relaxed);
        }
        Ok(reader)
    }

    /// Whether the module is compiled with inlining, which its own level decides if it has one.
    pub(crate) fn inlines(&self, by_default: bool) -> bool {
        self.level.map_or(by_default, |level| level > Level::O0)
    }

    pub(crate) fn name(&self) -> &Name {
        &self.name
    }

    /// The same for the same bitcode, in every run.
    pub(crate) fn fingerprint(&self) -> u32 {
        self.fingerprint
    }

    pub(crate) fn known_contents(&self, id: GlobalId) -> Option<&Contents> {
        self.contents[id.index()].get().map(Box::as_ref)
    }

    /// Takes note of what is in a definition.
    pub(crate) fn learn(&self, id: GlobalId, contents: Contents) -> &Contents {
        self.contents[id.index()].get_or_init(|| Box::new(contents))
    }

    /// Gives what has been read to `module`, which is to be compiled whole after all.
    pub(crate) fn return_to(&self, module: &Module) {
        let idle = self.idle.lock().pop();
        idle.into_iter().for_each(|worn| worn.reader.return_to(module));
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
        let idle = self.source.idle.lock().pop();
        let worn = idle.map_or_else(|| self.source.open_reader().map(Worn::new), Ok)?;
        Ok(self.worn.get_or_init(|| worn))
    }

    pub(crate) fn reader(&self) -> Result<&Reader> {
        Ok(&self.worn()?.reader)
    }

    pub(crate) fn contents(&self, id: GlobalId) -> Result<&'a Contents> {
        if let Some(contents) = self.source.known_contents(id) {
            return Ok(contents);
        }
        let worn = self.worn()?;
        let contents = worn.reader.contents(id)?;
        worn.wear.update(|wear| wear.saturating_add(contents.instructions));
        Ok(self.source.learn(id, contents))
    }

    /// Frees the body of a function that has been read for its contents alone, if this reader has it.
    pub(crate) fn unload(&self, id: GlobalId) -> Result<()> {
        // Whoever holds a label is found through its body.
        let is_free = self.source.known_contents(id).is_some_and(|it| it.ties.is_empty());
        self.worn.get().filter(|_| is_free).map_or(Ok(()), |worn| worn.reader.unload(id))
    }

    pub(crate) fn copy(&self, recipe: &Recipe<'_>) -> Result<Module> {
        let worn = self.worn()?;
        let sizes = recipe.roots.iter().filter_map(|&id| self.source.known_contents(id));
        let size = WEAR_OF_A_PIECE + sizes.map(|it| it.instructions).sum::<usize>();
        worn.wear.update(|wear| wear.saturating_add(size));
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
