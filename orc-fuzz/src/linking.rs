//! Linking files for a process that does not exist.

use std::sync::Arc;

use object::read::archive::ArchiveFile;
use orc_core::{
    Absolute, Address, Architecture, BoxError, Dylib, Executor, Flags, Generator, InPlace,
    Interface, Linker, Lookup, Name, Object, Result, Scope, Session, Set, Symbol, Unit,
};
use orc_link::tools::{Debugger, LinkMap, Profiler, Symbolizer};
use orc_link::{
    Archive, ArchiveGenerator, AssumedImports, DryRun, FileKind, ObjectLinker, universal_slice,
};

/// Too far for any short reference, so that it takes stubs and GOT entries.
const FAR: u64 = 8 << 30;

/// So far from the imports that an object which must be near both takes detours to one.
const STUB: Address = Address::new(1 << 40);

/// Does with `bytes` all that a linker would with a file of their kind, for each architecture.
pub fn link_file(bytes: &[u8]) {
    let file = Object::new("input", bytes.to_vec());
    for architecture in [Architecture::X86_64, Architecture::AArch64] {
        let file = universal_slice(&file, architecture).unwrap_or_else(|_| file.clone());
        match FileKind::of(file.bytes()) {
            Some(FileKind::SharedLibrary) => report(read_library(&file, architecture)),
            Some(FileKind::Archive) => report(link_archive(&file, architecture)),
            _ => report(link_object(&file, architecture)),
        }
    }
}

/// Writing a message demangles the input's names, which is parsing too.
fn report(outcome: Result<(), impl ToString>) {
    drop(outcome.map_err(|error| error.to_string()));
}

/// Links once plainly, and once with everything that is optional.
fn link_object(object: &Object, architecture: Architecture) -> Result<()> {
    let plain = Program::dry(DryRun::new(architecture), |linker| linker)?;
    let names = plain.add(object)?;
    report(plain.linker.imports(object).map(drop));
    report(plain.dylib.lookup_all(everything(&names)).map(drop));

    let (map, symbolizer) = (Arc::new(LinkMap::new()), Symbolizer::new());
    let watched = Program::dry(DryRun::new(architecture).with_gap(FAR), |linker| {
        (linker.with_shared_strings().with_hook(map.clone()))
            .with_hook(Arc::new(symbolizer.clone()))
            .with_hook(Arc::new(Debugger))
            .with_hook(Arc::new(Profiler))
    })?;
    let symbols = watched.link_behind_stubs(object)?;
    let places = symbols.iter().flatten().filter_map(|it| symbolizer.locate(it.address()?));
    places.for_each(|place| drop(place.to_string()));
    drop(map.to_string());
    Ok(())
}

fn link_archive(file: &Object, architecture: Architecture) -> Result<(), BoxError> {
    let directory = ArchiveFile::parse(&**file.bytes());
    let members = directory.iter().flat_map(ArchiveFile::members).map_while(Result::ok);
    // The members of a thin archive are files, and only those among the seeds are ours to read.
    if members.into_iter().any(|member| member.is_thin() && member.name().contains(&b'/')) {
        return Ok(());
    }
    let program = Program::dry(DryRun::new(architecture), |linker| linker)?;
    let archive = Archive::parse("./input", file.bytes().clone())?;
    let interfaces = archive.members().flatten().flat_map(|it| program.linker.interface(&it));
    let names: Vec<_> = interfaces.flat_map(|it| it.symbols().to_vec()).map(|it| it.name).collect();
    let generator = ArchiveGenerator::new(archive, Arc::clone(&program.linker))?;
    // SAFETY: a dry run calls nothing.
    unsafe { program.dylib.add_generator(generator) }?;
    program.dylib.lookup_all(everything(&names))?;
    Ok(())
}

fn read_library(file: &Object, architecture: Architecture) -> Result<(), BoxError> {
    let copy = tempfile::NamedTempFile::new()?;
    std::fs::write(&copy, file.bytes())?;
    // SAFETY: a dry run loads nothing.
    unsafe { DryRun::new(architecture).open_library(copy.path()) }?;
    Ok(())
}

fn everything(names: &[Name]) -> Lookup {
    let lookup = Lookup::new().with_members(Set::Initializers);
    names.iter().fold(lookup, |lookup, name| lookup.required(name))
}

/// A dylib whose code never runs in this process.
pub(crate) struct Program {
    dylib: Dylib,
    outside: Dylib,
    linker: Arc<dyn Linker>,
    _session: Session,
}

impl Program {
    /// A program that takes from `imports` what it does not define.
    ///
    /// # Safety
    ///
    /// The executor of `linker` must be fit to run whatever is linked, or run nothing.
    pub(crate) unsafe fn new(linker: ObjectLinker, imports: impl Generator) -> Result<Self> {
        let session = Session::with_dispatcher(Arc::new(InPlace));
        let [dylib, outside] = ["main", "outside"].map(|name| session.create_dylib(name));
        dylib.search_also(&outside, Scope::Exported)?;
        // SAFETY: the caller vouches for the executor.
        unsafe { outside.add_generator(imports) }?;
        Ok(Self { dylib, outside, linker: Arc::new(linker), _session: session })
    }

    fn dry(run: DryRun, configure: impl FnOnce(ObjectLinker) -> ObjectLinker) -> Result<Self> {
        let imports = AssumedImports::new(&run);
        let linker = ObjectLinker::with_executor(Arc::new(run));
        // SAFETY: a dry run calls nothing.
        unsafe { Self::new(configure(linker.with_hook(Arc::new(imports.clone()))), imports) }
    }

    /// Adds `object`, and looks up all that it defines.
    pub(crate) fn link(&self, object: &Object) -> Result<Vec<Option<Symbol>>> {
        self.dylib.lookup_all(everything(&self.add(object)?))
    }

    /// The same as for a lazy object, whose functions are known by the addresses of their stubs.
    fn link_behind_stubs(&self, object: &Object) -> Result<Vec<Option<Symbol>>> {
        let (plain, unit) = Arc::clone(&self.linker).unit(object.clone())?;
        let (mut interface, mut stubs) = (Interface::new(plain.origin()), Vec::new());
        plain.sets().iter().for_each(|set| interface.join(set.clone()));
        for mut symbol in plain.symbols().iter().cloned() {
            if symbol.flags.contains(Flags::CALLABLE) {
                symbol.flags |= Flags::STUBBED;
                stubs.push((symbol.name.clone(), Absolute::function(STUB)));
            }
            interface.declare(symbol);
        }
        // SAFETY: only a dry run links in this way.
        unsafe { self.outside.define_absolutes(stubs, None) }?;
        self.dylib.lookup_all(everything(&self.define(interface, unit)?))
    }

    fn add(&self, object: &Object) -> Result<Vec<Name>> {
        let (interface, unit) = Arc::clone(&self.linker).unit(object.clone())?;
        self.define(interface, unit)
    }

    fn define(&self, interface: Interface, unit: Box<dyn Unit>) -> Result<Vec<Name>> {
        let names = interface.symbols().iter().map(|symbol| symbol.name.clone()).collect();
        // SAFETY: whoever made this program vouched for its executor.
        unsafe { self.dylib.define(interface, unit) }?;
        Ok(names)
    }
}
