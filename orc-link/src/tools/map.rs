use std::fmt::{self, Write};

use orc_core::fork::Lock;
use orc_core::{Address, BoxError, Name, Value};

use crate::hooks::{EntryKind, Section, Symbol};
use crate::{Hook, Link, SectionKind, Stage, SymbolKind};

/// Records where everything goes, and displays it as a table for each object.
///
/// It is a record of links, which keeps those whose code has since been removed.
#[derive(Debug, Default)]
pub struct LinkMap {
    /// Each object's lowest address, and its table.
    objects: Lock<Vec<(Option<Address>, String)>>,
}

impl LinkMap {
    /// An empty map.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Hook for LinkMap {
    fn run(&self, stage: Stage, link: &mut Link) -> Result<(), BoxError> {
        if stage == Stage::AfterLoading {
            let mut table = Table { link, text: String::new() };
            table.write()?;
            let lowest = link.sections().filter_map(|section| section.address()).min();
            self.objects.lock().push((lowest, table.text));
        }
        Ok(())
    }
}

impl fmt::Display for LinkMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut objects = self.objects.lock().clone();
        objects.sort();
        writeln!(f, "{:>18} {:>10} {:>5}  {:<12} Name", "Address", "Size", "Align", "Kind")?;
        objects.iter().try_for_each(|(_, table)| write!(f, "\n{table}"))
    }
}

struct Table<'a> {
    link: &'a Link,
    text: String,
}

impl Table<'_> {
    fn write(&mut self) -> fmt::Result {
        let link = self.link;
        writeln!(self.text, "{}", link.object().name())?;
        let mut defined = vec![Vec::new(); link.sections().count()];
        let mut imports = Vec::new();
        for symbol in link.symbols().filter(|symbol| !symbol.name().is_empty()) {
            match symbol.section().map(|id| link.section(id)) {
                Some(section) if holds(section, symbol) => {
                    defined[section.id().index()].push(symbol)
                }
                _ if symbol.flags().is_some() && symbol.value().is_some() => imports.push(symbol),
                _ => {}
            }
        }
        let mut sections: Vec<_> = link.sections().filter(|section| section.size() > 0).collect();
        sections.sort_by_key(|section| (section.address().is_none(), section.address()));
        for section in sections {
            self.section(section, &mut defined[section.id().index()])?;
        }
        for entry in link.entries() {
            let kind = match entry.kind {
                EntryKind::Stub => "stub",
                EntryKind::Address => "got",
                EntryKind::ThreadLocal => "got-tls",
            };
            let name = Name::new(link.symbol(entry.symbol).name());
            self.row(&entry.address.to_string(), &entry.size, &"", kind, &name)?;
        }
        imports.into_iter().try_for_each(|symbol| {
            self.row(&place(symbol), &"", &"", "import", &Name::new(symbol.name()))
        })
    }

    fn section(&mut self, section: Section<'_>, symbols: &mut [Symbol<'_>]) -> fmt::Result {
        let kind = match section.kind() {
            SectionKind::Code => "code",
            SectionKind::Constants => "constants",
            SectionKind::Unwind => "unwind",
            SectionKind::Data => "data",
            SectionKind::ThreadLocal => "thread-local",
            SectionKind::Unloaded => return Ok(()),
        };
        let address = section.address().map(|address| address.to_string()).unwrap_or_default();
        self.row(&address, &section.size(), &section.align(), kind, &Name::new(section.name()))?;
        symbols.sort_by_key(|symbol| match symbol.value() {
            Some(Value::ThreadLocal(variable)) => variable.offset.into(),
            value => value.and_then(Value::address).map_or(0, Address::get),
        });
        symbols.iter().try_for_each(|&symbol| {
            let kind = if symbol.flags().is_some() { "  global" } else { "  local" };
            let name = format_args!("  {}", Name::new(symbol.name()));
            self.row(&place(symbol), &symbol.size(), &"", kind, &name)
        })
    }

    fn row(
        &mut self,
        address: &str,
        size: &dyn fmt::Display,
        align: &dyn fmt::Display,
        kind: &str,
        name: &dyn fmt::Display,
    ) -> fmt::Result {
        writeln!(self.text, "{address:>18} {size:>10} {align:>5}  {kind:<12} {name}")
    }
}

/// Whether `symbol` stands for its definition in `section`, and has not lost to another.
fn holds(section: Section<'_>, symbol: Symbol<'_>) -> bool {
    match (symbol.value(), section.address()) {
        // Its address is that of a stub.
        (Some(_), Some(_)) if symbol.kind() == SymbolKind::Indirect => true,
        (Some(Value::Address(at)), Some(start)) => (start..=start + section.size()).contains(&at),
        (Some(Value::ThreadLocal(_)), _) => section.kind() == SectionKind::ThreadLocal,
        _ => false,
    }
}

fn place(symbol: Symbol<'_>) -> String {
    match symbol.value() {
        Some(Value::ThreadLocal(variable)) => {
            format!("tls{}+{:#x}", variable.block, variable.offset)
        }
        Some(Value::Address(address) | Value::Indirect(address)) => address.to_string(),
        None => String::new(),
    }
}
