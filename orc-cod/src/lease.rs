//! Sharing a source's readers among threads. Each holds much memory, so there are as few as can be.

use std::cell::OnceCell;
use std::sync::{Arc, Weak};

use orc_core::Result;
use orc_core::fork::Lock;
use orc_layers::Module;
use orc_layers::extract::{Contents, GlobalId, Reader, Recipe};

use crate::source::Source;
use crate::worn::Worn;

/// The readers that no lease has. The most recently used is last.
#[derive(Default)]
pub(crate) struct Readers(Lock<Vec<Idle>>);

struct Idle {
    worn: Worn,
    /// Alive while the lease that has handed it back may be compiling a piece of it.
    last_lease: Weak<()>,
}

impl Idle {
    /// Whoever took a busy reader would wait for its piece, which shares the reader's context.
    fn is_busy(&self) -> bool {
        self.last_lease.strong_count() > 0 && self.worn.reader.has_pieces()
    }
}

impl Readers {
    pub(crate) fn starting_with(reader: Reader) -> Self {
        Self(Lock::new(vec![Idle { worn: Worn::first(reader), last_lease: Weak::new() }]))
    }

    /// A free reader that `suits`.
    pub(crate) fn take(&self, suits: impl Fn(&Worn) -> bool) -> Option<Worn> {
        let take_free = || {
            let mut all = self.0.lock();
            let at = all.iter().rposition(|idle| !idle.is_busy() && suits(&idle.worn))?;
            Some(all.remove(at).worn)
        };
        std::iter::from_fn(take_free).find(|worn| worn.reader.is_sound())
    }
}

/// One thread's use of a source. It takes a reader only when it needs one.
pub(crate) struct Lease<'a> {
    pub(crate) source: &'a Source,
    worn: OnceCell<Worn>,
    token: Option<Arc<()>>,
}

impl<'a> Lease<'a> {
    pub(crate) fn new(source: &'a Source) -> Self {
        Self { source, worn: OnceCell::new(), token: None }
    }

    fn take(&self, wanted: &[GlobalId]) -> Result<Worn> {
        let idle = self.source.readers.take(|it| it.can_give(self.source, wanted));
        idle.map_or_else(|| self.source.open_reader().map(Worn::further), Ok)
    }

    fn worn(&self, wanted: &[GlobalId]) -> Result<&Worn> {
        match self.worn.get() {
            Some(worn) => Ok(worn),
            None => self.take(wanted).map(|worn| self.worn.get_or_init(|| worn)),
        }
    }

    pub(crate) fn reader(&self) -> Result<&Reader> {
        Ok(&self.worn(&[])?.reader)
    }

    pub(crate) fn contents(&self, id: GlobalId) -> Result<&'a Contents> {
        let read = || Ok(self.source.learn(id, self.reader()?.contents(id)?));
        self.source.known_contents(id).map_or_else(read, Ok)
    }

    /// Frees the body of a function that has been read, if this reader has it.
    pub(crate) fn unload(&self, id: GlobalId) -> Result<()> {
        // Whoever holds a label is found through its body.
        let is_free = self.source.known_contents(id).is_some_and(|it| it.ties.is_empty());
        self.worn.get().filter(|_| is_free).map_or(Ok(()), |worn| worn.reader.unload(id))
    }

    pub(crate) fn copy(&self, recipe: &Recipe<'_>) -> Result<Module> {
        let own = self.worn(recipe.roots)?;
        let piece = if own.can_give(self.source, recipe.roots) {
            own.copy(self.source, recipe)
        } else {
            self.take(recipe.roots)?.copy(self.source, recipe)
        };
        Ok(piece?.with_level(self.source.level))
    }

    /// Lets others have the reader from the moment that this lease's piece has been compiled. The
    /// end of the lease is too late: linking wakes a thread that wants a reader at once.
    pub(crate) fn hand_back(&mut self) {
        if let Some(worn) = self.worn.take().filter(|worn| !worn.is_spent(self.source)) {
            let last_lease = Arc::downgrade(self.token.get_or_insert_default());
            self.source.readers.0.lock().push(Idle { worn, last_lease });
        }
    }

    /// Frees the reader, with all that it has read.
    pub(crate) fn discard(mut self) {
        self.worn.take();
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.hand_back();
    }
}
