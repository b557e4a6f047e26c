//! Watching and altering a link.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use orc_core::{Address, BoxError, Executor, Flags, Name, Object, Value};

use crate::error::Result;
use crate::input::{self, Binding, Contents, Input, Text, indices};
use crate::{Link, LinkError, SectionKind, SymbolKind, limits};

/// Sees every object that an [`ObjectLinker`](crate::ObjectLinker) links, at each [`Stage`].
///
/// Objects may be linked on several threads at once. A closure is a hook.
pub trait Hook: Send + Sync + 'static {
    /// Inspects or alters `link`. An error or a panic fails it, and no link that does not need it.
    fn run(&self, stage: Stage, link: &mut Link) -> Result<(), BoxError>;
}

impl<F: Fn(Stage, &mut Link) -> Result<(), BoxError> + Send + Sync + 'static> Hook for F {
    fn run(&self, stage: Stage, link: &mut Link) -> Result<(), BoxError> {
        self(stage, link)
    }
}

/// How far a link has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Stage {
    /// The object has been read. Sections, symbols and relocations can all still be changed.
    BeforeLayout,
    /// Its sections and symbols have addresses, which are about to be published.
    AfterAllocation,
    /// Its imports are bound and its contents relocated. They are about to be written.
    AfterRelocation,
    /// It is in the process, and about to be emitted. This is the time to tell others of it.
    AfterLoading,
}

/// A change that a hook asked for at a stage when it could no longer be made, or not yet.
#[derive(Debug, thiserror::Error)]
#[error("a hook cannot {change} at the stage {stage:?}")]
pub struct WrongStage {
    change: &'static str,
    stage: Stage,
}

/// A section of a [`Link`]: its number in the file, or a higher one if the linker added it.
///
/// Using it with another link may panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SectionId(usize);

impl SectionId {
    /// The number.
    pub fn index(self) -> usize {
        self.0
    }
}

/// A symbol of a [`Link`]. Using it with another link may panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SymbolId(pub(crate) usize);

/// A view of one section.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    link: &'a Link,
    id: SectionId,
}

/// A view of one symbol.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    input: &'a Input,
    id: SymbolId,
}

/// One relocation of a loaded section.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Relocation {
    /// Its type, as the ABI names it.
    pub kind: &'static str,
    /// Where it applies in the section.
    pub offset: u64,
    /// What it refers to.
    pub symbol: SymbolId,
    /// What is added to that.
    pub addend: i64,
}

/// Something that the linker has appended to an object's code, for references to go through.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// What it is.
    pub kind: EntryKind,
    /// What it leads to.
    pub symbol: SymbolId,
    /// Where it is.
    pub address: Address,
    /// Its size in bytes.
    pub size: u64,
}

/// What an [`Entry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryKind {
    /// Instructions that get to a symbol which is out of reach.
    Stub,
    /// A GOT entry that holds the symbol's address.
    Address,
    /// A GOT entry by which a thread finds its copy of the variable.
    ThreadLocal,
}

impl Link {
    pub(crate) fn run_hooks(&mut self, stage: Stage) -> Result<()> {
        self.stage = stage;
        if self.settings.hooks.is_empty() {
            return Ok(());
        }
        let settings = Arc::clone(&self.settings);
        settings.hooks.iter().try_for_each(|hook| hook.run(stage, self)).map_err(LinkError::Hook)
    }

    /// The file.
    pub fn object(&self) -> &Object {
        &self.input.object
    }

    /// The process that it is linked for.
    pub fn executor(&self) -> &Arc<dyn Executor> {
        &self.settings.executor
    }

    /// After relocation: its stubs and GOT entries, in ascending order of address.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// After relocation: the bytes of a part of the code segment, which starts the image.
    pub(crate) fn code_at(&self, range: &Range<Address>) -> &[u8] {
        let offset = |address: Address| address.get().wrapping_sub(self.code.get()) as usize;
        self.image.get(offset(range.start)..offset(range.end)).unwrap_or_default()
    }

