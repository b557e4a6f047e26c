//! Copying sections into the image, and applying their relocations.

use orc_core::process::prefer_huge_pages;
use orc_core::{Address, Segment};

use super::Link;
use super::linkage::Linkage;
use crate::error::{Problem, Result};
use crate::input::{Input, Relocation, Role, Section, SectionKind};
use crate::relocation::{Base, Entry, Operand, Relaxation};

impl Link {
    pub(super) fn relocate(&mut self) -> Result<()> {
        let input = &self.input;
        let mut linkage = Linkage::new(self);
        let mut image = Vec::with_capacity(self.layout.image_size);
        prefer_huge_pages(image.spare_capacity_mut());
        for &(_, index) in &self.layout.order {
            let section = &input.sections[index as usize];
            if section.is_zeros() {
                continue;
            }
            let (prologue, epilogue) = match section.role {
                Role::Fragment(_) => input.arch.fragment_frame(),
                _ => Default::default(),
            };
            image.resize(section.staged - prologue.len(), 0);
            for bytes in [prologue, input.contents(section), epilogue] {
                image.extend_from_slice(bytes);
            }
            let bytes = &mut image[section.staged_range()];
            for relocation in input.relocations_of(section) {
                match apply(input, &mut linkage, section, bytes, relocation) {
                    // The unwind records of a discarded function stay, and describe nothing.
                    Err(Problem::Discarded) if section.kind == SectionKind::Unwind => {}
                    Err(problem) => return Err(input.blame(section, relocation, problem)),
                    Ok(()) => {}
                }
            }
        }
        image.resize(self.layout.image_size, 0);

        let (start, entries) = (self.layout.linkage as usize, linkage.bytes);
        self.entries = linkage.list.unwrap_or_default();
        image[start..start + entries.len()].copy_from_slice(&entries);
        self.layout.segments[Segment::Code].staged.end = start + entries.len();
        self.image = image;
        Ok(())
    }
}

#[inline]
fn apply(
    input: &Input,
    linkage: &mut Linkage<'_>,
    section: &Section,
    bytes: &mut [u8],
    &Relocation { row, offset, symbol, addend }: &Relocation,
) -> Result<(), Problem> {
    let place = section.address + offset.into();
    let base = row.base.address(place, linkage.start, linkage.subtrahend);
    let offset = offset as usize;
    let value_for = |operand: u64| row.value(operand, addend, base);
    let reaches = |address: Address| row.field.fits(value_for(address.get()));
    let is_code = section.kind == SectionKind::Code;
    let entry = match row.operand {
        Operand::Symbol | Operand::Callee => {
            let address = linkage.address(symbol)?;
            // A stub has an address of its own, so it will do only where nobody can see that. The
            // one foreign symbol in unwind records is the personality routine.
            let stub_will_do = || match section.kind {
                _ if row.operand == Operand::Callee => true,
                SectionKind::Code => {
                    row.base == Base::Place && input.arch.is_branch(bytes, offset, addend)
                }
                kind => {
                    kind == SectionKind::Unwind && input.symbols[symbol as usize].section.is_none()
                }
            };
            match row.field.detour.filter(|_| is_code) {
                Some(detour) if !reaches(address) => {
                    let target = address + addend.cast_unsigned();
                    return linkage.detour(detour, &mut bytes[offset..], place, symbol, target);
                }
                _ if !reaches(address) && stub_will_do() => Entry::Stub,
                _ => return Ok(row.field.write(&mut bytes[offset..], value_for(address.get()))?),
            }
        }
        Operand::Entry(entry) => {
            let relaxed = match row.relaxation {
                Relaxation::Alone if is_code => {
                    Some((linkage.address(symbol)?, &row.field)).filter(|&(to, _)| reaches(to))
                }
                Relaxation::Together(field) => linkage.bypass(symbol)?.map(|to| (to, field)),
                _ => None,
            };
            match relaxed {
                Some((address, field)) if input.arch.relax_got_load(bytes, offset, addend) => {
                    return Ok(field.write(&mut bytes[offset..], value_for(address.get()))?);
                }
                _ => entry,
            }
        }
        Operand::Subtrahend => {
            linkage.subtrahend = linkage.address(symbol)?;
            return Ok(());
        }
        operand => {
            let operand = match operand {
                Operand::Size => input.symbols[symbol as usize].size,
                Operand::BlockOffset => linkage.block_offset(symbol)?,
                Operand::ThreadPointerOffset => linkage.thread_pointer_offset(symbol)?,
                _ => linkage.start.get(),
            };
            return Ok(row.field.write(&mut bytes[offset..], value_for(operand))?);
        }
    };
    let inner = row.inner_addend(addend);
    let value = row.value(linkage.entry(entry, symbol, inner)?.get(), addend - inner, base);
    row.field.write(&mut bytes[offset..], value).map_err(Problem::of_appended)
}
