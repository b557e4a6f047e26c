//! What a dynamic library offers, read from its file.

use object::read::macho::{MachHeader, Nlist, Section as _, Segment};
use object::{LittleEndian as LE, macho};
use orc_core::{Architecture, Name};

use super::{Header, SectionHeader, c_name, machine_of};
use crate::error::Result;
use crate::format::{Export, SharedLibrary};

/// Those that it depends on are left out: Darwin's linker does not look into them either, unless
/// they are re-exported.
pub(in crate::format) fn read(bytes: &[u8], target: Architecture) -> Result<SharedLibrary> {
    machine_of(bytes, target)?;
    let (mut sections, mut table) = (Vec::<&SectionHeader>::new(), None);
    for command in Header::parse(bytes, 0)?.load_commands(LE, bytes, 0)? {
        let command = command?;
        if let Some((segment, headers)) = command.segment_64()? {
            sections.extend(segment.sections(LE, headers)?);
        }
        table = table.or(command.symtab()?);
    }
    let mut library = SharedLibrary::default();
    let Some(table) = table else { return Ok(library) };
    let symbols = table.symbols::<Header, _>(LE, bytes)?;
    for entry in symbols.iter().filter(|entry| !entry.is_stab() && !entry.is_undefined()) {
        if !entry.n_type().is_ext() || entry.n_type().is_pext() {
            continue;
        }
        let export = match sections.get(usize::from(entry.n_sect()).wrapping_sub(1)) {
            Some(it) if it.section_type(LE) == macho::S_THREAD_LOCAL_VARIABLES => {
                Export::ThreadLocal
            }
            Some(it) if super::sections::holds_code(it) => Export::Function,
            _ => Export::Variable,
        };
        library.exports.push((Name::new(c_name(entry.name(LE, symbols.strings())?)), export));
    }
    Ok(library)
}
