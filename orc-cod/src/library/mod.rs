//! Precompiled IR, loaded once and shared.

mod declarations;
mod error;
mod member;
mod symbols;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use error::IrLibraryError;
pub(crate) use error::missing;
pub(crate) use member::Member;
use orc_core::{Name, Result};
use orc_layers::Module;
use orc_layers::extract::{Contents, DebugInfo, Entry, GlobalKind, Linkage};
pub(crate) use symbols::{Definer, Place};

use self::declarations::Types;
use self::symbols::Symbols;
use crate::anatomy::is_function;
use crate::closure::Initializers;

/// Modules of precompiled IR, from which to take [closures](Self::closure) and
/// [specialisations](Self::specialize).
///
/// Clones share one library, any number of threads can use it at once, and use never changes it.
/// It keeps the modules as bitcode, and parses a body only when that is reached.
///
/// ```
/// use orc_cod::{IrLibrary, Variables};
/// use orc_layers::Module;
///
/// let library = IrLibrary::new([
///     Module::parse("declare i32 @one()  define i32 @two() { %x = call i32 @one()  ret i32 2 }")?,
///     Module::parse("define i32 @one() { ret i32 1 }  define i32 @three() { ret i32 3 }")?,
/// ])?;
/// let text = library.closure(["two"], Variables::default())?.to_text()?;
/// assert!(text.contains("define i32 @one()") && !text.contains("three"));
/// # Ok::<(), orc_core::Error>(())
/// ```
#[derive(Clone)]
pub struct IrLibrary(Arc<Shared>);

struct Shared {
    members: Vec<Member>,
    symbols: Symbols,
    types: OnceLock<Types>,
    initializers: OnceLock<Initializers>,
    load_time: Duration,
}

/// What errors call a library when none of its modules is to blame.
pub(crate) const ORIGIN: &str = "library";

impl IrLibrary {
    /// Loads `modules`, in the order of a linker's command line, with their debug information.
    ///
    /// # Errors
    ///
    /// If a module cannot be read, or [`Error::Duplicate`](orc_core::Error::Duplicate) if a name
    /// has two strong definitions.
    pub fn new(modules: impl IntoIterator<Item = Module>) -> Result<Self> {
        Self::with_debug_info(modules, DebugInfo::Keep)
    }

    /// The same, with a choice about debug information.
    pub fn with_debug_info(
        modules: impl IntoIterator<Item = Module>,
        debug_info: DebugInfo,
    ) -> Result<Self> {
        let start = Instant::now();
        let (mut members, mut symbols) = (Vec::new(), Symbols::default());
        for mut module in modules {
            members.push(Member::new(&mut module, debug_info)?);
            symbols.add(&members, &module)?;
        }
        let (types, initializers, load_time) = (OnceLock::new(), OnceLock::new(), start.elapsed());
        Ok(Self(Arc::new(Shared { members, symbols, types, initializers, load_time })))
    }

    /// How long it took to load.
    pub fn load_time(&self) -> Duration {
        self.0.load_time
    }

    /// The functions that it defines for others to call, once each, in order of definition.
    pub fn functions(&self) -> impl Iterator<Item = &Name> {
        let places = self.0.members.iter().enumerate().flat_map(|(module, member)| {
            member.source.outline.ids().map(move |id| Place { module, id })
        });
        let winners = places.filter(|&place| self.find(&self.entry(place).symbol) == Some(place));
        let entries = winners.map(|place| self.entry(place));
        entries.filter(|it| is_function(it) || it.kind == GlobalKind::Indirect).map(|it| &it.symbol)
    }

    pub(crate) fn members(&self) -> &[Member] {
        &self.0.members
    }

    pub(crate) fn entry(&self, place: Place) -> &Entry {
        &self.0.members[place.module].source.outline[place.id]
    }

    pub(crate) fn contents(&self, place: Place) -> Result<&Contents> {
        self.0.members[place.module].source.lease().contents(place.id)
    }

    pub(crate) fn definer(&self, name: &Name) -> Option<Definer> {
        self.0.symbols.get(name)
    }

    /// The definition of `name` in the IR.
    pub(crate) fn find(&self, name: &Name) -> Option<Place> {
        self.definer(name)?.place()
    }

    pub(crate) fn section(&self, name: &Name) -> &[Place] {
        self.0.symbols.section(name)
    }

    /// Whether other modules cannot refer to it.
    pub(crate) fn is_private(&self, place: Place) -> bool {
        matches!(self.entry(place).linkage, Linkage::Local | Linkage::Reserved)
    }

    /// The definition that a mention of `place` in its own module stands for.
    pub(crate) fn resolve(&self, place: Place) -> Option<Place> {
        if self.is_private(place) { Some(place) } else { self.find(&self.entry(place).symbol) }
    }

    pub(crate) fn initializers(&self) -> Result<&Initializers> {
        once(&self.0.initializers, || Initializers::of(self))
    }
}

/// Threads that come together each do the work, so that none waits and a `fork` catches no lock.
fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

impl std::fmt::Debug for IrLibrary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.members.iter().map(|member| member.source.name())).finish()
    }
}
