//! One copy of each constant string, for all the objects that have it.
//!
//! A compiler puts a string in a *mergeable* section if nothing may rely on its address being its
//! own: a literal in C, an `unnamed_addr` constant in IR. Such a section is not loaded. Its symbols
//! are bound to copies that are counted, and that lie within reach of the object.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::HashMap;
use orc_core::fork::Lock;
use orc_core::{Address, Allocation, Extent, Segment, Segments, Write};

use super::Link;
use super::placement::{ANYWHERE, around, narrowed};
use crate::error::Result;
use crate::input::{Binding, Contents, Input, Role, SectionKind, Symbol, SymbolKind, indices};
use crate::usage::{MemoryUsage, Share};

/// Each write is a system call. So an object with more new strings than this puts several in each
/// block, and those are freed with the last user of any of them.
const MAX_BLOCKS: usize = 32;

/// Where each string is, by its text and its final zero.
#[derive(Default)]
pub(crate) struct SharedStrings(Lock<HashMap<Bytes, (Address, Weak<Block>)>>);

/// Memory with one string or a few. It must not be dropped under the table's lock.
struct Block {
    table: Arc<SharedStrings>,
    texts: Vec<Bytes>,
    _share: Share,
    _memory: Box<dyn Allocation>,
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut table = self.table.0.lock();
        for text in &self.texts {
            if table.get(text).is_some_and(|(_, block)| std::ptr::eq(block.as_ptr(), self)) {
                table.remove(text);
            }
        }
    }
}

/// One string of an object.
pub(super) struct Literal {
    section: u32,
    range: Range<usize>,
    /// The copy that it uses.
    copy: Option<(Address, Arc<Block>)>,
}

impl Literal {
    fn text<'a>(&self, input: &'a Input) -> &'a [u8] {
        &input.contents(&input.sections[self.section as usize])[self.range.clone()]
    }

    fn align(&self, input: &Input) -> u64 {
        input.sections[self.section as usize].align
    }
}

/// Which of `literals`, which are in order, has the byte at `offset` of `section`.
fn holder(literals: &[Literal], section: u32, offset: u64) -> Option<usize> {
    let offset = usize::try_from(offset).ok()?;
    let index = literals.partition_point(|it| (it.section, it.range.end) <= (section, offset));
    literals.get(index).filter(|it| it.section == section && it.range.contains(&offset))?;
    Some(index)
}

impl Link {
    /// Leaves out the sections of strings, and makes each reference name the string that it means.
    pub(super) fn set_strings_aside(&mut self) {
        // Shared memory may not lie at the low addresses that such a program needs.
        if self.settings.strings.is_none() || self.settings.program.position_dependent.load(Relaxed)
        {
            return;
        }
        let Input { object, sections, symbols, relocations, .. } = &mut self.input;
        for (index, section) in (0..).zip(&mut *sections) {
            let bytes = section.contents.bytes(object);
            if section.role == Role::Strings
                && section.is_loaded()
                && section.relocations.is_empty()
                && matches!(section.contents, Contents::InFile(_))
                && bytes.ends_with(&[0])
            {
                section.kind = SectionKind::Unloaded;
                let mut start = 0;
                for end in memchr::memchr_iter(0, bytes).map(|zero| zero + 1) {
                    self.literals.push(Literal { section: index, range: start..end, copy: None });
                    start = end;
                }
            }
        }
        if self.literals.is_empty() {
            return;
        }
        // With a section's own symbol it is the addend that says which string is meant. An
        // assembler uses the string's label wherever the addend would say anything else.
        for loaded in sections.iter().filter(|section| section.is_loaded()) {
            for relocation in &mut relocations[indices(&loaded.relocations)] {
                let symbol = &symbols[relocation.symbol as usize];
                if let Binding::InSection { section, offset: 0 } = symbol.binding
                    && sections[section as usize].role == Role::Strings
                    && relocation.addend != 0
                    && symbol.kind == SymbolKind::Other
                    && symbol.name.bytes(object).is_empty()
                {
                    let offset = relocation.addend.cast_unsigned();
                    let label =
                        Symbol::new(symbol.name.clone(), Binding::InSection { section, offset });
                    (relocation.symbol, relocation.addend) = (symbols.len() as u32, 0);
                    symbols.push(label);
                }
            }
        }
    }

