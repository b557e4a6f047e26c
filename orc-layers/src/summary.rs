//! What a module's object will define and need, worked out without compiling it.

use std::collections::HashSet;
use std::sync::LazyLock;

use llvm_sys::LLVMLinkage::*;
use orc_core::{Declaration, Flags, Interface, Name, Set, Signature, ValueType};
use smallvec::SmallVec;

use crate::llvm::{Attribute, Function, Global, Ir, Kind, Platform};
use crate::{Error, assembly};

/// Sections whose contents run at start or end. A priority may follow the name, after a dot.
const INITIALIZER_SECTIONS: [&str; 9] = [
    ".preinit_array",
    ".init_array",
    ".fini_array",
    ".ctors",
    ".dtors",
    ".init",
    ".fini",
    "__DATA,__mod_init_func",
    "__DATA,__mod_term_func",
];

/// Starts a name in IR that goes into the object as it is.
const VERBATIM: u8 = 1;

/// It is stored in caches: a change to it is one to their format.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Summary {
    symbols: SmallVec<[Declaration; 1]>,
    sets: Vec<Set>,
    needs: Vec<Name>,
    /// Whether all that may also depend on files that its assembly reads. If so, it is not stored.
    #[serde(skip)]
    pub(crate) reads_files: bool,
}

impl Summary {
    pub(crate) fn of(ir: Ir<'_>) -> Result<Self, Error> {
        let naming = Naming::of(ir);
        let mut summary = Self::default();
        ir.globals().for_each(|global| summary.add_global(global, naming));
        if let Some(object) = assembly::assemble(ir)? {
            summary.add_assembly(&object, naming)?;
            summary.reads_files = assembly::reads_files(&ir.assembly());
        }
        Ok(summary)
    }

    pub(crate) fn interface(&self, origin: &Name) -> Interface {
        let mut interface = Interface::new(origin);
        self.symbols.iter().for_each(|symbol| interface.declare(symbol.clone()));
        self.sets.iter().for_each(|set| interface.join(set.clone()));
        interface
    }

    pub(crate) fn needs(&self) -> &[Name] {
        &self.needs
    }

    fn add_global(&mut self, global: Global<'_>, naming: Naming) {
        let name = global.name();
        if global.is_reserved() {
            if matches!(name, b"llvm.global_ctors" | b"llvm.global_dtors") && global.size() > 0 {
                self.sets.push(Set::Initializers);
            }
        } else if global.is_emitted() {
            self.add_section(global.section());
            if !naming.is_local(global) {
                self.symbols.push(declare(global, naming.of_global(name)));
            }
        } else if !name.is_empty() {
            self.sets.extend(Set::readers_of_bound(name));
            if global.linkage() != LLVMExternalWeakLinkage {
                self.needs.push(naming.of_global(name));
            }
        }
    }

    fn add_section(&mut self, name: &[u8]) {
        let runs = |section: &&str| {
            matches!(name.strip_prefix(section.as_bytes()), Some([] | [b'.' | b',', ..]))
        };
        let set = if INITIALIZER_SECTIONS.iter().any(runs) {
            Some(Set::Initializers)
        } else {
            Set::contributors_to(name)
        };
        if self.sets.last() != set.as_ref() {
            self.sets.extend(set);
        }
    }

    fn add_assembly(&mut self, object: &[u8], naming: Naming) -> Result<(), Error> {
        let contents = assembly::Contents::read(object, naming)?;
        contents.sections.iter().for_each(|name| self.add_section(name));
        let mut defined: HashSet<_> =
            self.symbols.iter().map(|symbol| symbol.name.clone()).collect();
        self.symbols.extend(
            contents.symbols.into_iter().filter(|symbol| defined.insert(symbol.name.clone())),
        );
        self.needs.extend(contents.needs);
        self.needs.retain(|name| defined.insert(name.clone()));
        Ok(())
    }
}

