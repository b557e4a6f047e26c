//! Ownership of emitted code.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use crate::cycles::{self, Fate};
use crate::error::contain;
use crate::fork::Lock;
use crate::startup::Startup;

/// Something that emitted code needs in order to run, such as its memory.
///
/// It is dropped when nothing can reach the code any more, before what that code depends on.
pub trait Resource: Send + Sync + 'static {
    /// Says that the code has become ready, and what now owns this resource.
    ///
    /// The session is locked during this call, which must be brief and must not use it.
    fn adopted(&self, owner: &WeakCode) {
        let _ = owner;
    }

    /// Runs destructors. All resources of a cycle are finalized before any of them is dropped.
    /// Those of code that never became ready are only dropped.
    fn finalize(&mut self) {}
}

pub(crate) type Resources = SmallVec<[Box<dyn Resource>; 1]>;

pub(crate) fn finalize_newest_first(resources: &mut Resources) {
    resources.iter_mut().rev().for_each(|resource| contain(|| resource.finalize()));
}

/// A registration is kept after the memory that it describes, and so must go before it.
pub(crate) fn drop_newest_first(resources: &mut Resources) {
    while let Some(resource) = resources.pop() {
        contain(|| drop(resource));
    }
}

/// Keeps ready code alive, and all that it refers to, whatever happens to its session.
///
/// Units that depend on each other share one `Code`, so these form no cycles and are freed by
/// counting. Only a [`Redirectable`](crate::Redirectable) can close one, which is freed as well.
#[derive(Clone)]
pub struct Code(pub(crate) ManuallyDrop<Arc<Component>>);

pub(crate) struct Component {
    /// When the youngest unit in it was defined.
    pub(crate) sequence: u64,
    /// In order of definition.
    pub(crate) resources: Lock<Resources>,
    pub(crate) dependencies: SmallVec<[Code; 1]>,
    /// Absent if neither this nor anything that it depends on had initializers left to run.
    pub(crate) startup: Option<Box<Startup>>,
    pub(crate) fate: Fate,
}

impl Code {
    /// Code that needs no materializing, such as a loaded library.
    pub fn new(resource: impl Resource) -> Self {
        let resources = Lock::new([Box::new(resource) as Box<dyn Resource>].into());
        Self::from_component(Component {
            sequence: 0,
            resources,
            dependencies: SmallVec::new(),
            startup: None,
            fate: Fate::default(),
        })
    }

    pub(crate) fn from_component(mut component: Component) -> Self {
        Self(ManuallyDrop::new(Arc::new_cyclic(|weak| {
            let owner = WeakCode(weak.clone());
            component
                .resources
                .get_mut()
                .iter()
                .for_each(|resource| contain(|| resource.adopted(&owner)));
            component
        })))
    }

    /// A reference that does not keep the code alive.
    pub fn downgrade(&self) -> WeakCode {
        WeakCode(Arc::downgrade(&self.0))
    }

    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Drops this, but hands over the component if that would have been the end of it.
    fn into_last(self) -> Option<Component> {
        // SAFETY: `self` is forgotten, so its reference is taken only here.
        let reference = unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) };
        unless_watched(reference).and_then(Arc::into_inner)
    }
}

#[inline]
fn unless_watched(reference: Arc<Component>) -> Option<Arc<Component>> {
    if !reference.fate.is_watched() {
        return Some(reference);
    }
    cycles::release(reference);
    None
}

impl Drop for Code {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        drop(unless_watched(unsafe { ManuallyDrop::take(&mut self.0) }));
    }
}

impl std::fmt::Debug for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Code({:#x})", self.id())
    }
}

impl Component {
    fn release_resources(&mut self) {
        if let Some(startup) = self.startup.take() {
            contain(|| drop(startup));
        }
        if !self.fate.is_condemned() {
            finalize_newest_first(self.resources.get_mut());
        }
        drop_newest_first(self.resources.get_mut());
    }
}

impl Drop for Component {
    fn drop(&mut self) {
        self.release_resources();
        // A loop, because the chain of dependencies can be longer than the stack is deep.
        while let Some(dependency) = self.dependencies.pop() {
            if let Some(mut last) = dependency.into_last() {
                last.release_resources();
                self.dependencies.append(&mut last.dependencies);
            }
        }
    }
}

/// A [`Code`] that may have been freed.
#[derive(Clone, Debug, Default)]
pub struct WeakCode(Weak<Component>);

impl WeakCode {
    /// The code, if it is still alive.
    pub fn upgrade(&self) -> Option<Code> {
        let code = Code(ManuallyDrop::new(self.0.upgrade()?));
        (!code.0.fate.is_condemned()).then_some(code)
    }

    pub(crate) fn is(&self, code: &Code) -> bool {
        self.0.as_ptr().addr() == code.id()
    }
}
