//! Giving a function behind a stub one address, inside its own object too.

use foldhash::HashMap;
use orc_core::{Flags, Responsibility};

use super::Link;
use crate::input::{Binding, SectionKind, Symbol, indices};
use crate::relocation::{Base, Operand};

impl Link {
    /// Makes all references to such functions, but for calls and unwind records, lead to the stubs.
    pub(super) fn point_at_stubs(
        self: Box<Self>,
        responsibility: Responsibility,
        then: fn(Box<Self>, Responsibility),
    ) {
        let declarations = responsibility.symbols().iter();
        let valued = declarations.filter(|it| !it.flags.contains(Flags::SIDE_EFFECTS_ONLY));
        let stubbed =
            valued.zip(&self.definitions).filter(|it| it.0.flags.contains(Flags::STUBBED));
        let bodies = stubbed.filter_map(|(_, body)| Some((*body)? as usize)).collect();
        self.find_elsewhere(responsibility, bodies, move |mut link, responsibility, found| {
            let stubs = found.into_iter().map(|(body, value)| {
                let stub =
                    Symbol::new(link.input.symbols[body].name.clone(), Binding::Bound(value));
                (body as u32, link.input.add_symbol(stub))
            });
            let stubs: Vec<_> = stubs.collect();
            if !stubs.is_empty() {
                link.replace_addresses(&stubs.into_iter().collect());
            }
            then(link, responsibility);
        });
    }

    fn replace_addresses(&mut self, stubs: &HashMap<u32, u32>) {
        let input = &mut self.input;
        let sections = input.sections.iter();
        for section in sections.filter(|it| it.is_loaded() && it.kind != SectionKind::Unwind) {
            let bytes = section.contents.bytes(&input.object);
            for relocation in &mut input.relocations[indices(&section.relocations)] {
                let Some(&stub) = stubs.get(&relocation.symbol) else { continue };
                let (row, offset) = (relocation.row, relocation.offset as usize);
                let is_branch = || {
                    row.base == Base::Place
                        && offset < bytes.len()
                        && input.arch.is_branch(bytes, offset, relocation.addend)
                };
                let is_call = section.kind == SectionKind::Code
                    && (row.operand == Operand::Callee || is_branch());
                if !is_call && row.operand != Operand::Size {
                    relocation.symbol = stub;
                }
            }
        }
    }
}
