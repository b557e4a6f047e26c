//! Thread-local variables.
//!
//! In Mach-O a variable's symbol names a *descriptor*: a thunk, a key, and a pointer to the initial
//! value. Code calls the thunk with the descriptor's address, and gets that of the variable.
//!
//! We bind the symbol to the initial value, which makes it a thread-local variable like any other,
//! and give each object descriptors of its own for the variables that it uses. So Mach-O code, ELF
//! code and the host can all share a variable. Our descriptor is two words: the executor's thunk,
//! and a pointer to the variable's TLS descriptor.

use foldhash::HashMap;
use object::read::macho::Section as _;
use object::{LittleEndian as LE, macho};
use orc_core::{Flags, Name};

use super::Reader;
use super::subsections::Location;
use crate::LinkError;
use crate::error::Result;
use crate::input::{Binding, Contents, Input, Relocation, Section, SectionKind, Symbol, Text};
use crate::relocation::{Base, Entry, Field, Operand, Row};

const THUNK: &str = "_tlv_bootstrap";
/// Where the file's descriptors point to the initial value.
const INITIAL_VALUE: usize = 16;
const DESCRIPTOR_SIZE: u32 = 16;

const NAME: &str = "a thread-local descriptor";
static THUNK_WORD: Row = Row::new(NAME, Operand::Symbol, Base::Zero, Field::WORD);
static VARIABLE_WORD: Row =
    Row::new(NAME, Operand::Entry(Entry::Descriptor), Base::Zero, Field::WORD);

impl Reader<'_> {
    /// Moves each symbol that names a descriptor to the variable.
    pub(super) fn bind_thread_locals(&self, input: &mut Input) -> Result<()> {
        for (number, header) in self.file.numbered() {
            if header.section_type(LE) != macho::S_THREAD_LOCAL_VARIABLES {
                continue;
            }
            let references = self.references(input, number, header)?;
            for index in 0..self.file.symbols.len() {
                let Some(descriptor) = Location::of(&input.symbols[index]) else { continue };
                if descriptor.section != number {
                    continue;
                }
                let pointer = references.at(INITIAL_VALUE.wrapping_add(descriptor.offset as usize));
                let variable = pointer.and_then(|it| Some((it.location(input)?, it.relocation)));
                let variable = variable.filter(|(at, _)| {
                    let section = &input.sections[at.section as usize];
                    section.kind == SectionKind::ThreadLocal
                        && at.offset.cast_unsigned() <= section.size
                });
                let (Location { section, offset }, pointer) = variable.ok_or_else(|| {
                    LinkError::malformed("a thread-local descriptor points to no variable")
                })?;
                let size = input.symbols[pointer.symbol as usize].size;
                let symbol = &mut input.symbols[index];
                symbol.binding = Binding::InSection { section, offset: offset.cast_unsigned() };
                (symbol.section, symbol.size) = (Some(section), size);
            }
        }
        Ok(())
    }
}

/// The descriptors that an object's code needs.
#[derive(Default)]
pub(super) struct Descriptors {
    section: Option<u32>,
    variables: Vec<u32>,
    symbols: HashMap<u32, u32>,
}

impl Descriptors {
    /// The symbol of the descriptor for `variable`.
    pub(super) fn symbol_for(&mut self, input: &mut Input, variable: u32) -> u32 {
        let section = *self.section.get_or_insert_with(|| {
            let name = Text::Made(Name::new("__DATA,__thread_vars"));
            input.add_section(Section::new(name, SectionKind::Constants, Contents::Zeros, 0, 8))
        });
        *self.symbols.entry(variable).or_insert_with(|| {
            let offset = self.variables.len() as u64 * u64::from(DESCRIPTOR_SIZE);
            self.variables.push(variable);
            let name = Text::Made(Name::new(""));
            input.add_symbol(Symbol::new(name, Binding::InSection { section, offset }))
        })
    }

    pub(super) fn finish(self, input: &mut Input) {
        let Some(section) = self.section else { return };
        let import = Symbol::new(Text::Made(Name::new(THUNK)), Binding::Import);
        let thunk = input.add_symbol(Symbol { flags: Some(Flags::empty()), ..import });
        let size = self.variables.len() * DESCRIPTOR_SIZE as usize;
        input.sections[section as usize].contents = Contents::Made(vec![0; size].into());
        input.sections[section as usize].size = size as u64;
        let words =
            self.variables.iter().flat_map(|&it| [(&THUNK_WORD, thunk), (&VARIABLE_WORD, it)]);
        for (offset, (row, symbol)) in (0..).step_by(8).zip(words) {
            input.add_relocation(section, Relocation { row, offset, symbol, addend: 0 });
        }
    }
}
