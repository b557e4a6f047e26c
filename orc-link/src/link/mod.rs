//! The link of one object, from its bytes to emitted symbols.
//!
//! Each function below is a stage. It ends by calling the next, at once or when a lookup has been
//! answered; no thread waits in between.

mod account;
mod collected;
mod definitions;
mod imports;
mod indirect;
mod layout;
mod linkage;
mod placement;
mod relocate;
mod startup;
mod strings;
mod stubbed;
mod survey;
mod synthetic;
mod unwind;

use std::sync::Arc;

pub(crate) use collected::Collections;
pub(crate) use imports::imports_of;
use orc_core::{
    Address, Allocation, ExitScope, Registration, Resolved, Resource, Responsibility,
    ThreadLocalBlock, WeakCode,
};
use smallvec::SmallVec;
pub(crate) use startup::Destructors;
pub(crate) use strings::SharedStrings;

use crate::error::Result;
use crate::hooks::{self, Stage};
use crate::input::Input;
use crate::linker::Settings;
use crate::usage::{Lap, Share, Stopwatch};

/// One object on its way into a process, as a [`Hook`](crate::Hook) sees it.
pub struct Link {
    pub(crate) settings: Arc<Settings>,
    pub(crate) input: Input,
    pub(crate) stage: Stage,
    /// For each of the responsibility's symbols that has a value, the object's that defines it.
    definitions: SmallVec<[Option<u32>; 2]>,
    /// The symbol that stands for the object in the C library's lists of handlers.
    handle: Option<u32>,
    survey: survey::Survey,
    layout: layout::Layout,
    contributions: Vec<collected::Contribution>,
    bounds: Vec<collected::Bound>,
    indirect: Vec<indirect::Stubs>,
    /// Listed only if strings are shared.
    literals: Vec<strings::Literal>,
    /// Only if there are listeners.
    stopwatch: Option<Stopwatch>,
    /// What will be written: every section that has contents, and then relocated.
    pub(crate) image: Vec<u8>,
    /// Listed only if there are hooks.
    pub(crate) entries: Vec<hooks::Entry>,
    pub(crate) code: Address,
    thread_locals: Option<Box<dyn ThreadLocalBlock>>,
    pub(crate) loaded: Loaded,
}

/// What a linked object owns. The fields are dropped in this order, the memory last.
#[derive(Default)]
pub(crate) struct Loaded {
    exit_scope: Option<Arc<dyn ExitScope>>,
    pub(crate) registrations: SmallVec<[Registration; 1]>,
    share: Option<Share>,
    memory: Option<Box<dyn Allocation>>,
}

impl Resource for Loaded {
    fn adopted(&self, owner: &WeakCode) {
        if let Some(scope) = &self.exit_scope {
            scope.belongs_to(owner.clone());
        }
    }

    fn finalize(&mut self) {
        self.exit_scope = None;
    }
}

/// Unwraps the result of a step, or fails the responsibility and leaves the stage.
macro_rules! attempt {
    ($responsibility:ident, $step:expr) => {
        match $step {
            Ok(value) => value,
            Err(error) => return $responsibility.fail(error),
        }
    };
}

/// Settles which of the object's definitions count.
pub(crate) fn start(settings: Arc<Settings>, mut responsibility: Responsibility, input: Input) {
    let mut link = Link::new(settings, input);
    let span = link.span();
    attempt!(responsibility, link.match_definitions(&mut responsibility));
    drop(span);
    link.unify_with_host(responsibility, |link, responsibility| {
        link.point_at_stubs(responsibility, prepare);
    });
}

/// Works out what the object needs, and asks, without waiting, where the imports are that it
/// must be near.
fn prepare(mut link: Box<Link>, responsibility: Responsibility) {
    let span = link.span();
    link.drop_lost_groups();
    attempt!(responsibility, link.run_hooks(Stage::BeforeLayout));
    link.set_strings_aside();
    link.synthesize();
    attempt!(responsibility, link.survey());
    attempt!(responsibility, link.find_collections(&responsibility));
    drop(span);
    link.await_predecessors(responsibility, |link, responsibility| {
        link.probe_imports(responsibility, allocate);
    });
}

/// Takes memory within reach of the imports known so far, and publishes the object's addresses.
fn allocate(mut link: Box<Link>, responsibility: Responsibility) {
    let span = link.span();
    attempt!(responsibility, link.lay_out());
    attempt!(responsibility, link.place());
    attempt!(responsibility, link.run_hooks(Stage::AfterAllocation));
    let mut values = link.definitions.iter().map(|symbol| link.value_of((*symbol)?));
    // An error means that the symbols have failed, and that their lookups have been told.
    let resolved = responsibility.resolve(|_| values.next().flatten());
    drop((values, span));
    let Ok(responsibility) = resolved else { return };
    link.await_imports(responsibility, |link, responsibility| {
        link.await_bounds(responsibility, finish);
    });
}

/// Relocates, writes, registers and emits.
fn finish(mut link: Box<Link>, mut responsibility: Responsibility<Resolved>) {
    let span = link.span();
    attempt!(responsibility, link.load(&mut responsibility));
    drop(span);
    link.account();
    responsibility.keep(std::mem::take(&mut link.loaded));
    drop(link);
    let _ = responsibility.emit();
}

impl Link {
    fn new(settings: Arc<Settings>, input: Input) -> Box<Self> {
        Box::new(Self {
            stopwatch: (!settings.listeners.is_empty()).then(Stopwatch::default),
            settings,
            input,
            stage: Stage::BeforeLayout,
            definitions: SmallVec::new(),
            handle: None,
            survey: survey::Survey::default(),
            layout: layout::Layout::default(),
            contributions: Vec::new(),
            bounds: Vec::new(),
            indirect: Vec::new(),
            literals: Vec::new(),
            image: Vec::new(),
            entries: Vec::new(),
            code: Address::NULL,
            thread_locals: None,
            loaded: Loaded::default(),
        })
    }

    fn span(&self) -> (tracing::span::EnteredSpan, Option<Lap>) {
        let span = tracing::debug_span!("link", object = %self.input.object.name());
        (span.entered(), self.stopwatch.as_ref().map(Stopwatch::lap))
    }

    fn load(&mut self, responsibility: &mut Responsibility<Resolved>) -> Result<()> {
        self.bind_bounds()?;
        self.stub_indirect_functions()?;
        self.relocate()?;
        self.run_hooks(Stage::AfterRelocation)?;
        self.write()?;
        self.register_unwind()?;
        self.schedule_startup(responsibility)?;
        self.run_hooks(Stage::AfterLoading)
    }
}

impl std::fmt::Debug for Link {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Link").finish_non_exhaustive()
    }
}