    /// Every section, loaded or not.
    pub fn sections(&self) -> impl Iterator<Item = Section<'_>> {
        (0..self.input.sections.len()).map(|index| self.section(SectionId(index)))
    }

    /// One section.
    pub fn section(&self, id: SectionId) -> Section<'_> {
        Section { link: self, id }
    }

    /// The first section called `name`.
    pub fn section_named(&self, name: impl AsRef<[u8]>) -> Option<Section<'_>> {
        self.sections().find(|section| section.name() == name.as_ref())
    }

    /// Every symbol, local and imported ones too.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        (0..self.input.symbols.len()).map(|index| self.symbol(SymbolId(index)))
    }

    /// One symbol.
    pub fn symbol(&self, id: SymbolId) -> Symbol<'_> {
        Symbol { input: &self.input, id }
    }

    /// The first symbol called `name`.
    pub fn symbol_named(&self, name: impl AsRef<[u8]>) -> Option<Symbol<'_>> {
        self.symbols().find(|symbol| symbol.name() == name.as_ref())
    }

    /// Keeps `registration` for as long as the code, and drops it before the code's memory.
    pub fn keep(&mut self, registration: impl Send + Sync + 'static) {
        self.loaded.registrations.push(Box::new(registration));
    }

    fn allow(&self, change: &'static str, at: &[Stage]) -> Result<(), WrongStage> {
        at.contains(&self.stage).then_some(()).ok_or(WrongStage { change, stage: self.stage })
    }

    /// Before layout: leaves a section out, with its constructors if it lists any.
    pub fn discard_section(&mut self, id: SectionId) -> Result<(), WrongStage> {
        self.allow("discard a section", &[Stage::BeforeLayout])?;
        self.input.sections[id.0].kind = SectionKind::Unloaded;
        Ok(())
    }

    /// Before layout: gives a section other contents, of any size. Its relocations still apply.
    pub fn set_contents(
        &mut self,
        id: SectionId,
        contents: impl Into<Bytes>,
    ) -> Result<(), WrongStage> {
        self.allow("replace a section's contents", &[Stage::BeforeLayout])?;
        let (section, contents) = (&mut self.input.sections[id.0], contents.into());
        (section.size, section.contents) = (contents.len() as u64, Contents::Made(contents));
        Ok(())
    }

    /// Before layout: raises a section's alignment.
    pub fn align_section(&mut self, id: SectionId, align: u64) -> Result<(), BoxError> {
        self.allow("align a section", &[Stage::BeforeLayout])?;
        let section = &mut self.input.sections[id.0];
        section.align = section.align.max(limits::check_alignment(align)?);
        Ok(())
    }

    /// Before layout: adds a reference to the symbol `name`, to [retarget](Self::retarget) to.
    pub fn add_import(&mut self, name: impl Into<Name>) -> Result<SymbolId, WrongStage> {
        self.allow("add an import", &[Stage::BeforeLayout])?;
        let symbol = input::Symbol::new(Text::Made(name.into()), Binding::Import);
        let symbol = input::Symbol { flags: Some(Flags::empty()), ..symbol };
        Ok(SymbolId(self.input.add_symbol(symbol) as usize))
    }

    /// Before layout: has `choose` name the symbol of each relocation of a section.
    pub fn retarget(
        &mut self,
        id: SectionId,
        mut choose: impl FnMut(Relocation) -> SymbolId,
    ) -> Result<(), WrongStage> {
        self.allow("retarget a relocation", &[Stage::BeforeLayout])?;
        let range = indices(&self.input.sections[id.0].relocations);
        for relocation in &mut self.input.relocations[range] {
            relocation.symbol = choose(Relocation::of(relocation)).0 as u32;
        }
        Ok(())
    }

    /// Before layout or after allocation: gives a symbol another value, for this object's
    /// references and, if the object defines it, for everybody's.
    ///
    /// An assembler refers to a local symbol by way of its section, or needs no relocation for it at
    /// all. Those references stay as they are.
    pub fn bind(&mut self, id: SymbolId, value: Value) -> Result<(), WrongStage> {
        self.allow("bind a symbol", &[Stage::BeforeLayout, Stage::AfterAllocation])?;
        self.input.symbols[id.0].binding = Binding::Bound(value);
        Ok(())
    }

    /// After relocation: the bytes that will be written for a section, to change. There are none
    /// if it is not loaded or is all zeros.
    pub fn contents_mut(&mut self, id: SectionId) -> Result<&mut [u8], WrongStage> {
        self.allow("patch a section", &[Stage::AfterRelocation])?;
        let section = &self.input.sections[id.0];
        let range = Some(section.staged_range()).filter(|_| section.is_loaded());
        Ok(range.and_then(|range| self.image.get_mut(range)).unwrap_or_default())
    }
}

