//! The symbols of this process and of shared libraries.

mod darwin;
mod support;

use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orc_core::{Absolute, Address, ExecutorError, Flags, Library, Name, Value};
use smallvec::SmallVec;

use super::loader::{LoadedSegments, Scope, SharedObject};
use super::{program, tls};

/// A name as the loader takes it.
#[derive(Clone, Copy)]
struct Query<'a> {
    name: &'a CStr,
    version: Option<&'a CStr>,
}

impl<'a> Query<'a> {
    /// Reads `name`, `name@VERSION` or `name@@VERSION`. No symbol has a NUL in its name.
    fn parse(text: &[u8], buffer: &'a mut SmallVec<[u8; 256]>) -> Option<Self> {
        buffer.clear();
        buffer.extend_from_slice(text);
        buffer.push(0);
        let Some(at) = text.iter().position(|&byte| byte == b'@') else {
            return Some(Self { name: CStr::from_bytes_with_nul(buffer).ok()?, version: None });
        };
        buffer[at] = 0;
        let (name, version) = buffer.split_at(at + 1);
        let version = version.strip_prefix(b"@").unwrap_or(version);
        let (name, version) = (CStr::from_bytes_with_nul(name), CStr::from_bytes_with_nul(version));
        Some(Self { name: name.ok()?, version: Some(version.ok()?) })
    }

    fn find_in(self, scope: Scope<'_>) -> Option<Address> {
        scope.find(self.name, self.version)
    }

    /// In a process that is a program's, this leaves out the libraries that only the JIT uses.
    fn find_globally(self) -> Option<Address> {
        match program::scope() {
            Some(objects) => objects.iter().find_map(|object| self.find_in(object.scope())),
            None => self.find_in(Scope::GLOBAL),
        }
    }
}

/// Asks `find` for each name, but substitutes the functions that JIT code must get from us.
fn find_each(
    names: &[Name],
    mut find: impl FnMut(Query<'_>) -> Result<Option<Address>, ExecutorError>,
) -> Result<Vec<Option<Address>>, ExecutorError> {
    let mut buffer = SmallVec::new();
    let mut one = |name: &Name| match Query::parse(name.as_bytes(), &mut buffer) {
        Some(query) => Ok(find(query)?.map(|it| support::replacement(query.name).unwrap_or(it))),
        None => Ok(None),
    };
    let found = names.iter().map(&mut one).collect();
    // The host must not find the message of a failed lookup waiting for it.
    // SAFETY: `dlerror` has no preconditions.
    unsafe { libc::dlerror() };
    found
}

/// Works out what kind of symbol lies at each address.
fn classify(addresses: Vec<Option<Address>>) -> Vec<Option<Absolute>> {
    let segments = std::cell::LazyCell::new(LoadedSegments::now);
    let classify = |address| match segments.holding(address) {
        Some(segment) if segment.is_executable => Absolute::function(address),
        Some(_) => Absolute::data(address),
        None => tls::host_variable(address).map_or(Absolute::data(address), |variable| Absolute {
            value: Value::ThreadLocal(variable),
            flags: Flags::EXPORTED,
        }),
    };
    addresses.into_iter().map(|address| address.map(classify)).collect()
}

/// The global scope, and behind it the runtime support.
pub(super) struct ProcessSymbols;

impl Library for ProcessSymbols {
    fn name(&self) -> Name {
        Name::new("<process>")
    }

    fn find(&self, names: &[Name]) -> Result<Vec<Option<Absolute>>, ExecutorError> {
        let find = |query: Query<'_>| match query.find_globally() {
            None => support::find(query),
            found => Ok(found),
        };
        find_each(names, find).map(classify)
    }
}

/// A shared library and its dependencies, which stay out of the process's global scope.
pub(super) struct SharedLibrary {
    name: Name,
    pub(super) object: SharedObject,
}

impl SharedLibrary {
    /// # Safety
    ///
    /// The library's constructors run now, and its destructors when it is dropped.
    pub(super) unsafe fn open(path: &Path) -> Result<Self, ExecutorError> {
        let error = |reason| ExecutorError::Library { path: path.to_owned(), reason };
        check_library(path)?;
        // SAFETY: as the caller promises.
        let object = unsafe { SharedObject::open(path) }.map_err(error)?;
        Ok(Self { name: Name::new(path.as_os_str().as_bytes()), object })
    }
}

/// Refuses what the loader would mistake for the program, wait for, or crash on.
pub(super) fn check_library(path: &Path) -> Result<(), ExecutorError> {
    check_file(path)
        .map_err(|reason| ExecutorError::Library { path: path.to_owned(), reason: reason.into() })
}

fn check_file(path: &Path) -> Result<(), &'static str> {
    use object::FileKind;
    use object::read::elf::{FileHeader, ProgramHeader};

    let name = path.as_os_str().as_bytes();
    if name.is_empty() {
        return Err("the name is empty");
    }
    // The loader searches for a bare name, and reports whatever cannot be read here.
    let (true, Ok(metadata)) = (name.contains(&b'/'), path.metadata()) else { return Ok(()) };
    if !metadata.is_file() {
        return Err("not a regular file");
    }
    let Ok(file) = std::fs::File::open(path).map(object::ReadCache::new) else { return Ok(()) };
    if matches!(
        FileKind::parse(&file),
        Ok(FileKind::MachO64 | FileKind::MachOFat32 | FileKind::MachOFat64)
    ) {
        return Err("it is a Mach-O library, which only macOS can load");
    }
    let endian = object::LittleEndian;
    let segments =
        object::elf::FileHeader64::parse(&file).and_then(|it| it.program_headers(endian, &file));
    let mut ranges = segments.unwrap_or_default().iter().map(|segment| segment.file_range(endian));
    if ranges.any(|(offset, size)| size > 0 && offset.saturating_add(size) > metadata.len()) {
        return Err("the file is truncated");
    }
    Ok(())
}

impl Library for SharedLibrary {
    fn name(&self) -> Name {
        self.name.clone()
    }

    fn find(&self, names: &[Name]) -> Result<Vec<Option<Absolute>>, ExecutorError> {
        let segments = LoadedSegments::now();
        let object_at = |address| segments.holding(address).map(|segment| segment.object);
        let this = object_at(self.object.interior());
        let is_libc = this == object_at(support::inside_libc());
        let find = |query: Query<'_>| {
            let Some(address) = query.find_in(self.object.scope()) else { return Ok(None) };
            // The library's own functions are what the user asked for. Anything else must be the
            // definition that the rest of the process uses: the program may hold the live copy of
            // `environ` or `std::cout`, and `malloc` may be interposed.
            let is_own_function = !is_libc
                && (segments.holding(address))
                    .is_some_and(|segment| segment.is_executable && Some(segment.object) == this);
            let shared = if is_own_function { None } else { query.find_globally() };
            Ok(shared.or(Some(address)))
        };
        find_each(names, find).map(classify)
    }
}
