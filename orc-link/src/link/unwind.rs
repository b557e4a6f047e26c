//! Telling the unwinder where an object's functions are described.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, EhFrame, LittleEndian, UnwindSection,
};
use orc_core::{Address, Segment, UnwindEntry, UnwindTable};
use smallvec::SmallVec;

use super::Link;
use super::layout::UNWIND_TERMINATOR;
use crate::LinkError;
use crate::error::Result;
use crate::input::SectionKind;

type Functions = SmallVec<[UnwindEntry; 4]>;

impl Link {
    pub(super) fn register_unwind(&mut self) -> Result<()> {
        let Some((frames, staged)) = self.span_of(SectionKind::Unwind) else { return Ok(()) };
        let Some((text, _)) = self.span_of(SectionKind::Code) else { return Ok(()) };
        let mut functions = functions(&self.image[staged], frames.start, &text)?;
        if functions.is_empty() {
            return Ok(());
        }
        if functions.len() > self.survey.functions {
            return Err(LinkError::malformed("an unwind record has no relocation"));
        }
        functions.sort_unstable();
        let size = self.layout.segments[Segment::Code].staged.len() as u64;
        let table = UnwindTable {
            code: self.code..self.code + size,
            frames: frames.start..frames.end + UNWIND_TERMINATOR,
            functions: &functions,
        };
        // SAFETY: the object has been written, and `Loaded` drops its registrations before it.
        let registration = unsafe { self.settings.executor.register_unwind(&table) }?;
        self.loaded.registrations.push(registration);
        Ok(())
    }

    /// Where the sections of one kind are, which lie together, in the process and in the image.
    fn span_of(&self, kind: SectionKind) -> Option<(Range<Address>, Range<usize>)> {
        let sections =
            self.layout.order.iter().map(|&(_, index)| &self.input.sections[index as usize]);
        let mut sections = sections.filter(|section| section.kind == kind);
        let first = sections.next()?;
        let last = sections.next_back().unwrap_or(first);
        let end = last.staged + last.size as usize;
        Some((first.address..last.address + last.size, first.staged..end))
    }
}

/// Checks the records, which are at `address`, and lists those that describe something in `text`.
fn functions(records: &[u8], address: Address, text: &Range<Address>) -> Result<Functions> {
    let mut frames = EhFrame::new(records, LittleEndian);
    frames.set_address_size(8);
    let bases = BaseAddresses::default().set_eh_frame(address.get());
    let mut functions = Functions::new();
    // Nearly always the one that the next record refers to.
    let mut last_cie: Option<CommonInformationEntry<_>> = None;
    let mut entries = frames.entries(&bases);
    while let Some(entry) = entries.next()? {
        let fde = match entry {
            CieOrFde::Cie(cie) => {
                last_cie = Some(cie);
                continue;
            }
            CieOrFde::Fde(fde) => fde.parse(|frames, bases, offset| match &last_cie {
                Some(cie) if cie.offset() == offset.0 => Ok(cie.clone()),
                _ => frames.cie_from_offset(bases, offset),
            })?,
        };
        let start = Address::new(fde.initial_address());
        if fde.len() > 0 && text.contains(&start) {
            if fde.len() > text.end.get() - start.get() {
                return Err(LinkError::malformed("an unwind record reaches past the code"));
            }
            functions.push(UnwindEntry { start, description: address + fde.offset() as u64 });
        }
    }
    Ok(functions)
}
