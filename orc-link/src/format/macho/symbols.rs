//! Mach-O's symbol table.
//!
//! Darwin's compilers put an underscore before every name. Taking it off again gives the name that
//! ELF objects, the host's `dlsym`, IR and the user all have for the same thing.

use std::borrow::Cow;

use object::read::macho::{Nlist, Section as _};
use object::{LittleEndian as LE, macho};
use orc_core::{Address, Flags, Name};

use super::File;
use crate::LinkError;
use crate::error::Result;
use crate::format::Strings;
use crate::input::{Binding, Input, SectionKind, Symbol, SymbolKind, Text};

type Entry = macho::Nlist64<LE>;

/// The name that a global symbol goes by. One with no underscore to lose must stay distinct from
/// those that had one, and is marked as LLVM marks a name that is not to be mangled.
pub(in crate::format) fn c_name(symbol: &[u8]) -> Cow<'_, [u8]> {
    symbol.strip_prefix(b"_").map_or_else(|| [b"\x01", symbol].concat().into(), Cow::Borrowed)
}

pub(super) fn has(entry: &Entry, flag: macho::SymbolDesc) -> bool {
    entry.n_desc(LE).0 & flag.0 != 0
}

impl File<'_> {
    pub(super) fn read_symbols(
        &self,
        input: &mut Input,
        table: &macho::SymtabCommand<LE>,
    ) -> Result<()> {
        if self.symbols.is_empty() {
            return Ok(());
        }
        let names =
            Strings::new(self.bytes, table.stroff.get(LE).into(), table.strsize.get(LE).into())?;
        input.symbols.reserve(self.symbols.len() + input.sections.len());
        for entry in self.symbols {
            let offset = entry.n_strx(LE);
            let spelled = names.text(offset)?;
            let is_global = !entry.is_stab() && entry.n_type().is_ext();
            let name = match input.text(&spelled) {
                builtin if entry.is_undefined() && self.machine.own_builtins.contains(&builtin) => {
                    Text::Made(Name::new([&c_name(builtin), &b"$darwin"[..]].concat()))
                }
                global if is_global => Text::Made(Name::new(c_name(global))),
                [b'_', ..] => names.text(offset + 1)?,
                // The assembler's label for the start of a section would hide a function's name.
                [b'l', b't', b'm', b'p', ..] => Text::Made(Name::new("")),
                _ => spelled,
            };
            let binding = self.binding(input, entry, &name)?;
            let mut symbol = Symbol::new(name, binding);
            let section = symbol.section.map(|section| &input.sections[section as usize]);
            symbol.size = if entry.is_common() { entry.n_value(LE) } else { 0 };
            symbol.kind = match section.map(|section| section.kind) {
                _ if input.text(&symbol.name).is_empty() => SymbolKind::Other,
                Some(SectionKind::Code) if has(entry, macho::N_SYMBOL_RESOLVER) => {
                    SymbolKind::Indirect
                }
                Some(SectionKind::Code) => SymbolKind::Function,
                Some(_) => SymbolKind::Variable,
                None => SymbolKind::Other,
            };
            let is_descriptor = (self.header(entry.n_sect().into()))
                .is_ok_and(|header| header.section_type(LE) == macho::S_THREAD_LOCAL_VARIABLES);
            if is_global && (is_descriptor || section.is_none_or(|section| section.is_loaded())) {
                symbol.flags = Some(flags(entry, symbol.kind));
            }
            input.symbols.push(symbol);
        }
        Ok(())
    }

    fn binding(&self, input: &mut Input, entry: &Entry, name: &Text) -> Result<Binding> {
        let value = entry.n_value(LE);
        Ok(match entry.n_type().typ() {
            _ if entry.is_stab() => Binding::Absent,
            macho::N_UNDF if entry.is_common() => {
                let align = 1 << (entry.n_desc(LE).0 >> 8 & 0xf);
                input.add_common(SectionKind::Data, value, align)?
            }
            macho::N_UNDF if entry.n_type().is_ext() => Binding::Import,
            macho::N_ABS => Binding::Bound(Address::new(value).into()),
            macho::N_SECT => {
                let section = entry.n_sect().into();
                let offset = value.wrapping_sub(self.header(section)?.addr(LE));
                let holder = &input.sections[section as usize];
                if holder.kind == SectionKind::Code && offset > holder.size {
                    return Err(LinkError::malformed(
                        "a function's symbol lies outside its section",
                    ));
                }
                Binding::InSection { section, offset }
            }
            macho::N_INDR => {
                let name = input.name(name);
                return Err(LinkError::Unsupported(format!(
                    "an alias of an undefined symbol (`{name}`)"
                )));
            }
            _ => return Err(LinkError::malformed("a symbol is of no known type")),
        })
    }
}

fn flags(entry: &Entry, kind: SymbolKind) -> Flags {
    // The two bits mean other things on the other side.
    let weak = if entry.is_undefined() { macho::N_WEAK_REF } else { macho::N_WEAK_DEF };
    let mut flags = Flags::empty();
    flags.set(Flags::EXPORTED, !entry.n_type().is_pext());
    flags.set(Flags::WEAK, has(entry, weak));
    flags.set(Flags::COMMON, entry.is_common());
    flags.set(Flags::CALLABLE, matches!(kind, SymbolKind::Function | SymbolKind::Indirect));
    flags
}
