//! What the JIT asks of a linker. The work on the bytes is in `image.rs`.

use std::sync::Arc;

use object::{Object as _, ObjectSection, ObjectSymbol, SymbolKind, SymbolScope};
use orc_jit::orc_core::{
    BoxError, Declaration, Error, Flags, Interface, Layer, Linker, Lookup, Name, Object,
    Responsibility, Result, Set,
};

use crate::image::{Image, Import};

/// Links position-independent x86-64 ELF objects, each into pages of its own.
#[derive(Default)]
pub(crate) struct SmallLinker {
    /// Every image holds a clone.
    census: Arc<()>,
}

impl SmallLinker {
    pub(crate) fn live_objects(&self) -> usize {
        Arc::strong_count(&self.census) - 1
    }

    /// Loads the object, and settles which of its symbols must come from elsewhere.
    fn load(
        &self,
        responsibility: &mut Responsibility,
        object: &Object,
    ) -> Result<Image, BoxError> {
        let file = parse(object)?;
        // Offer the weak definitions that we were not asked for. Any that lose become imports.
        let unasked: Vec<_> = definitions(&file)
            .filter(|it| it.flags.contains(Flags::WEAK) && !holds(responsibility, &it.name))
            .collect();
        responsibility.claim(unasked)?;

        let mut image = Image::load(&file, self.census.clone())?;
        for symbol in file.symbols().filter(|symbol| symbol.is_global()) {
            let (index, name) = (symbol.index(), Name::new(symbol.name_bytes()?));
            if symbol.is_undefined() {
                image.imports.push(Import { index, name, is_optional: symbol.is_weak() });
            } else if symbol.is_weak() && !holds(responsibility, &name) {
                image.imports.push(Import { index, name, is_optional: false });
            } else {
                image.exports.insert(name, index);
            }
        }
        Ok(image)
    }
}

impl Layer<Object> for SmallLinker {
    fn emit(&self, mut responsibility: Responsibility, object: Object) {
        // 1. Give every definition an address.
        let mut image = match self.load(&mut responsibility, &object) {
            Ok(image) => image,
            Err(error) => return responsibility.fail(error),
        };

        // 2. Publish those before waiting for any other, so that objects can need each other.
        let resolved = responsibility.resolve(|symbol| Some(image.export(&symbol.name)?.into()));
        let Ok(responsibility) = resolved else { return };

        // 3. Ask for the imports. That also keeps their code alive for as long as ours.
        let imports = image.imports.iter().fold(Lookup::new(), |lookup, import| {
            if import.is_optional {
                lookup.weak(&import.name)
            } else {
                lookup.required(&import.name)
            }
        });
        responsibility.lookup(imports, move |mut responsibility, found| {
            // 4. Relocate.
            if let Err(error) = image.finish(&found) {
                return responsibility.fail(error);
            }

            // 5. Hand over the constructors and the memory.
            for (priority, constructor) in image.constructors() {
                responsibility.on_start(priority, move || {
                    constructor();
                    Ok(())
                });
            }
            responsibility.keep(image);
            // If this fails, whoever is waiting has been told why.
            let _ = responsibility.emit();
        });
    }
}

impl Linker for SmallLinker {
    fn interface(&self, object: &Object) -> Result<Interface> {
        let file = parse(object)?;
        let mut interface = Interface::new(object.name());
        definitions(&file).for_each(|symbol| interface.declare(symbol));
        let mut names = file.sections().filter_map(|section| section.name().ok());
        if names.any(|name| name.starts_with(".init_array") || name.starts_with(".fini_array")) {
            interface.join(Set::Initializers);
        }
        Ok(interface)
    }

    fn imports(&self, object: &Object) -> Result<Lookup> {
        let file = parse(object)?;
        let undefined = file.symbols().filter(|symbol| symbol.is_undefined());
        let names = undefined.filter_map(|symbol| symbol.name_bytes().ok().map(Name::new));
        Ok(names.fold(Lookup::new(), Lookup::weak))
    }
}

fn holds(responsibility: &Responsibility, name: &Name) -> bool {
    responsibility.symbols().iter().any(|symbol| symbol.name == *name)
}

fn parse(object: &Object) -> Result<object::File<'_>> {
    object::File::parse(&**object.bytes()).map_err(|cause| Error::failed(object.name(), cause))
}

fn definitions<'a>(file: &'a object::File<'_>) -> impl Iterator<Item = Declaration> + 'a {
    let defined = file.symbols().filter(|symbol| symbol.is_global() && !symbol.is_undefined());
    defined.filter_map(|symbol| {
        let mut flags = Flags::empty();
        flags.set(Flags::EXPORTED, symbol.scope() == SymbolScope::Dynamic);
        flags.set(Flags::WEAK, symbol.is_weak());
        flags.set(Flags::CALLABLE, symbol.kind() == SymbolKind::Text);
        Some(Declaration::new(Name::new(symbol.name_bytes().ok()?), flags))
    })
}
