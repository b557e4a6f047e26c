//! What a shared library offers and needs, read from its file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::read::elf::{FileHeader, Sym};
use object::{LittleEndian as LE, elf};
use orc_core::{Architecture, Name};

use super::Header;
use crate::error::Result;
use crate::format::{Export, SharedLibrary};

pub(in crate::format) fn read(
    bytes: &[u8],
    directory: &Path,
    target: Architecture,
) -> Result<SharedLibrary> {
    super::machine_of(bytes, target)?;
    let sections = Header::parse(bytes)?.sections(LE, bytes)?;
    let mut library = SharedLibrary::default();

    let symbols = sections.symbols(LE, bytes, elf::SHT_DYNSYM)?;
    let versions = sections.versions(LE, bytes)?.unwrap_or_default();
    for (index, symbol) in symbols.enumerate() {
        if symbol.is_undefined(LE) || symbol.is_local() {
            continue;
        }
        let name = symbols.symbol_name(LE, symbol)?;
        let export = match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => Export::Function,
            elf::STT_TLS => Export::ThreadLocal,
            _ => Export::Variable,
        };
        let number = versions.version_index(LE, index);
        if let Some(version) = versions.version(number.index())? {
            library.exports.push((Name::new([name, b"@", version.name()].concat()), export));
        }
        if !number.is_hidden() {
            library.exports.push((Name::new(name), export));
        }
    }

    let table = sections.dynamic_table(LE, bytes)?;
    for entry in table.iter() {
        let text = || table.string(entry).map(OsStr::from_bytes);
        match entry.tag {
            elf::DT_NEEDED => library.needed.push(text()?.into()),
            elf::DT_RPATH | elf::DT_RUNPATH => {
                library.directories.extend(std::env::split_paths(text()?).map(|path| {
                    let rest = path.strip_prefix("$ORIGIN").or(path.strip_prefix("${ORIGIN}"));
                    rest.map_or(path.clone(), |rest| directory.join(rest))
                }));
            }
            _ => {}
        }
    }
    Ok(library)
}
