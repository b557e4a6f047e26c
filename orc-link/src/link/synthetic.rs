//! What a static link takes from the C library's start files, because it differs for each module.

use orc_core::{Flags, Name};

use super::Link;
use crate::arch::{HandleArgument, Hole};
use crate::input::{
    Binding, Contents, Input, Phase, Relocation, Role, Section, SectionKind, Symbol, Text,
};

const HANDLE: &str = "__dso_handle";

/// An import that the linker defines by itself.
pub(super) enum Supplied {
    Handle,
    /// It registers a handler on behalf of the calling module, by passing the handle to `function`.
    Wrapper {
        function: &'static str,
        argument: HandleArgument,
    },
}

impl Supplied {
    pub(super) fn named(name: &[u8]) -> Option<Self> {
        let (function, argument) = match name {
            b"atexit" => ("__cxa_atexit", HandleArgument::ThirdAfterNull),
            b"at_quick_exit" => ("__cxa_at_quick_exit", HandleArgument::Second),
            b"pthread_atfork" => ("__register_atfork", HandleArgument::Fourth),
            b"_tlv_atexit" => ("__cxa_thread_atexit", HandleArgument::Third),
            _ => return (name == HANDLE.as_bytes()).then_some(Self::Handle),
        };
        Some(Self::Wrapper { function, argument })
    }
}

impl Link {
    /// Defines the imports that are [`Supplied`], and gives the object a handle if it needs one.
    pub(super) fn synthesize(&mut self) {
        let Self { input, handle, .. } = self;
        let mut need_handle = |input: &mut Input| *handle.get_or_insert_with(|| add_handle(input));
        for index in 0..input.symbols.len() {
            let symbol = &input.symbols[index];
            if symbol.binding != Binding::Import {
                continue;
            }
            let Some(supplied) = Supplied::named(input.text(&symbol.name)) else { continue };
            let handle = need_handle(input);
            let binding = match supplied {
                Supplied::Handle => input.symbols[handle as usize].binding,
                Supplied::Wrapper { function, argument } => {
                    add_wrapper(input, function, argument, handle)
                }
            };
            input.symbols[index] = Symbol::new(input.symbols[index].name.clone(), binding);
        }
        if input.sections.iter().any(has_destructors) {
            need_handle(input);
        }
    }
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
