//! Compact unwind information: one word that describes the frame of a whole function.
//!
//! It says how things stand between the prologue and the epilogues, where all calls are made.

use gimli::write::{Address, CallFrameInstruction, CommonInformationEntry, FrameDescriptionEntry};
use gimli::{Encoding, Format, Register};

use super::Reader;
use super::relocations::References;
use super::sections::COMPACT_UNWIND;
use super::subsections::Location;
use crate::LinkError;
use crate::error::Result;
use crate::input::{Input, SectionKind};

/// Where a function has put what its caller needs back.
pub(super) struct Frame {
    /// The caller's stack pointer is this register plus this offset.
    pub(super) base: (Register, i32),
    /// Each register, and its offset from the caller's stack pointer.
    pub(super) saved: Vec<(Register, i32)>,
}

/// The `count` bits of `encoding` from bit `low` on.
pub(super) fn bits(encoding: u32, low: u32, count: u32) -> i32 {
    (encoding >> low & ((1 << count) - 1)) as i32
}

/// Which of its processor's layouts an encoding has. Zero means that there is no information.
pub(super) fn mode(encoding: u32) -> i32 {
    bits(encoding, 24, 4)
}

pub(super) fn invalid(encoding: u32) -> LinkError {
    LinkError::Malformed(format!("{encoding:#010x} is no compact unwind encoding"))
}

const ENTRY_SIZE: usize = 32;
// The offsets of an entry's fields.
const FUNCTION: usize = 0;
const LENGTH: usize = 8;
const ENCODING: usize = 12;
const PERSONALITY: usize = 16;
const LSDA: usize = 24;

impl Reader<'_> {
    /// Translates the entries of all functions but those that are `described` already.
    pub(super) fn compact_frames(
        &self,
        input: &Input,
        described: impl Fn(Location) -> bool,
    ) -> Result<gimli::write::FrameTable> {
        let mut table = gimli::write::FrameTable::default();
        let Some((number, header)) = self.file.named(COMPACT_UNWIND) else { return Ok(table) };
        let references = self.references(input, number, header)?;
        let (entries, []) = self.file.contents(header)?.as_chunks::<ENTRY_SIZE>() else {
            return Err(LinkError::malformed("a compact unwind entry is cut short"));
        };
        for (start, entry) in (0..).step_by(ENTRY_SIZE).zip(entries) {
            let word = |at: usize| u32::from_le_bytes(entry.as_chunks().0[at / 4]);
            let function = references.at(start + FUNCTION).and_then(|it| it.location(input));
            let Some((function, code)) = function.and_then(|at| Some((at, code_at(input, at)?)))
            else {
                return Err(LinkError::malformed("a compact unwind entry describes no function"));
            };
            if described(function) {
                continue;
            }
            let Some(frame) = (self.file.machine.frame)(word(ENCODING), code)? else { continue };
            let mut fde = FrameDescriptionEntry::new(self.address(function), word(LENGTH));
            fde.add_instruction(0, CallFrameInstruction::Cfa(frame.base.0, frame.base.1));
            for (register, offset) in frame.saved {
                fde.add_instruction(0, CallFrameInstruction::Offset(register, offset));
            }
            let lsda = references.at(start + LSDA).and_then(|it| it.location(input));
            fde.lsda = lsda.map(|lsda| self.address(lsda));
            let cie = table.add_cie(self.cie(&references, start, lsda.is_some()));
            table.add_fde(cie, fde);
        }
        Ok(table)
    }

    fn cie(&self, references: &References, entry: usize, has_lsda: bool) -> CommonInformationEntry {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 1 };
        let relative = gimli::DW_EH_PE_pcrel | gimli::DW_EH_PE_sdata4;
        let mut cie =
            CommonInformationEntry::new(encoding, 1, -8, self.file.machine.return_address);
        cie.fde_address_encoding = relative;
        cie.lsda_encoding = has_lsda.then_some(relative);
        cie.personality = references.at(entry + PERSONALITY).map(|routine| {
            let (symbol, addend) = (routine.relocation.symbol as usize, routine.relocation.addend);
            (gimli::DW_EH_PE_absptr, Address::Symbol { symbol, addend })
        });
        cie
    }

    fn address(&self, Location { section, offset }: Location) -> Address {
        Address::Symbol { symbol: self.subsections.anchor(section) as usize, addend: offset }
    }
}

/// The code from `start` to the end of its section.
fn code_at(input: &Input, start: Location) -> Option<&[u8]> {
    let section = &input.sections[start.section as usize];
    let code = input.contents(section).get(usize::try_from(start.offset).ok()?..);
    code.filter(|_| section.kind == SectionKind::Code)
}
