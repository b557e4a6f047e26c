//! Choosing where an object goes, binding its own symbols, and writing it there.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::{
    Address, Allocation, ExecutorError, Extent, MemoryRequest, Segment, Segments, ThreadLocal,
    Value, Write,
};

use super::Link;
use super::layout::Area;
use crate::error::Result;
use crate::input::{Binding, LinkerSymbol, SectionKind, SymbolKind, Usage};

/// What a 32-bit displacement spans each way, less some room for addends.
pub(super) const REACH: u64 = (1 << 31) - (1 << 24);

type Window = RangeInclusive<Address>;

pub(super) const ANYWHERE: Window = Address::NULL..=Address::MAX;
const LOW: Window = Address::NULL..=Address::new(REACH);

pub(super) fn around(address: Address) -> Window {
    Address::new(address.get().saturating_sub(REACH))
        ..=Address::new(address.get().saturating_add(REACH))
}

/// The part of `window` that is in `wish` too, or all of it if there is none.
pub(super) fn narrowed(window: Window, wish: &Window) -> Window {
    let both = *window.start().max(wish.start())..=*window.end().min(wish.end());
    if both.is_empty() { window } else { both }
}

impl Link {
    /// Allocates memory, and gives every section and every symbol in one its address.
    pub(super) fn place(&mut self) -> Result<()> {
        let segments = Segments::from_fn(|segment| self.layout.segments[segment].extent);
        let memory = self.allocate(segments, self.survey.functions, self.window())?;
        let bases = Segments::from_fn(|segment| memory.address(segment));
        self.code = bases[Segment::Code];
        self.loaded.memory = Some(memory);
        if let Some(part) = &self.layout.thread_locals {
            self.thread_locals = Some(self.settings.executor.create_thread_locals(part.extent)?);
        }
        self.place_contributions()?;

        for &(area, index) in &self.layout.order {
            let base = match area {
                Area::Collection(index) => self.contributions[index].address,
                _ => area.segment().map_or(Address::NULL, |segment| bases[segment]),
            };
            let section = &mut self.input.sections[index as usize];
            section.address = base + section.offset;
        }
        self.bind_own_symbols();
        self.bind_strings()?;
        self.publish_contributions();
        self.stub_indirect_functions()
    }

    /// Where the object's short references reach what is known so far. If they cannot all be
    /// satisfied, relocating will name one that is not.
    fn window(&self) -> Window {
        let mut window = if self.survey.position_dependent { LOW } else { ANYWHERE };
        let mut wish = ANYWHERE;
        for symbol in self.input.symbols.iter().filter(|symbol| symbol.usage > Usage::Anywhere) {
            if let Binding::Bound(Value::Address(address)) = symbol.binding {
                let range = if symbol.usage == Usage::Near { &mut window } else { &mut wish };
                *range = narrowed(range.clone(), &around(address));
            }
        }
        if self.settings.program.position_dependent.load(Relaxed) {
            window = narrowed(window, &LOW);
        }
        narrowed(window, &wish)
    }

    /// Allocates in `within` if there is room. Elsewhere may do too, if the references that asked
    /// for it are branches; if not, relocating will name one.
    pub(super) fn allocate(
        &self,
        segments: Segments<Extent>,
        functions: usize,
        within: Window,
    ) -> Result<Box<dyn Allocation>> {
        let mut request = MemoryRequest::new(segments);
        (request.functions, request.within) = (functions, within);
        Ok(match self.settings.memory.allocate(&request) {
            Err(ExecutorError::NoRoom { .. }) if request.within != ANYWHERE => {
                request.within = ANYWHERE;
                self.settings.memory.allocate(&request)?
            }
            result => result?,
        })
    }

    fn bind_own_symbols(&mut self) {
        let block = self.thread_locals.as_ref().map(|block| block.id());
        let got = self.code + self.layout.linkage;
        for symbol in &mut self.input.symbols {
            let value = match symbol.binding {
                Binding::InSection { section, offset } => {
                    let section = &self.input.sections[section as usize];
                    let address = section.address + offset;
                    match (section.kind, block) {
                        (SectionKind::Unloaded, _) => continue,
                        (SectionKind::ThreadLocal, Some(block)) => {
                            Value::ThreadLocal(ThreadLocal { block, offset: address.get() as u32 })
                        }
                        _ if symbol.kind == SymbolKind::Indirect => Value::Indirect(address),
                        _ => Value::Address(address),
                    }
                }
                Binding::Linker(LinkerSymbol::Got) => Value::Address(got),
                _ => continue,
            };
            symbol.binding = Binding::Bound(value);
        }
    }

    /// Writes the image to the process.
    pub(super) fn write(&mut self) -> Result<()> {
        let Self { layout, image, .. } = self;
        if let Some(memory) = &mut self.loaded.memory {
            memory.shrink_code(layout.segments[Segment::Code].staged.len() as u64);
            let writes = Segment::ALL.into_iter().filter_map(|segment| {
                let bytes = &image[layout.segments[segment].staged.clone()];
                (!bytes.is_empty()).then_some(Write { segment, offset: 0, bytes })
            });
            memory.write(&writes.collect::<smallvec::SmallVec<[_; 3]>>())?;
        }
        if let Some((mut block, part)) =
            self.thread_locals.take().zip(layout.thread_locals.as_ref())
        {
            block.set_image(&image[part.staged.clone()])?;
            self.loaded.registrations.push(Box::new(block));
        }
        self.write_contributions()
    }
}
