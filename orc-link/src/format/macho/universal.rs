//! Universal files, which hold the same object, archive or library for several processors.

use bytes::Bytes;
use object::macho;
use object::read::macho::{FatArch, MachOFatFile};
use orc_core::Architecture;

use super::Cpu;
use crate::LinkError;
use crate::error::Result;

pub(in crate::format) fn is_universal(bytes: &[u8]) -> bool {
    matches!(bytes, [0xca, 0xfe, 0xba, 0xbe | 0xbf, ..])
}

/// What the file holds for each processor.
fn slices(bytes: &[u8]) -> Result<Vec<(Cpu, &[u8])>> {
    fn read<Entry: FatArch>(bytes: &[u8]) -> Result<Vec<(Cpu, &[u8])>> {
        let entries = MachOFatFile::<Entry>::parse(bytes)?.arches().iter();
        entries.map(|it| Ok((Cpu(it.cputype(), it.cpusubtype()), it.data(bytes)?))).collect()
    }
    if bytes.starts_with(&macho::FAT_MAGIC_64.to_be_bytes()) {
        read::<macho::FatArch64>(bytes)
    } else {
        read::<macho::FatArch32>(bytes)
    }
}

/// The processor of the first slice that we link for.
pub(in crate::format) fn architecture_of(bytes: &[u8]) -> Option<Architecture> {
    Some(slices(bytes).ok()?.iter().find_map(|(cpu, _)| cpu.machine())?.arch.architecture())
}

/// The slice for `expected`. Of several, that is the one which asks least of the processor.
pub(in crate::format) fn select(bytes: &Bytes, expected: Architecture) -> Result<Bytes> {
    let slices = slices(bytes)?;
    let suitable = slices.iter().filter(|(cpu, _)| cpu.machine_for(expected).is_some());
    match suitable.min_by_key(|(Cpu(_, subtype), _)| subtype.id().0) {
        Some((_, slice)) if is_universal(slice) => {
            Err(LinkError::malformed("a universal file holds another"))
        }
        Some((_, slice)) => Ok(bytes.slice_ref(slice)),
        None if slices.is_empty() => Err(LinkError::malformed("a universal file holds nothing")),
        None => {
            let names: Vec<_> = slices.iter().take(8).map(|(cpu, _)| cpu.name()).collect();
            Err(LinkError::WrongArchitecture { found: names.join(" or "), expected })
        }
    }
}
