//! Shared libraries that say which symbols they offer, or want to know when they are done with.
//!
//! `include/orc_runtime.h` is the protocol.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use foldhash::HashMap;
use orc_core::fork::{self, Lock};
use orc_core::{Absolute, Address, ExecutorError, ExitScope, Library, Name};

use super::call::call;
use super::exit::Scope;
use super::loader::SharedObject;

const INIT: &CStr = c"orc_runtime_init";
const DESTROY: &CStr = c"orc_runtime_destroy";
const VERSION: u32 = 1;

type Symbols = HashMap<Name, Absolute>;
type Define = unsafe extern "C" fn(*mut Registry, *const c_char, *const c_void);

/// `orc_registry`, followed by what C does not see.
#[repr(C)]
struct Registry {
    version: u32,
    define_function: Define,
    define_data: Define,
    symbols: Symbols,
    /// The first mistake that the library made.
    mistake: Option<String>,
}

unsafe extern "C" fn define<const IS_FUNCTION: bool>(
    registry: *mut Registry,
    name: *const c_char,
    address: *const c_void,
) {
    // SAFETY: the header asks for the registry that was passed, from one thread at a time, and for
    // a string that ends with a zero.
    let (registry, name) =
        unsafe { (&mut *registry, (!name.is_null()).then(|| CStr::from_ptr(name))) };
    let symbol = if IS_FUNCTION { Absolute::function } else { Absolute::data };
    let mistake = match name.map(|name| Name::new(name.to_bytes())) {
        None => "it defined a symbol with no name".into(),
        Some(name) if address.is_null() => format!("it defined `{name}` as a null pointer"),
        Some(name) if registry.symbols.contains_key(&name) => format!("it defined `{name}` twice"),
        Some(name) => {
            registry.symbols.insert(name, symbol(Address::from_ptr(address)));
            return;
        }
    };
    registry.mistake.get_or_insert(mistake);
}

/// One library, which all JITs of the process share. Its functions run under the lock, so that one
/// user's `destroy` never overlaps the next one's `init`.
#[derive(Default)]
struct Runtime(Mutex<Use>);

#[derive(Default)]
struct Use {
    users: usize,
    symbols: Option<Arc<Symbols>>,
    /// Calls `destroy` when it is dropped or the process exits, whichever is first.
    ending: Option<Scope>,
}

/// By the address of one of the two functions.
static RUNTIMES: Lock<BTreeMap<Address, Weak<Runtime>>> = Lock::new(BTreeMap::new());

impl Runtime {
    fn at(function: Address) -> Arc<Self> {
        let mut runtimes = RUNTIMES.lock();
        runtimes.retain(|_, runtime| runtime.strong_count() > 0);
        let runtime = runtimes.get(&function).and_then(Weak::upgrade).unwrap_or_default();
        runtimes.insert(function, Arc::downgrade(&runtime));
        runtime
    }

    fn with_use<R>(&self, work: impl FnOnce(&mut Use) -> R) -> R {
        fork::uninterrupted(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

/// One user's hold on a library that follows the protocol.
struct RuntimeLibrary<L> {
    runtime: Arc<Runtime>,
    /// What `init` defined, if there is one.
    symbols: Option<Arc<Symbols>>,
    library: L,
}

/// Starts `library`, which was loaded from `path` as `object`, if it follows the protocol.
///
/// # Safety
///
/// Its two functions must have the types in the header, and be safe to run.
pub(super) unsafe fn start<L: Library>(
    library: L,
    object: impl FnOnce(&L) -> &SharedObject,
    path: &Path,
) -> Result<Arc<dyn Library>, ExecutorError> {
    let object = object(&library);
    let (init, destroy) = (object.find_own(INIT), object.find_own(DESTROY));
    let Some(runtime) = init.or(destroy).map(Runtime::at) else { return Ok(Arc::new(library)) };
    let symbols = runtime.with_use(|state| {
        if state.users == 0 {
            // SAFETY: as the caller promises, and no object lies at the runtime's address.
            *state = unsafe { Use::begin(init, destroy, Address::from_ptr(&*runtime)) }?;
        }
        state.users += 1;
        Ok(state.symbols.clone())
    });
    let symbols = symbols.map_err(|reason| ExecutorError::Library { path: path.into(), reason })?;
    Ok(Arc::new(RuntimeLibrary { runtime, symbols, library }))
}

impl Use {
    /// # Safety
    ///
    /// As for [`start`], and `handle` must be no object's.
    unsafe fn begin(
        init: Option<Address>,
        destroy: Option<Address>,
        handle: Address,
    ) -> Result<Self, String> {
        // SAFETY: as the caller promises.
        let registry = init.map(|init| unsafe { run_init(init) }).transpose()?;
        // Being newer than the library's own exit handlers, `destroy` runs before them.
        // SAFETY: as the caller promises, and the library stays until the scope has gone.
        let end = |destroy| unsafe {
            let scope = Scope::new(handle);
            let deferred = scope.defer(destroy).and_then(|()| scope.confirm());
            deferred.map(|()| scope).map_err(|error| error.to_string())
        };
        let ending = destroy.map(end).transpose()?;
        // After a mistake the library believes that it has been started, and is destroyed.
        let symbols = registry.map(|it| it.mistake.map_or(Ok(Arc::new(it.symbols)), Err));
        Ok(Self { users: 0, symbols: symbols.transpose()?, ending })
    }
}

/// # Safety
///
/// As for [`start`].
unsafe fn run_init(init: Address) -> Result<Registry, String> {
    let mut registry = Registry {
        version: VERSION,
        define_function: define::<true>,
        define_data: define::<false>,
        symbols: Symbols::default(),
        mistake: None,
    };
    // SAFETY: as the caller promises.
    let status = unsafe { call(init, [(&raw mut registry).expose_provenance(), 0, 0]) };
    match status.map_err(|error| error.to_string())? as c_int {
        0 => Ok(registry),
        status => Err(format!("{} returned {status}", INIT.to_string_lossy())),
    }
}

impl<L: Library> Library for RuntimeLibrary<L> {
    fn name(&self) -> Name {
        self.library.name()
    }

    fn find(&self, names: &[Name]) -> Result<Vec<Option<Absolute>>, ExecutorError> {
        match &self.symbols {
            Some(symbols) => Ok(names.iter().map(|name| symbols.get(name).copied()).collect()),
            None => self.library.find(names),
        }
    }
}

impl<L> Drop for RuntimeLibrary<L> {
    fn drop(&mut self) {
        self.runtime.with_use(|state| {
            state.users -= 1;
            if state.users == 0 {
                state.ending = None;
            }
        });
    }
}

/// Whether the file at `path` exports either function.
#[cfg(target_os = "linux")]
pub(super) fn follows_protocol(path: &Path) -> bool {
    use object::read::elf::{FileHeader, SectionHeader};

    let endian = object::LittleEndian;
    let search = || {
        let file = object::ReadCache::new(std::fs::File::open(path).ok()?);
        let sections =
            object::elf::FileHeader64::parse(&file).ok()?.sections(endian, &file).ok()?;
        let names = sections.section_by_name(endian, b".dynstr")?.1.data(endian, &file).ok()?;
        let find =
            |name: &CStr| memchr::memmem::find(names, &[&[0], name.to_bytes_with_nul()].concat());
        find(INIT).or_else(|| find(DESTROY))
    };
    // Opening a pipe would wait for ever.
    path.is_file() && search().is_some()
}
