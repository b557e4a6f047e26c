//! What a static link takes from the C library's start files, because it differs for each module.

use orc_core::{Flags, Name};

use super::Link;
use crate::arch::{HandleArgument, Hole};
use crate::input::{
    Binding, Contents, Input, Phase, Relocation, Role, Section, SectionKind, Symbol, Text,
};

const HANDLE: &str = "__dso_handle";

/// Functions that register a handler on behalf of the calling module, and what they come down to.
const WRAPPERS: [(&str, &str, HandleArgument); 4] = [
    ("atexit", "__cxa_atexit", HandleArgument::ThirdAfterNull),
    ("at_quick_exit", "__cxa_at_quick_exit", HandleArgument::Second),
    ("pthread_atfork", "__register_atfork", HandleArgument::Fourth),
    ("_tlv_atexit", "__cxa_thread_atexit", HandleArgument::Third),
];

impl Link {
    pub(super) fn synthesize(&mut self) {
        self.handle = synthesize(&mut self.input);
    }
}

/// Defines the imports that the linker supplies, and returns the handle if the object needs one.
pub(super) fn synthesize(input: &mut Input) -> Option<u32> {
    let mut handle = None;
    let mut need_handle = |input: &mut Input| *handle.get_or_insert_with(|| add_handle(input));
    for index in 0..input.symbols.len() {
        if input.symbols[index].binding != Binding::Import {
            continue;
        }
        let name = input.text(&input.symbols[index].name);
        let wrapper = WRAPPERS.iter().find(|(wrapper, ..)| wrapper.as_bytes() == name);
        let binding = if let Some(&(_, function, argument)) = wrapper {
            let handle = need_handle(input);
            add_wrapper(input, function, argument, handle)
        } else if name == HANDLE.as_bytes() {
            let handle = need_handle(input);
            input.symbols[handle as usize].binding
        } else {
            continue;
        };
        input.symbols[index] = Symbol::new(input.symbols[index].name.clone(), binding);
    }
    if input.sections.iter().any(has_destructors) {
        need_handle(input);
    }
    handle
}

fn has_destructors(section: &Section) -> bool {
    let (Role::Pointers { phase, .. } | Role::Fragment(phase)) = section.role else { return false };
    section.is_loaded() && matches!(phase, Phase::Destroy { .. })
}

fn add_handle(input: &mut Input) -> u32 {
    let name = Text::Made(Name::new(HANDLE));
    let section =
        input.add_section(Section::new(name.clone(), SectionKind::Data, Contents::Zeros, 8, 8));
    input.add_symbol(Symbol::new(name, Binding::InSection { section, offset: 0 }))
}

fn add_wrapper(
    input: &mut Input,
    function: &str,
    argument: HandleArgument,
    handle: u32,
) -> Binding {
    let name = Text::Made(Name::new(function));
    let import =
        Symbol { flags: Some(Flags::empty()), ..Symbol::new(name.clone(), Binding::Import) };
    let operands = [handle, input.add_symbol(import)];
    let template = input.arch.pass_handle(argument);
    let (contents, size) = (Contents::Made(template.code.into()), template.code.len() as u64);
    let section = input.add_section(Section::new(name, SectionKind::Code, contents, size, 16));
    for &Hole { row, offset, addend, operand } in template.holes {
        input
            .add_relocation(section, Relocation { row, offset, symbol: operands[operand], addend });
    }
    Binding::InSection { section, offset: 0 }
}
