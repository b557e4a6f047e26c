//! An object file in terms that no format owns: flat arrays that point into its bytes.

use std::ops::Range;

use orc_core::{Address, Declaration, Flags, Interface, Name, Object, Set, Value};

use crate::arch::Arch;
use crate::error::Result;
use crate::limits;
use crate::relocation::Row;

pub(crate) struct Input {
    pub(crate) object: Object,
    pub(crate) arch: &'static dyn Arch,
    /// Numbered as in the file, followed by those that the linker adds. Likewise the symbols.
    pub(crate) sections: Vec<Section>,
    pub(crate) symbols: Vec<Symbol>,
    pub(crate) relocations: Vec<Relocation>,
    /// The options that the object wants added to the linker's command line, such as `-lz`.
    pub(crate) linker_options: Option<Name>,
}

/// A name, not copied out of the file unless it has to be.
#[derive(Clone)]
pub(crate) enum Text {
    /// The offset of a string that ends with a zero.
    InFile(u32),
    Made(Name),
}

impl Text {
    #[inline]
    pub(crate) fn bytes<'a>(&'a self, object: &'a Object) -> &'a [u8] {
        match self {
            Self::InFile(offset) => string_at(object.bytes(), *offset),
            Self::Made(name) => name.as_bytes(),
        }
    }
}

#[derive(Clone)]
pub(crate) enum Contents {
    InFile(Range<u32>),
    Made(bytes::Bytes),
    Zeros,
}

impl Contents {
    pub(crate) fn bytes<'a>(&'a self, object: &'a Object) -> &'a [u8] {
        match self {
            Self::InFile(range) => &object.bytes()[indices(range)],
            Self::Made(bytes) => bytes,
            Self::Zeros => &[],
        }
    }
}

/// What a section holds, which decides where it is placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SectionKind {
    /// Instructions.
    Code,
    /// What the program only reads, relocated pointers included.
    Constants,
    /// Call frame information.
    Unwind,
    /// Variables.
    Data,
    /// The initial values of thread-local variables.
    ThreadLocal,
    /// Not loaded: debug information, the file's own tables, or a copy that lost to another.
    Unloaded,
}

/// What the linker does with a section besides loading it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    None,
    /// It holds pointers to functions that are run at the start or at the end.
    Pointers {
        phase: Phase,
        backwards: bool,
    },
    /// It holds instructions for the same, with no function around them.
    Fragment(Phase),
    /// It holds strings of bytes, each ending with a zero, that may share memory with others.
    Strings,
    /// It has a name by which symbols can refer to its start and its end.
    Collected,
    /// The same, and it goes with other objects' sections, in the contribution of this number.
    Contribution(u32),
}

/// When functions run. Destructors run in the opposite order of the constructors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Construct { priority: i32 },
    Destroy { priority: i32 },
}

impl Phase {
    /// The priority of a function that was given none, which is after all that were.
    pub(crate) const UNNUMBERED: i32 = 1 << 16;
}

#[derive(Clone)]
pub(crate) struct Section {
    pub(crate) name: Text,
    pub(crate) kind: SectionKind,
    pub(crate) role: Role,
    pub(crate) contents: Contents,
    pub(crate) size: u64,
    pub(crate) align: u64,
    /// The sections of a COMDAT group share this number, and are kept or dropped together.
    pub(crate) group: Option<u32>,
    pub(crate) relocations: Range<u32>,
    /// Its offset in its segment, once laid out.
    pub(crate) offset: u64,
    /// Where its bytes are in the image, once laid out.
    pub(crate) staged: usize,
    /// Known once memory is allocated.
    pub(crate) address: Address,
}

impl Section {
    #[inline]
    pub(crate) fn new(
        name: Text,
        kind: SectionKind,
        contents: Contents,
        size: u64,
        align: u64,
    ) -> Self {
        Self {
            name,
            kind,
            role: Role::None,
            contents,
            size,
            align,
            group: None,
            relocations: 0..0,
            offset: 0,
            staged: 0,
            address: Address::NULL,
        }
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.kind != SectionKind::Unloaded
    }

    pub(crate) fn is_zeros(&self) -> bool {
        matches!(self.contents, Contents::Zeros)
    }

    pub(crate) fn staged_range(&self) -> Range<usize> {
        self.staged..self.staged + if self.is_zeros() { 0 } else { self.size as usize }
    }
}

/// What a symbol stands for. Linking turns the others into `Bound` or `Absent`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Binding {
    InSection {
        section: u32,
        offset: u64,
    },
    /// Defined elsewhere.
    Import,
    Bound(Value),
    /// Weak, and defined nowhere.
    Absent,
    /// Supplied by the linker, once it knows the value.
    Linker(LinkerSymbol),
}

