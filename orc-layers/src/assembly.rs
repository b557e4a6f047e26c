//! What module-level assembly defines. Only the assembler can tell, so it is asked.

use llvm_sys::LLVMLinkage::{LLVMExternalLinkage, LLVMWeakAnyLinkage};
use object::{Object, ObjectComdat, ObjectSection, ObjectSymbol, SymbolKind, SymbolScope};
use orc_core::{Bytes, Declaration, Flags, Name};

use crate::llvm::{Ir, OwnedModule, Platform};
use crate::summary::Naming;
use crate::{Error, Level, LlvmCompiler, Target};

/// Whether `text` may have the assembler read a file. Its directives can be in either case.
pub(crate) fn reads_files(text: &[u8]) -> bool {
    [&b".incbin"[..], b".include"].iter().any(|directive| {
        text.windows(directive.len()).any(|word| word.eq_ignore_ascii_case(directive))
    })
}

/// Makes an object of the module's assembly, if it has any.
///
/// Assembly can give a global of the IR another name or binding, so the object has a placeholder
/// for each definition that the text may mention.
pub(crate) fn assemble(ir: Ir<'_>) -> Result<Option<Bytes>, Error> {
    let text = ir.assembly();
    if text.is_empty() {
        return Ok(None);
    }
    let outline = OwnedModule::empty()?;
    outline.enter(|outline| {
        outline.set_assembly(&text);
        let text = String::from_utf8_lossy(&text);
        for global in ir.globals().filter(|global| global.is_emitted() && !global.is_reserved()) {
            let name = String::from_utf8_lossy(global.name());
            if !name.is_empty() && text.contains(name.trim_start_matches('\u{1}')) {
                let as_it_is = global.is_local() || global.linkage() == LLVMExternalLinkage;
                let linkage = if as_it_is { global.linkage() } else { LLVMWeakAnyLinkage };
                outline.add_placeholder(global.name(), global.is_callable(), linkage);
            }
        }
        Ok(())
    })?;
    let (triple, host) = (ir.triple(), Target::host());
    let native = triple.is_empty() || Platform::of(&triple) == Platform::of(host.triple());
    let target = if native { host } else { Target::baseline(&triple) };
    LlvmCompiler::new(target, Level::O0).generate(outline, |_, _| None).map(Some)
}

/// The global symbols and the sections of an object.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) symbols: Vec<Declaration>,
    pub(crate) needs: Vec<Name>,
    /// As IR names them.
    pub(crate) sections: Vec<Vec<u8>>,
}

impl Contents {
    pub(crate) fn read(object: &[u8], naming: Naming) -> Result<Self, Error> {
        Self::try_read(object, naming).map_err(|error| Error::Diagnostic {
            message: format!("module-level assembly gives an unreadable object: {error}"),
        })
    }

    fn try_read(object: &[u8], naming: Naming) -> object::Result<Self> {
        let file = object::File::parse(object)?;
        let mut contents = Self::default();
        for section in file.sections().filter(|section| section.size() > 0) {
            let parts = section.segment_name_bytes()?.into_iter().chain([section.name_bytes()?]);
            contents.sections.push(parts.collect::<Vec<_>>().join(&b','));
        }
        let grouped: Vec<_> = file.comdats().flat_map(|group| group.sections()).collect();
        for symbol in file.symbols().filter(ObjectSymbol::is_global) {
            let name = naming.of_symbol(symbol.name_bytes()?);
            if !symbol.is_undefined() {
                let mut flags = Flags::empty();
                flags.set(Flags::EXPORTED, symbol.scope() == SymbolScope::Dynamic);
                let in_group = symbol.section_index().is_some_and(|index| grouped.contains(&index));
                flags.set(Flags::WEAK, symbol.is_weak() || in_group);
                flags.set(Flags::COMMON, symbol.is_common());
                flags.set(Flags::CALLABLE, symbol.kind() == SymbolKind::Text);
                let size = if symbol.is_common() { symbol.size() } else { 0 };
                let declare = |name| Declaration::new(name, flags).with_size(size);
                contents.symbols.extend(names_of(name.as_bytes()).into_iter().map(declare));
            } else if !symbol.is_weak() {
                contents.needs.push(name);
            }
        }
        Ok(contents)
    }
}

/// A default version, `name@@VERSION`, answers to both `name@VERSION` and `name`.
fn names_of(symbol: &[u8]) -> Vec<Name> {
    match symbol.windows(2).position(|pair| pair == b"@@") {
        Some(at) => {
            vec![Name::new([&symbol[..at], &symbol[at + 1..]].concat()), Name::new(&symbol[..at])]
        }
        None => vec![Name::new(symbol)],
    }
}
