//! Adding a loaded object to the totals, and telling the listeners.

use orc_core::Segment;

use super::Link;
use crate::input::SectionKind;
use crate::usage::{Announced, LinkedObject, MemoryUsage};

impl Link {
    pub(super) fn account(&mut self) {
        let entries = self.layout.segments[Segment::Code].staged.len() as u64 - self.layout.linkage;
        let mut usage = MemoryUsage { code: entries, data: 0 };
        for &(_, index) in &self.layout.order {
            let section = &self.input.sections[index as usize];
            let is_code = section.kind == SectionKind::Code;
            *if is_code { &mut usage.code } else { &mut usage.data } += section.size;
        }
        self.loaded.share = Some(self.settings.totals.add(usage));

        let Some(stopwatch) = &self.stopwatch else { return };
        let symbols = self.definitions.iter().flatten().filter_map(|&index| {
            let name = self.input.name(&self.input.symbols[index as usize].name);
            Some((name, self.value_of(index)?.address()?))
        });
        let (object, time) = (self.input.object.clone(), stopwatch.read());
        let linked = LinkedObject { object, symbols: symbols.collect(), usage, time };
        self.keep(Announced::new(linked, &self.settings.listeners));
    }
}
