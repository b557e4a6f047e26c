//! A module as bitcode that any number of threads take pieces from.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::fork;
use orc_core::{Bytes, Error, Name, Result};
use orc_layers::extract::{Contents, DebugInfo, GlobalId, Outline, Reader};
use orc_layers::{Level, Module};

use crate::lease::{Lease, Readers};
use crate::plausible;

/// A body of this many bytes has thousands of instructions, or hundreds with debug information.
const GIANT: usize = 32 << 10;

pub(crate) struct Source {
    name: Name,
    /// Bitcode, or text that no piece has been needed of yet.
    input: Bytes,
    bitcode: OnceLock<Result<Bytes>>,
    fingerprint: u32,
    pub(crate) level: Option<Level>,
    debug_info: DebugInfo,
    pub(crate) outline: Outline,
    /// Whether a reader has had the same outline, which may have come from a cache.
    is_confirmed: AtomicBool,
    /// What any reader has learnt of each global.
    contents: Vec<OnceLock<Box<Contents>>>,
    pub(crate) readers: Readers,
    /// Each with its table. See [`worn`](crate::worn).
    interpreters: OnceLock<Vec<GlobalId>>,
    /// In order.
    giants: OnceLock<Vec<GlobalId>>,
}

/// A source's fingerprint, its outline and what has been learnt of its globals, as a cache keeps them.
pub(crate) type Knowledge<O = Outline, C = Box<Contents>> = (u32, O, Vec<Option<C>>);

#[derive(Debug, thiserror::Error)]
#[error("its entry in the cache describes another module")]
struct Mismatch;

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
        let mut source =
            Self::recalled(module, bitcode, debug_info, (fingerprint, outline, nothing));
        source.is_confirmed.store(true, Relaxed);
        source.readers = Readers::starting_with(reader);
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
            readers: Readers::default(),
            interpreters: OnceLock::new(),
            giants: OnceLock::new(),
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

    pub(crate) fn open_reader(&self) -> Result<Reader> {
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

    /// Whether `function` is unread, and far too large to be inlined or to go along with another.
    /// Reading it would take much time and memory, most likely on a thread that will not compile it.
    pub(crate) fn is_giant(&self, function: GlobalId) -> bool {
        let find = || {
            let sizes = self.bitcode().map(|bitcode| self.outline.body_sizes(&bitcode));
            let giants = sizes.into_iter().flatten().filter(|&(_, size)| size >= GIANT);
            giants.map(|(id, _)| id).collect()
        };
        let giants = || fork::uninterrupted(|| self.giants.get_or_init(find));
        self.known_contents(function).is_none() && giants().binary_search(&function).is_ok()
    }

    /// Lets readers forget these globals, whose contents are known.
    pub(crate) fn set_interpreters(&self, globals: Vec<GlobalId>) {
        self.interpreters.get_or_init(|| globals);
    }

    pub(crate) fn interpreters(&self) -> &[GlobalId] {
        self.interpreters.get().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn has_interpreter_among(&self, globals: &[GlobalId]) -> bool {
        self.interpreters().iter().any(|id| globals.contains(id))
    }

    /// Gives what has been read to `module`, which is to be compiled whole after all.
    pub(crate) fn return_to(&self, module: &Module) {
        self.readers.take(|_| true).into_iter().for_each(|worn| worn.reader.return_to(module));
    }

    /// One thread's use of the source, which should last until its piece has been compiled.
    pub(crate) fn lease(&self) -> Lease<'_> {
        Lease::new(self)
    }
}
