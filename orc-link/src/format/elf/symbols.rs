//! ELF's symbol table: bindings, visibility, common symbols and versions.

use object::read::elf::Sym;
use object::{LittleEndian as LE, elf};
use orc_core::{Address, Flags, Name};

use super::File;
use crate::LinkError;
use crate::error::Result;
use crate::input::{Binding, Input, LinkerSymbol, SectionKind, Symbol, SymbolKind, Text};

type Entry = elf::Sym64<LE>;

impl File<'_> {
    /// Reads the symbols, and says how many the file itself has.
    pub(super) fn read_symbols(&self, input: &mut Input) -> Result<usize> {
        let table = self.table.symbols(LE, self.bytes, elf::SHT_SYMTAB)?;
        if table.is_empty() {
            return Ok(0);
        }
        let names = self.strings(table.string_section())?;
        let mut default_versions = Vec::new();
        input.symbols.reserve(table.len() + 2);
        for (index, entry) in table.enumerate() {
            let mut name = names.text(entry.st_name(LE))?;
            if !entry.is_local() {
                // It will be defined or looked up, and interning it now reads it only once.
                name = Text::Made(input.name(&name));
            } else if self.machine.has_mapping_symbols && is_mapping_symbol(input.text(&name)) {
                // It is there for disassemblers, and must not pass for the name of a function.
                name = names.text(0)?;
            }
            let binding = match table.symbol_section(LE, entry, index)? {
                Some(section) if section.0 < self.table.len() => {
                    in_section(input, section.0, entry)?
                }
                Some(_) => return Err(LinkError::malformed("a symbol's section is not there")),
                None if self.is_common(entry) => common(input, entry)?,
                None if entry.is_undefined(LE) && !entry.is_local() => import(input.text(&name)),
                None => Binding::Bound(Address::new(entry.st_value(LE)).into()),
            };
            let mut symbol = Symbol::new(name, binding);
            symbol.size = entry.st_size(LE);
            symbol.kind = match entry.st_type() {
                elf::STT_FUNC => SymbolKind::Function,
                elf::STT_GNU_IFUNC => SymbolKind::Indirect,
                elf::STT_OBJECT | elf::STT_TLS | elf::STT_COMMON => SymbolKind::Variable,
                _ => SymbolKind::Other,
            };
            if !entry.is_local() {
                symbol.flags = self.flags(input, entry, &symbol)?;
                if symbol.is_global_definition() && input.text(&symbol.name).contains(&b'@') {
                    default_versions.push(index.0);
                }
            }
            input.symbols.push(symbol);
        }
        split_default_versions(input, &default_versions);
        Ok(table.len())
    }

    fn is_common(&self, entry: &Entry) -> bool {
        entry.is_common(LE) || Some(entry.st_shndx(LE)) == self.machine.large_common
    }

    /// The flags of a global symbol, unless it is better treated as local.
    fn flags(&self, input: &Input, entry: &Entry, symbol: &Symbol) -> Result<Option<Flags>> {
        let section = symbol.section.map(|section| &input.sections[section as usize]);
        let name = input.text(&symbol.name);
        if name == b"__gnu_lto_slim" {
            return Err(LinkError::Unsupported("GCC's -flto without -ffat-lto-objects".into()));
        }
        // `DW.ref.` symbols are pointers for the unwinder. Sharing one would save eight bytes, and
        // keep whichever object came first alive for the sake of all others.
        if section.is_some_and(|section| !section.is_loaded() || name.starts_with(b"DW.ref.")) {
            return Ok(None);
        }
        let visible = matches!(entry.st_visibility(), elf::STV_DEFAULT | elf::STV_PROTECTED);
        let replaceable = entry.is_weak()
            || entry.st_bind() == elf::STB_GNU_UNIQUE
            || section.is_some_and(|section| section.group.is_some());
        let callable = match symbol.kind {
            SymbolKind::Function | SymbolKind::Indirect => true,
            SymbolKind::Variable => false,
            SymbolKind::Other => section.is_some_and(|section| section.kind == SectionKind::Code),
        };
        let mut flags = Flags::empty();
        flags.set(Flags::EXPORTED, visible);
        flags.set(Flags::WEAK, replaceable);
        flags.set(Flags::COMMON, self.is_common(entry));
        flags.set(Flags::CALLABLE, callable);
        Ok(Some(flags))
    }
}

fn in_section(input: &Input, index: usize, entry: &Entry) -> Result<Binding> {
    let (section, offset) = (&input.sections[index], entry.st_value(LE));
    // Compilers do make labels that point outside their section, but no function can lie there.
    if section.is_loaded() && offset > section.size && entry.st_type() == elf::STT_FUNC {
        return Err(LinkError::malformed("a function's symbol lies outside its section"));
    }
    Ok(Binding::InSection { section: index as u32, offset })
}

fn is_mapping_symbol(name: &[u8]) -> bool {
    matches!(name, [b'$', b'x' | b'd'] | [b'$', b'x' | b'd', b'.', ..])
}

fn import(name: &[u8]) -> Binding {
    match name {
        b"_GLOBAL_OFFSET_TABLE_" => Binding::Linker(LinkerSymbol::Got),
        b"_TLS_MODULE_BASE_" => Binding::Linker(LinkerSymbol::BlockStart),
        _ => Binding::Import,
    }
}

fn common(input: &mut Input, entry: &Entry) -> Result<Binding> {
    let kind = match entry.st_type() {
        elf::STT_TLS => SectionKind::ThreadLocal,
        _ => SectionKind::Data,
    };
    input.add_common(kind, entry.st_size(LE), entry.st_value(LE))
}

/// A definition of `name@@VERSION` defines both `name@VERSION` and plain `name`.
fn split_default_versions(input: &mut Input, versioned: &[usize]) {
    if versioned.is_empty() {
        return;
    }
    let definitions = input.symbols.iter().filter(|symbol| symbol.is_global_definition());
    let mut defined: foldhash::HashSet<_> = definitions.map(|s| input.name(&s.name)).collect();
    for &index in versioned {
        let name = input.text(&input.symbols[index].name);
        let Some(at) = name.windows(2).position(|pair| pair == b"@@") else { continue };
        let (plain, single) =
            (Name::new(&name[..at]), Name::new([&name[..at], &name[at + 1..]].concat()));
        input.symbols[index].name = Text::Made(single);
        if defined.insert(plain.clone()) {
            input.add_symbol(Symbol { name: Text::Made(plain), ..input.symbols[index].clone() });
        }
    }
}
