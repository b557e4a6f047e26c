//! Giving this process over to one program.
//!
//! The loader would have put the program first in every library's search for symbols. We get the
//! same effect by rewriting the words that it has filled in. The JIT's own code, and libraries that
//! only it uses, are left alone. Those that it shares with the program, such as the C library, are
//! given back at exit, before the JIT's own destructors run.

mod heap;
mod image;
mod load;

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use foldhash::HashMap;
use orc_core::fork::Lock;
use orc_core::{Absolute, Address, ExecutorError, Flags, LibraryReference, Name, Value};

use self::image::{Image, Reference, Word};
use self::load::Postponed;
use super::call::call;
use super::loader::{LIBGCC, SharedObject};
use super::{arch, errno};

const LIBC: &CStr = c"libc.so.6";
/// What a C++ compiler links with unasked. A program may use those that are loaded.
const RUNTIME: [&CStr; 3] = [c"libstdc++.so.6", c"libm.so.6", LIBGCC];

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("the process has been given to a program already")]
    Taken,
    #[error("{library} refers to {symbol}, which neither a library nor the program exports")]
    Undefined { library: String, symbol: Name },
    #[error("{library} cannot be bound to the program's {symbol}, because it is thread-local")]
    ThreadLocal { library: String, symbol: Name },
}

impl From<Refusal> for ExecutorError {
    fn from(refusal: Refusal) -> Self {
        Self::Other(Box::new(refusal))
    }
}

struct Program {
    /// Where its symbols are sought, in order.
    scope: Vec<SharedObject>,
    /// All its libraries, each after those that it depends on.
    libraries: Vec<Image>,
    /// Those of [`RUNTIME`] that it did not ask for. It may be a C program, whose own `read` or
    /// `log` must not reach them.
    assumed: Vec<Address>,
    /// Those that were loaded for it, in the same order.
    postponed: Vec<Postponed>,
}

static PROGRAM: OnceLock<Program> = OnceLock::new();

/// What is to be undone at exit.
#[derive(Default)]
struct Changes {
    /// How many of the postponed libraries have been started.
    started: usize,
    /// What the libraries that are shared with the JIT held before.
    words: Vec<(Word, u64)>,
}

static CHANGES: Lock<Changes> = Lock::new(Changes { started: 0, words: Vec::new() });

/// The objects that take the place of the global scope, if the process is a program's.
pub(super) fn scope() -> Option<&'static [SharedObject]> {
    PROGRAM.get().map(|program| &program.scope[..])
}

/// See [`orc_core::Executor::dedicate`], whose contract this has.
pub(super) unsafe fn dedicate(paths: &[PathBuf]) -> Result<Vec<LibraryReference>, ExecutorError> {
    if PROGRAM.get().is_some() {
        return Err(Refusal::Taken.into());
    }
    let preloaded = preloaded();
    let open = |name: &CString| SharedObject::already_loaded(name);
    let (mut scope, mut postponed) = (preloaded.iter().filter_map(open).collect(), Vec::new());
    if !paths.is_empty() {
        // SAFETY: as the caller promises.
        let loaded = unsafe { load::load(&preloaded, paths) }?;
        (scope, postponed) = (vec![loaded.0], loaded.1);
    }
    scope.extend(SharedObject::already_loaded(LIBC));

    let (mut images, mut libraries) = (Image::all(), Vec::new());
    scope.iter().for_each(|object| move_with_dependencies(object, &mut images, &mut libraries));
    let asked_for = libraries.len();
    for object in RUNTIME.into_iter().filter_map(SharedObject::already_loaded) {
        move_with_dependencies(&object, &mut images, &mut libraries);
        scope.push(object);
    }
    let assumed = libraries[asked_for..].iter().map(Image::identity).collect();
    postponed.sort_by_key(|it| libraries.iter().position(|image| image.identity() == it.library));
    let program = Program { scope, libraries, assumed, postponed };
    let references = program.libraries.iter().flat_map(|image| {
        // What was loaded before the placeholders has not been bound to one.
        let may_lack = !program.is_shared(image);
        program.replaceable(image).map(move |it| LibraryReference {
            name: Name::new(it.name),
            is_undefined: may_lack && is_undefined(&it),
        })
    });
    let references = references.collect();
    PROGRAM.set(program).map_err(|_| Refusal::Taken)?;
    // The program must not find the message of a failed search waiting for it.
    // SAFETY: `dlerror` has no preconditions.
    unsafe { libc::dlerror() };
    Ok(references)
}

/// The libraries that the user has put ahead of all others.
fn preloaded() -> Vec<CString> {
    let list = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let names = list.as_bytes().split(|byte| b" :".contains(byte)).filter(|it| !it.is_empty());
    let names = names.filter_map(|name| CString::new(name).ok());
    names.filter(|name| SharedObject::already_loaded(name).is_some()).collect()
}

/// The order is that in which the loader starts libraries: the last that is needed comes first.
fn move_with_dependencies(object: &SharedObject, from: &mut Vec<Image>, to: &mut Vec<Image>) {
    let Some(index) = from.iter().position(|it| it.identity() == object.interior()) else { return };
    let image = from.swap_remove(index);
    let needed: Vec<_> = image.needed().filter_map(SharedObject::already_loaded).collect();
    needed.iter().rev().for_each(|object| move_with_dependencies(object, from, to));
    to.push(image);
}

