//! Relocatable Mach-O files, 64-bit and little-endian.
//!
//! The reader leaves nothing of the format for the linker to know. Names lose their underscore,
//! weak definitions become groups, addends become explicit, thread-local variables become places in
//! a block, and both kinds of unwind information become DWARF records.

mod arm64;
mod compact;
mod relocations;
mod sections;
pub(super) mod shared;
mod subsections;
mod symbols;
mod thread_local;
pub(super) mod universal;
mod unwind;
mod x86_64;

use object::read::macho::{MachHeader, Segment};
use object::{LittleEndian as LE, macho};
use orc_core::{Architecture, Name, Object};

use self::compact::Frame;
use self::relocations::Rule;
use self::subsections::Subsections;
pub(super) use self::symbols::c_name;
use super::Reading;
use crate::LinkError;
use crate::arch::Arch;
use crate::error::Result;
use crate::input::Input;

type Header = macho::MachHeader64<LE>;
type SectionHeader = macho::Section64<LE>;

/// What Mach-O leaves to each processor.
struct Machine {
    cpu: macho::CpuType,
    arch: &'static dyn Arch,
    /// How to apply a relocation whose field starts with the given four bytes.
    rule: fn(&macho::RelocationInfo, u32) -> Option<Rule>,
    subtractor: macho::RelocationType,
    /// The type whose only purpose is to hold the addend of the next relocation.
    addend: Option<macho::RelocationType>,
    /// Decodes the compact unwind encoding of the function with the given code.
    frame: fn(u32, &[u8]) -> Result<Option<Frame>>,
    return_address: gimli::Register,
    /// Compilers' runtime functions that Darwin calls in a way of its own. They are imported with
    /// `$darwin` after their names, so that no other system's are taken for them.
    own_builtins: &'static [&'static [u8]],
}

static MACHINES: [&Machine; 2] = [&arm64::MACHINE, &x86_64::MACHINE];

struct File<'a> {
    bytes: &'a [u8],
    machine: &'static Machine,
    /// Mach-O numbers sections from one, so the first of these is the input's second.
    sections: Vec<&'a SectionHeader>,
    symbols: &'a [macho::Nlist64<LE>],
}

/// Whether `bytes` are a Mach-O file for one processor, of whatever width and byte order.
pub(super) fn is_mach_o(bytes: &[u8]) -> bool {
    matches!(bytes, [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] | [0xfe, 0xed, 0xfa, 0xce | 0xcf, ..])
}

pub(super) fn is_shared_library(bytes: &[u8]) -> bool {
    Header::parse(bytes, 0)
        .is_ok_and(|header| matches!(header.filetype(LE), macho::MH_DYLIB | macho::MH_BUNDLE))
}

pub(super) fn architecture_of(bytes: &[u8]) -> Option<Architecture> {
    let header = Header::parse(bytes, 0).ok()?;
    Some(Cpu(header.cputype(LE), header.cpusubtype(LE)).machine()?.arch.architecture())
}

pub(super) fn read(object: Object, architecture: Architecture) -> Result<Reading> {
    let bytes = object.bytes().clone();
    let machine = machine_of(&bytes, architecture)?;
    let header = Header::parse(&*bytes, 0)?;
    if header.filetype(LE) != macho::MH_OBJECT {
        return Err(LinkError::Unsupported("linking an executable or a shared library".into()));
    }
    let mut file = File { bytes: &bytes, machine, sections: Vec::new(), symbols: &[] };
    let (mut table, mut options) = (None, Vec::new());
    for command in header.load_commands(LE, &*bytes, 0)? {
        let command = command?;
        if let Some((segment, headers)) = command.segment_64()? {
            file.sections.extend(segment.sections(LE, headers)?);
        }
        table = table.or(command.symtab()?);
        if command.cmd() == macho::LC_LINKER_OPTION {
            let words = command.raw_data().get(size_of::<macho::LinkerOptionCommand<LE>>()..);
            let words = words.unwrap_or_default().split(|&byte| byte == 0);
            options.extend(words.filter(|word| !word.is_empty()));
        }
    }
    let (sections, symbols, relocations) = (file.read_sections()?, Vec::new(), Vec::new());
    let linker_options = (!options.is_empty()).then(|| Name::new(options.join(&b' ')));
    let mut input =
        Input { object, arch: machine.arch, sections, symbols, relocations, linker_options };
    if let Some(table) = table {
        file.symbols = table.symbols::<Header, _>(LE, &*bytes)?.symbols();
        file.read_symbols(&mut input, table)?;
    }
    let divisible = header.flags(LE).0 & macho::MH_SUBSECTIONS_VIA_SYMBOLS.0 != 0;
    let subsections = Subsections::divide(&file, &mut input, divisible);
    let reader = Reader { file, subsections };
    reader.bind_thread_locals(&mut input)?;
    reader.read_relocations(&mut input)?;
    reader.read_unwind(&mut input)?;
    // Darwin maps nothing into the lowest 4 GiB, so no compiler counts on low addresses.
    Ok(Reading { input, position_dependent: false })
}

/// A file whose sections and symbols are in an [`Input`].
struct Reader<'a> {
    file: File<'a>,
    subsections: Subsections,
}

fn machine_of(bytes: &[u8], expected: Architecture) -> Result<&'static Machine> {
    // These three lie at the same offsets in every kind of Mach-O.
    let (&[magic, cpu, subtype, ..], _) = bytes.as_chunks() else {
        return Err(LinkError::malformed("the Mach-O header is cut short"));
    };
    let word = if magic[0] == 0xfe { u32::from_be_bytes } else { u32::from_le_bytes };
    let cpu = Cpu(macho::CpuType(word(cpu)), macho::CpuSubtype(word(subtype)));
    match cpu.machine_for(expected) {
        Some(machine) if magic == macho::MH_MAGIC_64.to_le_bytes() => Ok(machine),
        Some(_) => Err(LinkError::malformed("the magic number does not go with the processor")),
        None => Err(LinkError::WrongArchitecture { found: cpu.name(), expected }),
    }
}

/// The processor that a file is for.
#[derive(Clone, Copy)]
struct Cpu(macho::CpuType, macho::CpuSubtype);

impl Cpu {
    /// Whether its pointers are signed, which makes for an ABI of its own.
    fn is_arm64e(self) -> bool {
        self.0 == macho::CPU_TYPE_ARM64 && self.1.id() == macho::CPU_SUBTYPE_ARM64E
    }

    fn machine(self) -> Option<&'static Machine> {
        MACHINES.into_iter().find(|machine| machine.cpu == self.0 && !self.is_arm64e())
    }

    fn machine_for(self, expected: Architecture) -> Option<&'static Machine> {
        self.machine().filter(|machine| machine.arch.architecture() == expected)
    }

    fn name(self) -> String {
        match self.0 {
            _ if self.is_arm64e() => "arm64e".into(),
            macho::CPU_TYPE_ARM => "32-bit Arm".into(),
            macho::CPU_TYPE_ARM64 => "AArch64 (arm64)".into(),
            macho::CPU_TYPE_ARM64_32 => "arm64_32".into(),
            macho::CPU_TYPE_POWERPC | macho::CPU_TYPE_POWERPC64 => "PowerPC".into(),
            macho::CPU_TYPE_X86 => "i386".into(),
            macho::CPU_TYPE_X86_64 => "x86-64".into(),
            macho::CpuType(other) => format!("Mach-O processor {other}"),
        }
    }
}
