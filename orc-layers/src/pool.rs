//! Resources that are costly to make, and that one user has at a time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::thread::{self, Thread};

use orc_core::fork::{self, Guard, Lock};

/// Which idle resource a [`Pool`] lends next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolOrder {
    /// The one that came back last, which is likely to be in the processor's cache.
    #[default]
    LastIn,
    /// The one that came back first, so that all wear alike.
    FirstIn,
}

/// The settings of a [`Pool`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PoolOptions {
    /// How many resources there may be, lent or idle. By default, any number.
    pub limit: Option<NonZeroUsize>,
    /// Beyond this many idle resources, the one that has waited longest is dropped. By default, 64.
    pub max_idle: usize,
    /// Which is lent next.
    pub order: PoolOrder,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self { limit: None, max_idle: 64, order: PoolOrder::default() }
    }
}

/// Lends resources to any thread, and makes them when it has none. Clones share one pool.
///
/// ```
/// let pool = orc_layers::Pool::default();
/// pool.get(Vec::new).push(7);
/// assert_eq!(*pool.get(Vec::new), [7]);
/// ```
pub struct Pool<T>(Arc<Shared<T>>);

struct Shared<T> {
    options: PoolOptions,
    state: Lock<State<T>>,
}

/// No resource is made or dropped under its lock.
struct State<T> {
    /// The one that came back last is at the back.
    idle: VecDeque<Worn<T>>,
    lent: usize,
    waiting: Vec<Thread>,
    /// What the process had lent before a `fork` may never come back in the child.
    generation: u64,
}

struct Worn<T> {
    resource: T,
    uses: u64,
}

/// A resource of a [`Pool`], which gets it back when this is dropped, unless that is by a panic.
pub struct Pooled<T> {
    /// Absent only while this is being taken apart.
    worn: Option<Worn<T>>,
    is_retired: bool,
    permit: Permit<T>,
}

/// The right to one resource.
struct Permit<T> {
    pool: Pool<T>,
    generation: u64,
}

impl<T> Pool<T> {
    /// An empty pool.
    pub fn new(options: PoolOptions) -> Self {
        let state = State { idle: VecDeque::new(), lent: 0, waiting: Vec::new(), generation: 0 };
        Self(Arc::new(Shared { options, state: Lock::new(state) }))
    }

    /// An idle resource, or else the one that `make` returns. At the limit, this waits.
    pub fn get(&self, make: impl FnOnce() -> T) -> Pooled<T> {
        let Ok(pooled) = self.get_matching(|_| true, || Ok::<_, Infallible>(make()));
        pooled
    }

    /// The same, but at the limit there is none.
    pub fn try_get(&self, make: impl FnOnce() -> T) -> Option<Pooled<T>> {
        let state = Some(self.lock()).filter(|state| self.has_room(state))?;
        let Ok(pooled) = self.lend(state, |_| true, || Ok::<_, Infallible>(make()));
        Some(pooled)
    }

    /// An idle resource that `fits`, or else a new one. `fits` must be brief, and not use the pool.
    ///
    /// # Errors
    ///
    /// That of `make`.
    pub fn get_matching<E>(
        &self,
        fits: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Pooled<T>, E> {
        loop {
            let mut state = self.lock();
            if self.has_room(&state) {
                return self.lend(state, fits, make);
            }
            state.waiting.push(thread::current());
            drop(state);
            fork::at_rest(thread::park);
        }
    }

    /// How many resources are idle.
    pub fn idle(&self) -> usize {
        self.lock().idle.len()
    }

    fn lock(&self) -> Guard<'_, State<T>> {
        let generation = fork::generation();
        let mut state = self.0.state.lock();
        if state.generation != generation {
            (state.generation, state.lent) = (generation, 0);
        }
        state
    }

    fn limit(&self) -> usize {
        self.0.options.limit.map_or(usize::MAX, NonZeroUsize::get)
    }

    fn has_room(&self, state: &State<T>) -> bool {
        state.lent < self.limit()
    }

    fn lend<E>(
        &self,
        mut state: Guard<'_, State<T>>,
        fits: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Pooled<T>, E> {
        let mut idle = state.idle.iter().map(|worn| &worn.resource);
        let index = match self.0.options.order {
            PoolOrder::LastIn => idle.rposition(fits),
            PoolOrder::FirstIn => idle.position(fits),
        };
        let found = index.and_then(|index| state.idle.remove(index));
        state.lent += 1;
        let is_crowded = found.is_none() && state.lent + state.idle.len() > self.limit();
        let misfit = is_crowded.then(|| state.idle.pop_front());
        let permit = Permit { pool: self.clone(), generation: state.generation };
        drop(state);
        drop(misfit);
        let worn = found.map_or_else(|| make().map(|resource| Worn { resource, uses: 0 }), Ok)?;
        Ok(Pooled { worn: Some(Worn { uses: worn.uses + 1, ..worn }), is_retired: false, permit })
    }
}

/// These are not methods, so that they hide none of the resource's.
impl<T> Pooled<T> {
    /// How many times the resource has been lent, this time included.
    pub fn uses(this: &Self) -> u64 {
        this.worn.as_ref().map_or(0, |worn| worn.uses)
    }

    /// Has the resource dropped with the guard, which makes room for a new one.
    pub fn retire(this: &mut Self) {
        this.is_retired = true;
    }

    /// Takes the resource out of the pool for good.
    pub fn into_inner(mut this: Self) -> T {
        this.worn.take().expect(PRESENT).resource
    }
}

const PRESENT: &str = "a guard has its resource until the end";

impl<T> Deref for Pooled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.worn.as_ref().expect(PRESENT).resource
    }
}

impl<T> DerefMut for Pooled<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.worn.as_mut().expect(PRESENT).resource
    }
}

impl<T> Drop for Pooled<T> {
    fn drop(&mut self) {
        let is_fit = !self.is_retired && !thread::panicking();
        let Some(worn) = self.worn.take().filter(|_| is_fit) else { return };
        let pool = &self.permit.pool;
        let mut state = pool.lock();
        state.idle.push_back(worn);
        let surplus = (state.idle.len() > pool.0.options.max_idle).then(|| state.idle.pop_front());
        drop(state);
        drop(surplus);
    }
}

impl<T> Drop for Permit<T> {
    fn drop(&mut self) {
        let mut state = self.pool.lock();
        state.lent -= usize::from(state.generation == self.generation);
        state.waiting.drain(..).for_each(|thread| thread.unpark());
    }
}

impl<T> Clone for Pool<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self::new(PoolOptions::default())
    }
}

impl<T> std::fmt::Debug for Pool<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pool").field(&self.0.options).finish()
    }
}

impl<T: std::fmt::Debug> std::fmt::Debug for Pooled<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        T::fmt(self, f)
    }
}
