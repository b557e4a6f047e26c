//! The names by which programs fill and find a table that is collected across units.
//!
//! A compiler must foretell of a module what a linker will find in its object, so both ask here.

use crate::{Name, Set};

/// The sections that Darwin's compilers fill unasked. Every object has some, so they stay with it.
const DARWIN_ORDINARY: [&str; 21] = [
    "__text",
    "__text_cold",
    "__textcoal_nt",
    "__StaticInit",
    "__const",
    "__const_coal",
    "__cstring",
    "__ustring",
    "__literal4",
    "__literal8",
    "__literal16",
    "__gcc_except_tab",
    "__eh_frame",
    "__data",
    "__datacoal_nt",
    "__bss",
    "__common",
    "__mod_init_func",
    "__mod_term_func",
    "__thread_data",
    "__thread_bss",
];

/// What a symbol such as `__start_NAME` or `section$end$SEGMENT$section` stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableBound {
    /// The table, as [`Set::Named`] calls it.
    pub table: Name,
    /// Whether this is its start, and not its end.
    pub is_start: bool,
    /// Whether the symbol is defined even if no unit contributes to the table.
    pub always_exists: bool,
}

impl TableBound {
    /// The bound that `symbol` is, if it is one.
    pub fn of(symbol: &[u8]) -> Option<Self> {
        let after = |start: &[u8], end: &[u8]| match symbol.strip_prefix(start) {
            Some(rest) => Some((rest, true)),
            None => Some((symbol.strip_prefix(end)?, false)),
        };
        if let Some((table, is_start)) = after(b"__start_", b"__stop_") {
            return Some(Self { table: Name::new(table), is_start, always_exists: false });
        }
        let (place, is_start) = after(b"\x01section$start$", b"\x01section$end$")?;
        Some(Self { table: darwin_table(place, b'$')?, is_start, always_exists: true })
    }
}

impl Set {
    /// The set that a unit joins by referring to `symbol`, if that is a [`TableBound`].
    pub fn readers_of_bound(symbol: &[u8]) -> Option<Self> {
        TableBound::of(symbol).map(|bound| Self::Readers(bound.table))
    }

    /// The set that a unit joins by having `section`, if a [`TableBound`] can refer to that: a C
    /// identifier, or a `SEGMENT,section` of the program's own, which attributes may follow.
    pub fn contributors_to(section: &[u8]) -> Option<Self> {
        let is_identifier = !section.first()?.is_ascii_digit()
            && section.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let table = if is_identifier { Name::new(section) } else { darwin_table(section, b',')? };
        Some(Self::Named(table))
    }
}

fn darwin_table(place: &[u8], separator: u8) -> Option<Name> {
    let mut parts = place.split(|&byte| byte == separator).map(<[u8]>::trim_ascii);
    let (segment, section) = (parts.next()?, parts.next()?);
    let is_ordinary = DARWIN_ORDINARY.iter().any(|name| name.as_bytes() == section);
    (!is_ordinary).then(|| Name::new([segment, b",", section].concat()))
}
