//! Dependencies that code gains after it is ready, and freeing the cycles that they close.
//!
//! A redirected stub keeps its target alive, and the target may well call the stub. Counting cannot
//! free that, so the code on such a cycle is *watched*. Whenever a reference to watched code goes,
//! its count is compared with the references from other watched code: what nothing else leads to is
//! garbage. References to watched code go only under one lock, so none can slip past the count.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use crate::code::{Component, finalize_newest_first};
use crate::fork::Lock;
use crate::state::Map;
use crate::{Code, Resource};

/// By the id of the code that has them, which is watched.
type LateDependencies = BTreeMap<usize, Vec<Code>>;

/// No [`Code`] is dropped and no other lock is taken under this one.
static LATE: Lock<LateDependencies> = Lock::new(BTreeMap::new());

/// Whether a component is freed by counting, is watched, or has been found to be garbage.
#[derive(Default)]
pub(crate) struct Fate(AtomicU8);

impl Fate {
    const WATCHED: u8 = 1;
    const CONDEMNED: u8 = 2;

    #[inline]
    pub(crate) fn is_watched(&self) -> bool {
        self.0.load(SeqCst) == Self::WATCHED
    }

    /// Its destructors have run or are about to, although it still has references.
    pub(crate) fn is_condemned(&self) -> bool {
        // A count that is under way may have missed the caller's new reference.
        let _counted = self.is_watched().then(|| LATE.lock());
        self.0.load(SeqCst) == Self::CONDEMNED
    }
}

fn id(component: &Arc<Component>) -> usize {
    Arc::as_ptr(component).addr()
}

/// What a root leads to. The root comes first.
struct Graph<'a> {
    components: Vec<&'a Arc<Component>>,
    dependencies: Vec<Vec<usize>>,
    dependents: Vec<Vec<usize>>,
}

impl<'a> Graph<'a> {
    fn explore(
        root: &'a Arc<Component>,
        late: &'a LateDependencies,
        includes: impl Fn(&Component) -> bool,
    ) -> Self {
        let (mut components, mut dependents) = (vec![root], vec![Vec::new()]);
        let mut dependencies = Vec::new();
        let mut positions = Map::from_iter([(id(root), 0)]);
        while let Some(&component) = components.get(dependencies.len()) {
            let from = dependencies.len();
            let all =
                component.dependencies.iter().chain(late.get(&id(component)).into_iter().flatten());
            let edges = all.filter(|code| includes(&code.0)).map(|code| {
                let to = *positions.entry(code.id()).or_insert_with(|| {
                    components.push(&code.0);
                    dependents.push(Vec::new());
                    components.len() - 1
                });
                dependents[to].push(from);
                to
            });
            dependencies.push(edges.collect());
        }
        Self { components, dependencies, dependents }
    }

    /// For each component, whether `edges` lead to it from one of `starts`.
    fn reached(starts: impl IntoIterator<Item = usize>, edges: &[Vec<usize>]) -> Vec<bool> {
        let (mut reached, mut stack) = (vec![false; edges.len()], Vec::from_iter(starts));
        while let Some(next) = stack.pop() {
            if !std::mem::replace(&mut reached[next], true) {
                stack.extend(&edges[next]);
            }
        }
        reached
    }
}

impl Code {
    /// Code that can gain dependencies.
    pub(crate) fn open_ended(resource: impl Resource) -> Self {
        let code = Self::new(resource);
        code.0.fate.0.store(Fate::WATCHED, SeqCst);
        code
    }

    /// Has [open-ended](Self::open_ended) code keep `dependency` alive, even if that depends on it.
    pub(crate) fn depend_late_on(&self, dependency: &Code) {
        let mut late = LATE.lock();
        let own = late.entry(self.id()).or_default();
        if own.iter().any(|code| code.id() == dependency.id()) {
            return;
        }
        own.push(dependency.clone());
        let graph = Graph::explore(&self.0, &late, |_| true);
        let on_cycle = Graph::reached([0], &graph.dependents);
        for (component, _) in graph.components.iter().zip(on_cycle).filter(|(_, is_on)| *is_on) {
            component.fate.0.store(Fate::WATCHED, SeqCst);
        }
    }

    /// Gives up the late dependencies that are no longer `needed`, for the caller to drop.
    pub(crate) fn shed_late_dependencies(&self, needed: impl Fn(&Code) -> bool) -> Vec<Code> {
        let mut late = LATE.lock();
        let own = late.get_mut(&self.id());
        own.map(|own| own.extract_if(.., |code| !needed(code)).collect()).unwrap_or_default()
    }
}

/// Drops a reference to watched code, and frees whatever only cycles now keep alive.
#[cold]
pub(crate) fn release(reference: Arc<Component>) {
    let mut late = LATE.lock();
    let graph = Graph::explore(&reference, &late, |component| component.fate.is_watched());
    let is_held = |&index: &usize| {
        let accounted = graph.dependents[index].len() + usize::from(index == 0);
        Arc::strong_count(graph.components[index]) > accounted
    };
    let alive = Graph::reached((0..graph.components.len()).filter(is_held), &graph.dependencies);
    let garbage = graph.components.iter().zip(alive).filter(|(_, is_alive)| !is_alive);
    let mut garbage: Vec<_> = garbage.map(|(&component, _)| Arc::clone(component)).collect();
    // It is the last only if another began to go before the code was watched.
    let last = Arc::into_inner(reference);
    garbage.iter().for_each(|component| component.fate.0.store(Fate::CONDEMNED, SeqCst));
    let cut: Vec<_> = garbage.iter().filter_map(|component| late.remove(&id(component))).collect();
    drop(late);

    // Any destructor on a cycle may call any of its code, so all run before anything is freed.
    garbage.sort_unstable_by_key(|component| Reverse(component.sequence));
    for component in &garbage {
        let mut resources = take(&mut *component.resources.lock());
        finalize_newest_first(&mut resources);
        *component.resources.lock() = resources;
    }
    drop((last, garbage, cut));
}