impl<'a> Section<'a> {
    fn raw(&self) -> &'a input::Section {
        &self.link.input.sections[self.id.0]
    }

    /// Its number.
    pub fn id(&self) -> SectionId {
        self.id
    }

    /// Its name.
    pub fn name(&self) -> &'a [u8] {
        self.link.input.text(&self.raw().name)
    }

    /// What it holds.
    pub fn kind(&self) -> SectionKind {
        self.raw().kind
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.raw().size
    }

    /// Its alignment.
    pub fn align(&self) -> u64 {
        self.raw().align
    }

    /// Its address, from allocation on, unless it is thread-local or not loaded.
    pub fn address(&self) -> Option<Address> {
        let has_one = !matches!(self.kind(), SectionKind::ThreadLocal | SectionKind::Unloaded);
        (has_one && self.link.stage >= Stage::AfterAllocation).then_some(self.raw().address)
    }

    /// Its bytes, relocated once they have been. There are none if it is all zeros.
    pub fn contents(&self) -> &'a [u8] {
        let section = self.raw();
        if section.is_loaded() && self.link.stage >= Stage::AfterRelocation {
            self.link.image.get(section.staged_range()).unwrap_or_default()
        } else {
            self.link.input.contents(section)
        }
    }

    /// Its relocations, if the file asks for it to be loaded.
    pub fn relocations(&self) -> impl Iterator<Item = Relocation> + 'a {
        self.link.input.relocations_of(self.raw()).iter().map(Relocation::of)
    }
}

impl<'a> Symbol<'a> {
    fn raw(&self) -> &'a input::Symbol {
        &self.input.symbols[self.id.0]
    }

    /// Its number.
    pub fn id(&self) -> SymbolId {
        self.id
    }

    /// Its name, which is empty if it stands for a section.
    pub fn name(&self) -> &'a [u8] {
        self.input.text(&self.raw().name)
    }

    /// What it names.
    pub fn kind(&self) -> SymbolKind {
        self.raw().kind
    }

    /// Its size in bytes, as the file gives it.
    pub fn size(&self) -> u64 {
        self.raw().size
    }

    /// Its flags, unless it is local to the object.
    pub fn flags(&self) -> Option<Flags> {
        self.raw().flags
    }

    /// The section that the file defines it in, even if another definition has won.
    pub fn section(&self) -> Option<SectionId> {
        self.raw().section.map(|section| SectionId(section as usize))
    }

    /// Its value, once that is known.
    pub fn value(&self) -> Option<Value> {
        self.raw().binding.value()
    }
}

impl Relocation {
    fn of(raw: &input::Relocation) -> Self {
        let symbol = SymbolId(raw.symbol as usize);
        Self { kind: raw.row.name, offset: raw.offset.into(), symbol, addend: raw.addend }
    }
}

impl std::fmt::Debug for Section<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Section").field(&Name::new(self.name())).finish()
    }
}

impl std::fmt::Debug for Symbol<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Symbol").field(&Name::new(self.name())).finish()
    }
}