    /// Finds or makes a copy of each string that has a symbol, and binds the symbol to it.
    pub(super) fn bind_strings(&mut self) -> Result<()> {
        let Some(table) = self.settings.strings.as_ref().filter(|_| !self.literals.is_empty())
        else {
            return Ok(());
        };
        let mut literals = std::mem::take(&mut self.literals);
        let labels = self.input.symbols.iter().enumerate().filter_map(|(index, symbol)| {
            let Binding::InSection { section, offset } = symbol.binding else { return None };
            Some((index, holder(&literals, section, offset)?, offset))
        });
        let labels: Vec<_> = labels.collect();
        let mut wanted: Vec<_> = labels.iter().map(|&(_, literal, _)| literal).collect();
        wanted.sort_unstable();
        wanted.dedup();

        let window = self.within_reach();
        let mut known = table.0.lock();
        wanted.retain(|&index| {
            literals[index].copy = self.usable_copy(&known, &literals[index], &window);
            literals[index].copy.is_none()
        });
        known.reserve(wanted.len());
        drop(known);
        for batch in wanted.chunks(wanted.len().div_ceil(MAX_BLOCKS).max(1)) {
            self.copy_strings(table, &mut literals, batch, &window)?;
        }

        for (symbol, literal, offset) in labels {
            let Literal { range, copy: Some((address, _)), .. } = &literals[literal] else {
                continue;
            };
            let address = *address + (offset - range.start as u64);
            self.input.symbols[symbol].binding = Binding::Bound(address.into());
        }
        let mut blocks: Vec<_> = literals.into_iter().filter_map(|it| Some(it.copy?.1)).collect();
        blocks.dedup_by(|one, other| Arc::ptr_eq(one, other));
        blocks.shrink_to_fit();
        self.keep(blocks);
        Ok(())
    }

    /// What every part of the object reaches with a 32-bit displacement.
    fn within_reach(&self) -> RangeInclusive<Address> {
        let sections =
            self.layout.order.iter().map(|&(_, index)| &self.input.sections[index as usize]);
        let referring = sections.filter(|it| it.kind != SectionKind::ThreadLocal && !it.is_zeros());
        let ends = referring.flat_map(|section| [section.address, section.address + section.size]);
        ends.fold(ANYWHERE, |window, end| narrowed(window, &around(end)))
    }

    fn usable_copy(
        &self,
        known: &HashMap<Bytes, (Address, Weak<Block>)>,
        literal: &Literal,
        window: &RangeInclusive<Address>,
    ) -> Option<(Address, Arc<Block>)> {
        let (address, block) = known.get(literal.text(&self.input))?;
        let is_aligned = address.get().is_multiple_of(literal.align(&self.input));
        (window.contains(address) && is_aligned).then(|| Some((*address, block.upgrade()?)))?
    }

    /// Puts the literals of these numbers in a new block.
    fn copy_strings(
        &self,
        table: &Arc<SharedStrings>,
        literals: &mut [Literal],
        batch: &[usize],
        window: &RangeInclusive<Address>,
    ) -> Result<()> {
        let (mut bytes, mut places, mut align) = (Vec::new(), Vec::new(), 1);
        for literal in batch.iter().map(|&index| &literals[index]) {
            align = align.max(literal.align(&self.input));
            let start = bytes.len().next_multiple_of(literal.align(&self.input) as usize);
            crate::limits::check("the size of the image", start as u64, crate::limits::IMAGE_SIZE)?;
            bytes.resize(start, 0);
            bytes.extend_from_slice(literal.text(&self.input));
            places.push(start..bytes.len());
        }
        let (size, segment) = (bytes.len() as u64, Segment::Constants);
        let mut segments = Segments::default();
        segments[segment] = Extent { size, align };
        let mut memory = self.allocate(segments, 0, window.clone())?;
        memory.write(&[Write { segment, offset: 0, bytes: &bytes }])?;

        let (base, bytes) = (memory.address(segment), Bytes::from(bytes));
        let block = Arc::new(Block {
            table: Arc::clone(table),
            texts: places.iter().map(|place| bytes.slice(place.clone())).collect(),
            _share: self.settings.totals.add(MemoryUsage { code: 0, data: size }),
            _memory: memory,
        });
        let mut known = table.0.lock();
        for ((&index, place), text) in batch.iter().zip(places).zip(&block.texts) {
            // Another thread may have made a copy meanwhile.
            let copy = self.usable_copy(&known, &literals[index], window).unwrap_or_else(|| {
                let address = base + place.start as u64;
                known.insert(text.clone(), (address, Arc::downgrade(&block)));
                (address, Arc::clone(&block))
            });
            literals[index].copy = Some(copy);
        }
        drop(known);
        Ok(())
    }
}