impl Binding {
    pub(crate) fn value(self) -> Option<Value> {
        match self {
            Self::Bound(value) => Some(value),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkerSymbol {
    Got,
    /// The start of the object's block of thread-local variables.
    BlockStart,
    /// The start or the end of a section that is collected across objects.
    SectionBound,
}

/// What a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SymbolKind {
    /// A function.
    Function,
    /// The resolver of an indirect function.
    Indirect,
    /// A variable, thread-local or not.
    Variable,
    /// A section, a label, or something of which the file does not say.
    Other,
}

#[derive(Clone)]
pub(crate) struct Symbol {
    pub(crate) name: Text,
    pub(crate) binding: Binding,
    pub(crate) size: u64,
    pub(crate) kind: SymbolKind,
    /// Absent if it is local to the object.
    pub(crate) flags: Option<Flags>,
    /// The section that the file defines it in, whatever it comes to be bound to.
    pub(crate) section: Option<u32>,
    /// Which entries its relocations may need, a bit for each kind.
    pub(crate) entries: u8,
    /// Whether one of the loads from its GOT entry cannot be relaxed, so that none may be.
    pub(crate) needs_got: bool,
    pub(crate) usage: Usage,
}

/// The most that a loaded section asks of a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Usage {
    None,
    Anywhere,
    /// Beyond 2 GiB or so it takes a detour.
    BetterNear,
    /// It must be within 2 GiB.
    Near,
}

impl Symbol {
    #[inline]
    pub(crate) fn new(name: Text, binding: Binding) -> Self {
        let section = match binding {
            Binding::InSection { section, .. } => Some(section),
            _ => None,
        };
        let (kind, usage) = (SymbolKind::Other, Usage::None);
        Self {
            name,
            binding,
            size: 0,
            kind,
            flags: None,
            section,
            entries: 0,
            needs_got: false,
            usage,
        }
    }

    pub(crate) fn is_weak(&self) -> bool {
        self.flags.is_some_and(|flags| flags.intersects(Flags::WEAK | Flags::COMMON))
    }

    pub(crate) fn is_global_definition(&self) -> bool {
        self.flags.is_some()
            && matches!(self.binding, Binding::InSection { .. } | Binding::Bound(_))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Relocation {
    pub(crate) row: &'static Row,
    pub(crate) offset: u32,
    pub(crate) symbol: u32,
    pub(crate) addend: i64,
}

impl Input {
    #[inline]
    pub(crate) fn text<'a>(&'a self, text: &'a Text) -> &'a [u8] {
        text.bytes(&self.object)
    }

    pub(crate) fn name(&self, text: &Text) -> Name {
        match text {
            Text::InFile(_) => Name::new(self.text(text)),
            Text::Made(name) => name.clone(),
        }
    }

    pub(crate) fn contents<'a>(&'a self, section: &'a Section) -> &'a [u8] {
        section.contents.bytes(&self.object)
    }

    pub(crate) fn relocations_of(&self, section: &Section) -> &[Relocation] {
        &self.relocations[indices(&section.relocations)]
    }

    pub(crate) fn add_section(&mut self, section: Section) -> u32 {
        self.sections.push(section);
        self.sections.len() as u32 - 1
    }

    pub(crate) fn add_symbol(&mut self, symbol: Symbol) -> u32 {
        self.symbols.push(symbol);
        self.symbols.len() as u32 - 1
    }

    /// Adds a relocation to a section. No other section's may come between two of them.
    pub(crate) fn add_relocation(&mut self, section: u32, relocation: Relocation) {
        let (range, next) =
            (&mut self.sections[section as usize].relocations, self.relocations.len() as u32);
        *range = if Range::is_empty(range) { next } else { range.start }..next + 1;
        self.relocations.push(relocation);
    }

    /// Gives a common symbol a section of its own, in a group so that it goes if the symbol loses.
    pub(crate) fn add_common(
        &mut self,
        kind: SectionKind,
        size: u64,
        align: u64,
    ) -> Result<Binding> {
        limits::check("the size of a symbol", size, limits::ZERO_FILL_SIZE)?;
        // The largest definition wins, but a smaller one may have asked for more alignment.
        let align = limits::check_alignment(align)?.max(size.next_power_of_two().min(64));
        let mut section =
            Section::new(Text::Made(Name::new("COMMON")), kind, Contents::Zeros, size, align);
        section.group = Some(self.sections.len() as u32);
        Ok(Binding::InSection { section: self.add_section(section), offset: 0 })
    }

    /// The declaration of a global definition.
    pub(crate) fn declaration(&self, symbol: &Symbol) -> Declaration {
        let flags = symbol.flags.unwrap_or_default();
        Declaration::new(self.name(&symbol.name), flags).with_size(symbol.size)
    }

    /// What errors call the object. An object cannot load libraries, so whoever finds its symbols
    /// missing is told which it wanted.
    fn origin(&self) -> Name {
        let name = self.object.name();
        let Some(options) = &self.linker_options else { return name.clone() };
        Name::new([name.as_bytes(), b" (which asks for ", options.as_bytes(), b")"].concat())
    }

    pub(crate) fn interface(&self) -> Interface {
        let mut interface = Interface::new(self.origin());
        for symbol in &self.symbols {
            if symbol.is_global_definition() {
                interface.declare(self.declaration(symbol));
            } else if symbol.binding == Binding::Import {
                let readers = Set::readers_of_bound(self.text(&symbol.name));
                readers.into_iter().for_each(|set| interface.join(set));
            }
        }
        for section in &self.sections {
            match section.role {
                Role::None | Role::Strings | Role::Contribution(_) => {}
                Role::Pointers { .. } | Role::Fragment(_) => interface.join(Set::Initializers),
                Role::Collected => interface.join(Set::Named(self.name(&section.name))),
            }
        }
        interface
    }
}

pub(crate) fn string_at(bytes: &[u8], offset: u32) -> &[u8] {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

pub(crate) fn indices(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}
