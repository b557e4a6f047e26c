//! What ELF's section types, flags and conventional names mean.

use object::read::elf::SectionHeader;
use object::{LittleEndian as LE, SectionIndex, elf};
use orc_core::Set;

use super::File;
use crate::error::Result;
use crate::input::{Contents, Phase, Role, Section, SectionKind, Text, string_at};
use crate::{LinkError, limits};

type Header = elf::SectionHeader64<LE>;

/// Numbered priorities come after these. The C library runs `.preinit_array`, `.init` and
/// `.init_array`, and at the end `.fini_array` and `.fini`.
const PREINIT: i32 = -2;
const FRAGMENT: i32 = -1;

impl File<'_> {
    pub(super) fn sections(&self, names: SectionIndex) -> Result<Vec<Section>> {
        let names = self.strings(names)?;
        // With room for what the linker usually adds.
        let mut sections = Vec::<Section>::with_capacity(self.table.len() + 2);
        let mut unclaimed = self.bytes.len() as u64;
        for header in self.table.iter() {
            let name = names.text(header.sh_name(LE))?;
            let index = sections.len();
            sections.push(Section::new(name, SectionKind::Unloaded, Contents::Zeros, 0, 1));
            let section = &mut sections[index];
            self.describe(header, section)?;
            // Otherwise a small file could have the same bytes copied or read over and over.
            unclaimed = (unclaimed.checked_sub(if section.is_zeros() { 0 } else { section.size }))
                .ok_or_else(|| LinkError::malformed("sections overlap"))?;
        }
        for (group, header) in self.table.enumerate() {
            let Some((flags, members)) = header.group(LE, self.bytes)? else { continue };
            for member in members.iter().filter(|_| flags.0 & elf::GRP_COMDAT.0 != 0) {
                let section = sections.get_mut(member.get(LE) as usize);
                let missing = || LinkError::malformed("a group has a member that is not there");
                section.ok_or_else(missing)?.group = Some(group.0 as u32);
            }
        }
        Ok(sections)
    }

    fn describe(&self, header: &Header, section: &mut Section) -> Result<()> {
        let (kind, flags) = (header.sh_type(LE), header.sh_flags(LE));
        let has = |flag: elf::SectionFlags| flags.0 & flag.0 != 0;
        if kind == elf::SHT_NULL {
            return Ok(());
        }
        section.size = header.sh_size(LE);
        if kind == elf::SHT_NOBITS {
            limits::check("the size of a section", section.size, limits::ZERO_FILL_SIZE)?;
        } else if !header.data(LE, self.bytes)?.is_empty() {
            let start = header.sh_offset(LE) as u32;
            section.contents = Contents::InFile(start..start + section.size as u32);
        }
        let Text::InFile(offset) = section.name else { return Ok(()) };
        if !has(elf::SHF_ALLOC) || has(elf::SHF_EXCLUDE) {
            if has(elf::SHF_EXECINSTR) && string_at(self.bytes, offset) == b".note.GNU-stack" {
                let what = "an executable stack, which pointers to GCC's nested functions need,";
                return Err(LinkError::Unsupported(what.into()));
            }
            return Ok(());
        }
        let name = string_at(self.bytes, offset);
        section.align = limits::check_alignment(header.sh_addralign(LE))?;
        section.role = role(name, kind);
        section.kind = if has(elf::SHF_COMPRESSED) {
            return Err(LinkError::malformed("a loaded section is compressed"));
        } else if name == b".note.gnu.property" {
            SectionKind::Unloaded
        } else if has(elf::SHF_TLS) {
            section.role = Role::None;
            SectionKind::ThreadLocal
        } else if has(elf::SHF_EXECINSTR) {
            if has(elf::SHF_WRITE) {
                let name = name.escape_ascii();
                return Err(LinkError::Unsupported(format!(
                    "the writable, executable section {name}"
                )));
            }
            SectionKind::Code
        } else if name == b".eh_frame" || Some(kind) == self.machine.unwind_section {
            section.role = Role::None;
            SectionKind::Unwind
        } else if has(elf::SHF_WRITE) && !is_written_only_by_relocations(name, section.role) {
            SectionKind::Data
        } else {
            let has_strings = has(elf::SHF_MERGE) && has(elf::SHF_STRINGS);
            if has_strings && header.sh_entsize(LE) == 1 && section.role == Role::None {
                section.role = Role::Strings;
            }
            SectionKind::Constants
        };
        if matches!(section.role, Role::Fragment(_)) && section.kind != SectionKind::Code {
            section.role = Role::None;
        }
        Ok(())
    }
}

/// The rest of `name`, if it is `family` or `family.SOMETHING`.
fn suffix<'a>(name: &'a [u8], family: &str) -> Option<&'a [u8]> {
    match name.strip_prefix(family.as_bytes())? {
        [] => Some(&[]),
        [b'.', rest @ ..] => Some(rest),
        _ => None,
    }
}

fn is_written_only_by_relocations(name: &[u8], role: Role) -> bool {
    suffix(name, ".data.rel.ro").is_some() || matches!(role, Role::Pointers { .. })
}

fn role(name: &[u8], kind: elf::SectionType) -> Role {
    // Nearly every section is one of `.text`, `.rodata`, `.data`, `.bss` and `.eh_frame`.
    let is_array =
        matches!(kind, elf::SHT_PREINIT_ARRAY | elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY);
    if !is_array && matches!(name, [b'.', b't' | b'r' | b'b' | b'e', ..] | [b'.', b'd', b'a', ..]) {
        return Role::None;
    }
    let number = || {
        let digits = name.rsplit(|byte| *byte == b'.').next()?;
        str::from_utf8(digits).ok()?.parse::<u16>().ok()
    };
    let priority = || number().map_or(Phase::UNNUMBERED, i32::from);
    // `.ctors` and `.dtors` are run from the other end, so their numbers count down.
    let old_priority = || number().map_or(Phase::UNNUMBERED, |number| i32::from(u16::MAX - number));
    let is = |family| suffix(name, family).is_some();
    let (phase, backwards) = match name {
        _ if kind == elf::SHT_PREINIT_ARRAY || name == b".preinit_array" => {
            (Phase::Construct { priority: PREINIT }, false)
        }
        _ if is(".ctors") => (Phase::Construct { priority: old_priority() }, true),
        _ if is(".dtors") => (Phase::Destroy { priority: old_priority() }, true),
        _ if kind == elf::SHT_INIT_ARRAY || is(".init_array") => {
            (Phase::Construct { priority: priority() }, false)
        }
        _ if kind == elf::SHT_FINI_ARRAY || is(".fini_array") => {
            (Phase::Destroy { priority: priority() }, false)
        }
        b".init" => return Role::Fragment(Phase::Construct { priority: FRAGMENT }),
        b".fini" => return Role::Fragment(Phase::Destroy { priority: FRAGMENT }),
        [b'.', ..] => return Role::None,
        _ if Set::contributors_to(name).is_some() => return Role::Collected,
        _ => return Role::None,
    };
    Role::Pointers { phase, backwards }
}
