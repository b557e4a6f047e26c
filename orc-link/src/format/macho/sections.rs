//! What Mach-O's section types, attributes and conventional names mean.

use object::read::macho::Section as _;
use object::{LittleEndian as LE, macho};
use orc_core::{Name, Set};

use super::{File, SectionHeader};
use crate::error::Result;
use crate::input::{Contents, Phase, Role, Section, SectionKind, Text};
use crate::{LinkError, limits};

pub(super) const EH_FRAME: [&[u8]; 2] = [b"__TEXT", b"__eh_frame"];
pub(super) const COMPACT_UNWIND: [&[u8]; 2] = [b"__LD", b"__compact_unwind"];

impl<'a> File<'a> {
    pub(super) fn read_sections(&self) -> Result<Vec<Section>> {
        if self.sections.len() > macho::MAX_SECT.into() {
            return Err(LinkError::malformed("there are more sections than symbols can name"));
        }
        let none = Text::Made(Name::new(""));
        let mut sections = vec![Section::new(none, SectionKind::Unloaded, Contents::Zeros, 0, 1)];
        let mut unclaimed = self.bytes.len() as u64;
        for header in &self.sections {
            let section = self.section(header)?;
            // Otherwise a small file could have the same bytes copied or read over and over.
            let claimed = header.file_size(LE).unwrap_or(0)
                + size_of_val(header.relocations(LE, self.bytes)?) as u64;
            unclaimed = (unclaimed.checked_sub(claimed))
                .ok_or_else(|| LinkError::malformed("sections overlap"))?;
            sections.push(section);
        }
        Ok(sections)
    }

    fn section(&self, header: &SectionHeader) -> Result<Section> {
        let name = Name::new([header.segment_name(), b",", header.name()].concat());
        let size = header.size(LE);
        limits::check("the size of a section", size, limits::ZERO_FILL_SIZE)?;
        let contents = match self.contents(header)? {
            [] => Contents::Zeros,
            _ => Contents::InFile(header.offset(LE)..header.offset(LE) + size as u32),
        };
        let align = limits::check_alignment(1 << header.align(LE).min(63))?;
        if let Some(need) = unmet_need(header).filter(|_| size > 0) {
            return Err(LinkError::Unsupported(format!("{need} (section {name})")));
        }
        let (kind, role) = purpose(header, &name);
        Ok(Section { role, ..Section::new(Text::Made(name), kind, contents, size, align) })
    }

    pub(super) fn contents(&self, header: &SectionHeader) -> Result<&'a [u8]> {
        Ok(header.data(LE, self.bytes, header.offset(LE).into())?)
    }

    /// The file's own sections, with their numbers.
    pub(super) fn numbered(&self) -> impl Iterator<Item = (u32, &'a SectionHeader)> {
        (1..).zip(self.sections.iter().copied())
    }

    pub(super) fn header(&self, number: u32) -> Result<&'a SectionHeader> {
        let header = self.sections.get((number as usize).wrapping_sub(1));
        header.copied().ok_or_else(|| LinkError::malformed("a section is named that is not there"))
    }

    pub(super) fn named(&self, name: [&[u8]; 2]) -> Option<(u32, &'a SectionHeader)> {
        self.numbered().find(|(_, header)| [header.segment_name(), header.name()] == name)
    }
}

fn has(header: &SectionHeader, attribute: macho::SectionFlags) -> bool {
    header.flags(LE).0 & attribute.0 != 0
}

pub(super) fn holds_code(header: &SectionHeader) -> bool {
    has(header, macho::S_ATTR_PURE_INSTRUCTIONS) || has(header, macho::S_ATTR_SOME_INSTRUCTIONS)
}

/// Where a section goes and what else is done with it.
fn purpose(header: &SectionHeader, full_name: &Name) -> (SectionKind, Role) {
    let pointers = |phase| (SectionKind::Constants, Role::Pointers { phase, backwards: false });
    let name = [header.segment_name(), header.name()];
    let kind = match (header.section_type(LE), name) {
        // The reader makes other sections out of these.
        _ if name == EH_FRAME || name == COMPACT_UNWIND => SectionKind::Unloaded,
        (macho::S_THREAD_LOCAL_VARIABLES, _) => SectionKind::Unloaded,
        (_, [b"__LLVM", _]) => SectionKind::Unloaded,
        _ if has(header, macho::S_ATTR_DEBUG) => SectionKind::Unloaded,

        (macho::S_MOD_INIT_FUNC_POINTERS, _) => {
            return pointers(Phase::Construct { priority: Phase::UNNUMBERED });
        }
        (macho::S_MOD_TERM_FUNC_POINTERS, _) => {
            return pointers(Phase::Destroy { priority: Phase::UNNUMBERED });
        }
        (macho::S_THREAD_LOCAL_REGULAR | macho::S_THREAD_LOCAL_ZEROFILL, _) => {
            SectionKind::ThreadLocal
        }

        _ if holds_code(header) => SectionKind::Code,
        (_, [b"__TEXT" | b"__DATA_CONST", _] | [_, b"__const"]) => SectionKind::Constants,
        _ => SectionKind::Data,
    };
    let is_table = !matches!(kind, SectionKind::Unloaded | SectionKind::ThreadLocal)
        && Set::contributors_to(full_name.as_bytes()).is_some();
    (kind, if is_table { Role::Collected } else { Role::None })
}

/// What would have to be done for the section to work, if loading and relocating it is not enough.
fn unmet_need(header: &SectionHeader) -> Option<&'static str> {
    match (header.section_type(LE), header.name()) {
        (_, b"__objc_classlist" | b"__objc_catlist" | b"__objc_selrefs") => Some("Objective-C"),
        (macho::S_THREAD_LOCAL_INIT_FUNCTION_POINTERS, _) => Some("an initializer for each thread"),
        (macho::S_INIT_FUNC_OFFSETS, _) => Some("a list of initializers by offset"),
        (
            macho::S_NON_LAZY_SYMBOL_POINTERS
            | macho::S_LAZY_SYMBOL_POINTERS
            | macho::S_LAZY_DYLIB_SYMBOL_POINTERS
            | macho::S_THREAD_LOCAL_VARIABLE_POINTERS
            | macho::S_SYMBOL_STUBS,
            _,
        ) => Some("a table of indirect symbols"),
        _ => None,
    }
}
