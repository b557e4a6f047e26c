//! Which of an object's definitions are used, and which give way to others of the same name.

use foldhash::{HashMap, HashSet};
use orc_core::{Declaration, Flags, Lookup, Responsibility, SymbolState, Value};

use super::Link;
use crate::input::{Binding, SectionKind, Symbol, SymbolKind};

impl Link {
    /// Pairs the responsibility's symbols with the object's. Any other weak definition is claimed,
    /// and becomes an import if it loses; any other strong one stays private to the object.
    pub(super) fn match_definitions(
        &mut self,
        responsibility: &mut Responsibility,
    ) -> orc_core::Result<()> {
        let input = &self.input;
        let definitions = (0..).zip(&input.symbols).filter(|(_, s)| s.is_global_definition());
        // Unless something was discarded, or came from IR, they are in the same order.
        let mut expected = responsibility.symbols().iter().peekable();
        let mut unmatched = HashMap::default();
        for (index, symbol) in definitions {
            let name = input.text(&symbol.name);
            match expected.next_if(|declaration| declaration.name.as_bytes() == name) {
                Some(_) => self.definitions.push(Some(index)),
                None => drop(unmatched.insert(name, index)),
            }
        }
        let in_order = self.definitions.len();
        let mut pair = |unmatched: &mut HashMap<_, _>, declarations: &[Declaration]| {
            let valued =
                declarations.iter().filter(|d| !d.flags.contains(Flags::SIDE_EFFECTS_ONLY));
            self.definitions.extend(valued.map(|d| unmatched.remove(d.name.as_bytes())));
        };
        pair(&mut unmatched, &responsibility.symbols()[in_order..]);
        unmatched.retain(|_, index| input.symbols[*index as usize].is_weak());
        if unmatched.is_empty() {
            return Ok(());
        }

        let promised = responsibility.symbols().len();
        let extra = unmatched.values().map(|&index| &input.symbols[index as usize]);
        responsibility.claim(extra.map(|symbol| input.declaration(symbol)))?;
        pair(&mut unmatched, &responsibility.symbols()[promised..]);
        for index in unmatched.into_values().collect::<Vec<_>>() {
            let symbol = &mut self.input.symbols[index as usize];
            // Unlike a weak reference, this must be found.
            (symbol.binding, symbol.flags) = (Binding::Import, Some(Flags::empty()));
        }
        Ok(())
    }

    /// Binds the statics of templates and inline functions to the host's copies, if it has them.
    ///
    /// A program's definition would have replaced a shared library's. Ours comes too late for that,
    /// so the only way to have one copy is to use the library's.
    pub(super) fn unify_with_host(
        self: Box<Self>,
        responsibility: Responsibility,
        then: fn(Box<Self>, Responsibility),
    ) {
        let definitions = self.definitions.iter().flatten().map(|&index| index as usize);
        let shared: Vec<_> =
            definitions.filter(|&i| self.has_identity(&self.input.symbols[i])).collect();
        self.find_elsewhere(responsibility, shared, move |mut link, responsibility, found| {
            for (index, value) in found {
                link.input.symbols[index].binding = Binding::Bound(value);
            }
            then(link, responsibility);
        });
    }

    /// Goes on with those of the object's `symbols` whose names have a value in another dylib.
    pub(super) fn find_elsewhere(
        self: Box<Self>,
        responsibility: Responsibility,
        symbols: Vec<usize>,
        then: impl FnOnce(Box<Self>, Responsibility, Vec<(usize, Value)>) + Send + 'static,
    ) {
        if symbols.is_empty() {
            return then(self, responsibility, Vec::new());
        }
        let mut others = responsibility.dylib().search_order();
        others.retain(|(dylib, _)| dylib != responsibility.dylib());
        let names = symbols.iter().map(|&index| self.input.name(&self.input.symbols[index].name));
        let lookup = names.fold(Lookup::new(), Lookup::weak).within(others);
        responsibility.lookup(lookup.until(SymbolState::Declared), move |responsibility, found| {
            let found = symbols.into_iter().zip(found);
            let found = found.filter_map(|(index, symbol)| Some((index, symbol?.value()?)));
            then(self, responsibility, found.collect());
        });
    }

    /// Whether a program could tell two copies of the definition apart.
    fn has_identity(&self, symbol: &Symbol) -> bool {
        const VIRTUAL_TABLES: [&[u8]; 3] = [b"_ZTV", b"_ZTT", b"_ZTC"];
        symbol.kind == SymbolKind::Variable
            && symbol.flags == Some(Flags::EXPORTED | Flags::WEAK)
            && symbol.section.is_some_and(|s| self.input.sections[s as usize].group.is_some())
            && !VIRTUAL_TABLES
                .iter()
                .any(|prefix| self.input.text(&symbol.name).starts_with(prefix))
    }

    /// Unloads every group that had global definitions and has lost them all.
    pub(super) fn drop_lost_groups(&mut self) {
        let (sections, symbols) = (&mut self.input.sections, &self.input.symbols);
        let groups = |kept: bool| {
            let globals = symbols.iter().filter(|symbol| symbol.flags.is_some());
            let chosen =
                globals.filter(move |s| matches!(s.binding, Binding::InSection { .. }) == kept);
            chosen.filter_map(|symbol| sections[symbol.section? as usize].group)
        };
        let mut lost: HashSet<_> = groups(false).collect();
        if lost.is_empty() {
            return;
        }
        groups(true).for_each(|group| _ = lost.remove(&group));
        for section in sections.iter_mut().filter(|s| s.group.is_some_and(|g| lost.contains(&g))) {
            section.kind = SectionKind::Unloaded;
        }
    }

    pub(super) fn value_of(&self, symbol: u32) -> Option<Value> {
        self.input.symbols[symbol as usize].binding.value()
    }
}