fn declare(global: Global<'_>, name: Name) -> Declaration {
    let mut flags = match global.linkage() {
        LLVMCommonLinkage => Flags::COMMON,
        LLVMLinkOnceAnyLinkage
        | LLVMLinkOnceODRLinkage
        | LLVMWeakAnyLinkage
        | LLVMWeakODRLinkage => Flags::WEAK,
        _ if global.is_in_shared_group() => Flags::WEAK,
        _ => Flags::empty(),
    };
    flags.set(Flags::EXPORTED, !global.is_hidden());
    flags.set(Flags::CALLABLE, global.is_callable());
    let mut declaration = Declaration::new(name, flags);
    if flags.contains(Flags::COMMON) {
        // An empty one is given a byte, so that it has an address of its own.
        declaration.size = global.size().max(1);
    }
    declaration.signature = global.as_function().and_then(signature);
    declaration
}

/// The function's signature, which is opaque unless it can only have come from the same signature in C.
///
/// Front ends lower a structure to vectors, odd integers, aggregates or marked pointers. A caller
/// who names the structure is right, and must not be refused for it.
fn signature(function: Function<'_>) -> Option<Signature> {
    static LOWERED: LazyLock<[Attribute; 9]> = LazyLock::new(|| {
        [
            "sret",
            "byval",
            "byref",
            "inalloca",
            "inreg",
            "nest",
            "swiftself",
            "swiftasync",
            "swifterror",
        ]
        .map(Attribute::named)
    });
    let is_plain = |value| match value {
        ValueType::Integer(bits) => matches!(bits, 1 | 8 | 16 | 32 | 64 | 128),
        other => other != ValueType::Other,
    };
    let faithful = function.has_c_convention()
        && function.parameters().chain([function.result()]).all(is_plain)
        && !LOWERED.iter().any(|&attribute| function.any_parameter_has(attribute));
    if !faithful {
        return function.prototype().as_deref().map(Signature::opaque);
    }
    let signature =
        Signature::new(function.parameters(), function.result(), function.is_variadic());
    // A caller widens these, with or without their sign.
    let is_narrow = |value: &ValueType| matches!(value, ValueType::Integer(8 | 16));
    let prototype = signature.parameters().iter().any(is_narrow).then(|| function.prototype());
    Some(prototype.flatten().as_deref().into_iter().fold(signature, Signature::with_prototype))
}

/// Turns names in IR and in objects into those that lookups use, which are the names of C.
#[derive(Clone, Copy)]
pub(crate) struct Naming {
    /// If so, objects have an underscore before each name.
    is_mach_o: bool,
}

impl Naming {
    pub(crate) fn of(ir: Ir<'_>) -> Self {
        Self::for_triple(&ir.triple())
    }

    pub(crate) fn for_triple(triple: &str) -> Self {
        let is_mach_o = match triple {
            "" => cfg!(target_vendor = "apple"),
            triple => Platform::of(triple).is_mach_o(),
        };
        Self { is_mach_o }
    }

    /// Whether other objects will have no name for a definition.
    pub(crate) fn is_local(self, global: Global<'_>) -> bool {
        // For Mach-O, LLVM makes a weak alias local to its object.
        let is_weak_alias =
            || global.kind() == Kind::Alias && global.linkage() != LLVMExternalLinkage;
        global.is_local() || global.name().is_empty() || (self.is_mach_o && is_weak_alias())
    }

    pub(crate) fn of_global(self, name: &[u8]) -> Name {
        match name {
            [VERBATIM, symbol @ ..] => self.of_symbol(symbol),
            _ => Name::new(name),
        }
    }

    /// The opposite of [`of_symbol`](Self::of_symbol).
    pub(crate) fn symbol(self, name: &[u8]) -> Vec<u8> {
        match name {
            [VERBATIM, symbol @ ..] => symbol.into(),
            _ if self.is_mach_o => [b"_", name].concat(),
            _ => name.into(),
        }
    }

    pub(crate) fn of_symbol(self, symbol: &[u8]) -> Name {
        match symbol {
            _ if !self.is_mach_o => Name::new(symbol),
            [b'_', name @ ..] => Name::new(name),
            _ => Name::new([&[VERBATIM], symbol].concat()),
        }
    }
}
