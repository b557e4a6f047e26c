//! Dividing sections at their weak definitions.
//!
//! Mach-O has no groups and gives no sizes. Instead a file may promise that each symbol starts a
//! *subsection*, which runs to the next one and is reached only through relocations. We give a weak
//! definition's subsection a section and a group of its own, so that it goes if the symbol loses,
//! and with it whatever it imports. All the rest stays together.

use object::macho;
use orc_core::{Flags, Name};

use super::File;
use super::symbols::has;
use crate::input::{Binding, Contents, Input, Role, Section, Symbol, Text};

/// A section that is more strictly aligned than this stays whole, since every piece is padded.
const MOST_PADDING: u64 = 64;

/// A place in one of the input's sections.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Location {
    pub(super) section: u32,
    pub(super) offset: i64,
}

/// A part of one of the file's sections, other than the first part.
struct Piece {
    start: Location,
    /// Where the input's section for it starts. That is at the last aligned offset, which keeps
    /// everything in the piece as well aligned as it was.
    origin: i64,
    section: u32,
}

pub(super) struct Subsections {
    /// In ascending order.
    pieces: Vec<Piece>,
    /// The symbol for the start of the input's first section. The others follow.
    anchors: u32,
}

impl Subsections {
    /// Gives the symbols their sizes and each section a symbol, after dividing what is `divisible`.
    pub(super) fn divide(file: &File<'_>, input: &mut Input, divisible: bool) -> Self {
        let mut this = Self { pieces: Vec::new(), anchors: input.symbols.len() as u32 };
        let mut labels: Vec<_> = (input.symbols.iter().enumerate())
            .filter_map(|(index, symbol)| Some((Location::of(symbol)?, index)))
            .filter(|(at, _)| {
                let section = &input.sections[at.section as usize];
                at.section as usize <= file.sections.len()
                    && at.offset.cast_unsigned() < section.size
            })
            .collect();
        labels.sort_unstable();
        for labels in labels.chunk_by(|(a, _), (b, _)| a.section == b.section) {
            this.divide_section(file, input, labels, divisible);
        }
        for symbol in &mut input.symbols {
            if let Some(Location { section, offset }) = Location::of(symbol).map(|at| this.find(at))
            {
                symbol.binding = Binding::InSection { section, offset: offset.cast_unsigned() };
                symbol.section = Some(section);
            }
        }
        let nameless = Text::Made(Name::new(""));
        input.symbols.extend((0..input.sections.len() as u32).map(|section| {
            Symbol::new(nameless.clone(), Binding::InSection { section, offset: 0 })
        }));
        this
    }

    fn divide_section(
        &mut self,
        file: &File<'_>,
        input: &mut Input,
        labels: &[(Location, usize)],
        divisible: bool,
    ) {
        let number = labels[0].0.section;
        let whole = input.sections[number as usize].clone();
        let divisible = divisible
            && whole.is_loaded()
            && matches!(whole.role, Role::None | Role::Collected)
            && whole.align <= MOST_PADDING;
        let together = |(a, _): &(Location, _), &(b, next): &(Location, usize)| {
            *a == b || has(&file.symbols[next], macho::N_ALT_ENTRY)
        };
        let mut subsections = labels.chunk_by(together).peekable();
        let (mut current, mut origin, mut follows_weak) = (number, 0, false);
        while let Some(labels) = subsections.next() {
            let start = labels[0].0;
            let end = subsections.peek().map_or(whole.size as i64, |next| next[0].0.offset);
            for &(at, index) in labels {
                input.symbols[index].size = (end - at.offset) as u64;
            }
            let is_weak = divisible && is_replaceable(input, labels);
            if (is_weak || follows_weak) && start.offset > 0 {
                let previous = &mut input.sections[current as usize];
                *previous =
                    Section { group: previous.group, ..slice(&whole, origin, start.offset) };
                origin = start.offset & -(whole.align as i64);
                current = input.add_section(slice(&whole, origin, whole.size as i64));
                self.pieces.push(Piece { start, origin, section: current });
            }
            input.sections[current as usize].group = is_weak.then_some(current);
            follows_weak = is_weak;
        }
    }

    /// Where a place in one of the file's sections has gone.
    pub(super) fn find(&self, place: Location) -> Location {
        let before = &self.pieces[..self.pieces.partition_point(|piece| piece.start <= place)];
        match before.last().filter(|piece| piece.start.section == place.section) {
            Some(piece) => Location { section: piece.section, offset: place.offset - piece.origin },
            None => place,
        }
    }

    /// The symbol for the start of a section.
    pub(super) fn anchor(&self, section: u32) -> u32 {
        self.anchors + section
    }
}

impl Location {
    pub(super) fn of(symbol: &Symbol) -> Option<Self> {
        let Binding::InSection { section, offset } = symbol.binding else { return None };
        Some(Self { section, offset: offset.cast_signed() })
    }

    pub(super) fn plus(self, distance: i64) -> Self {
        Self { offset: self.offset.wrapping_add(distance), ..self }
    }
}

/// Whether nothing can refer to a subsection with these labels once they have lost to others.
fn is_replaceable(input: &Input, labels: &[(Location, usize)]) -> bool {
    // The assembler starts each section with a nameless label, and relocations prefer any other.
    let is_filler = |symbol: &&Symbol| input.text(&symbol.name).is_empty();
    let mut symbols =
        labels.iter().map(|&(_, index)| &input.symbols[index]).filter(|s| !is_filler(s)).peekable();
    symbols.peek().is_some() && symbols.all(|s| s.flags.is_some_and(|it| it.contains(Flags::WEAK)))
}

fn slice(whole: &Section, start: i64, end: i64) -> Section {
    let contents = match &whole.contents {
        Contents::InFile(all) => Contents::InFile(all.start + start as u32..all.start + end as u32),
        other => other.clone(),
    };
    Section { contents, size: (end - start) as u64, ..whole.clone() }
}