fn is_undefined(reference: &Reference<'_>) -> bool {
    reference.word().get() == load::placeholder().wrapping_add(reference.addend)
}

/// See [`orc_core::Executor::start_libraries`], whose contract this has.
pub(super) unsafe fn start(
    definitions: &[(Name, Absolute)],
    arguments: [usize; 3],
) -> Result<(), ExecutorError> {
    let Some(program) = PROGRAM.get() else { return Ok(()) };
    // SAFETY: as the caller promises. The handler is older than any of the program's, and so
    // runs after them.
    unsafe {
        let bindings = program.bindings(definitions)?;
        take_name(arguments);
        libc::atexit(finish);
        for (word, value, is_shared) in bindings {
            CHANGES.lock().words.extend(is_shared.then(|| (word, word.get())));
            word.set(value)?;
        }
        errno::clear();
        for library in &program.postponed {
            CHANGES.lock().started += 1;
            library.constructors().try_for_each(|function| call(function, arguments).map(drop))?;
        }
    }
    Ok(())
}

impl Program {
    /// Whether the JIT uses the library too.
    fn is_shared(&self, image: &Image) -> bool {
        self.postponed.iter().all(|it| it.library != image.identity())
    }

    /// Leaves out the thousands of templates that a running C++ library has its own copies of.
    fn replaceable<'a>(&self, image: &'a Image) -> impl Iterator<Item = Reference<'a>> + use<'a> {
        let is_shared = self.is_shared(image);
        let is_assumed = self.assumed.contains(&image.identity());
        image
            .references()
            .filter(move |it| !is_assumed || it.name.starts_with(b"_Z"))
            .filter(move |it| !(is_shared && is_inline(it.name, it.is_weak)))
    }

    /// Each word to change, its new value, and whether the JIT shares its library.
    ///
    /// # Safety
    ///
    /// The definitions must be the program's, and ready to run.
    unsafe fn bindings(
        &self,
        definitions: &[(Name, Absolute)],
    ) -> Result<Vec<(Word, u64, bool)>, ExecutorError> {
        let definitions: HashMap<_, _> =
            definitions.iter().map(|(name, it)| (name.as_bytes(), it)).collect();
        let mut bindings = Vec::new();
        for image in &self.libraries {
            let is_shared = self.is_shared(image);
            if is_shared && definitions.is_empty() {
                continue;
            }
            for reference in self.replaceable(image) {
                let culprits = || (image.name.clone(), Name::new(reference.name));
                let address = match definitions.get(reference.name) {
                    None if !is_shared && is_undefined(&reference) => {
                        let (library, symbol) = culprits();
                        return Err(Refusal::Undefined { library, symbol }.into());
                    }
                    None => continue,
                    // The library's copy of an inline variable is in use already.
                    Some(it)
                        if is_shared
                            && is_inline(reference.name, it.flags.contains(Flags::WEAK)) =>
                    {
                        continue;
                    }
                    Some(it) => match (it.value, reference.is_address) {
                        // SAFETY: as the caller promises.
                        (Value::Address(free), true) if is_shared && reference.name == b"free" => unsafe {
                            heap::guard(free)?
                        },
                        (Value::Address(address), true) => address,
                        (Value::Indirect(resolver), true) => {
                            // SAFETY: as the caller promises.
                            let chosen = unsafe { call(resolver, arch::resolver_arguments()) }?;
                            Address::new(chosen as u64)
                        }
                        _ => {
                            let (library, symbol) = culprits();
                            return Err(Refusal::ThreadLocal { library, symbol }.into());
                        }
                    },
                };
                let value = address.get().wrapping_add(reference.addend);
                bindings.push((reference.word(), value, is_shared));
            }
        }
        Ok(bindings)
    }
}

/// Whether this is one of many equal definitions, as C++ makes of templates and inline entities.
fn is_inline(name: &[u8], is_weak: bool) -> bool {
    let is_new_or_delete =
        [b"_Znw", b"_Zna", b"_Zdl", b"_Zda"].iter().any(|prefix| name.starts_with(*prefix));
    is_weak && name.starts_with(b"_Z") && !is_new_or_delete
}

/// Makes the C library's messages begin with `argv[0]`.
///
/// # Safety
///
/// These must be the arguments of `main`, and no other thread may be using the name.
unsafe fn take_name([count, vector, _]: [usize; 3]) {
    unsafe extern "C" {
        static mut program_invocation_name: *const c_char;
        static mut program_invocation_short_name: *const c_char;
    }
    if count > 0 {
        // SAFETY: as the caller promises. The strings are never freed.
        unsafe {
            let name = *std::ptr::with_exposed_provenance::<*const c_char>(vector);
            let slash = libc::strrchr(name, b'/'.into());
            program_invocation_name = name;
            program_invocation_short_name = if slash.is_null() { name } else { slash.add(1) };
        }
    }
}

extern "C" fn finish() {
    let Changes { started, words } = std::mem::take(&mut *CHANGES.lock());
    let started = PROGRAM.get().into_iter().flat_map(|it| it.postponed.iter().take(started).rev());
    // There is nobody left to tell of a failure.
    for destructor in started.flat_map(Postponed::destructors) {
        // SAFETY: whoever started the library vouched for its destructors.
        let _ = unsafe { call(destructor, [0; 3]) };
    }
    for (word, value) in words.into_iter().rev() {
        // SAFETY: this is what the loader had put there.
        let _ = unsafe { word.set(value) };
    }
}
