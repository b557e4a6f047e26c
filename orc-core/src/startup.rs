//! Running initializers: once, in order, and before any lookup returns their code.
//!
//! A lookup claims all the code that it needs and that has not started, and runs the initializers
//! on its own thread with no lock held. It waits for code that another thread has claimed, unless
//! that thread may be waiting for this one. Then, as when an initializer looks up its own unit, it
//! takes the code as it is.

use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Poll, Waker};

use crate::dispatch::frame::{self, Role};
use crate::error::contain;
use crate::session::Shared;
use crate::state::{Map, Seen};
use crate::sync::Lock;
use crate::sync::thread::{self, ThreadId};
use crate::{BoxError, Code, Error, Name, Result, fork};

/// The order among initializers of equal priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartOrder {
    /// A unit after those that it depends on, as with shared libraries; otherwise as defined.
    Dependencies,
    /// As the units were defined, as with the objects of one program.
    Definition,
}

/// Which initializers a lookup runs, and in what order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StartPlan {
    pub(crate) order: StartOrder,
    pub(crate) last_priority: i32,
}

type Initializer = Box<dyn FnOnce() -> Result<(), BoxError> + Send>;

pub(crate) struct Step {
    origin: Name,
    priority: i32,
    /// When its unit was defined.
    pub(crate) sequence: u64,
    /// Absent once it has been begun.
    run: Option<Initializer>,
}

impl Step {
    pub(crate) fn new(origin: Name, priority: i32, run: Initializer) -> Self {
        Self { origin, priority, sequence: 0, run: Some(run) }
    }
}

/// How far one [`Code`] has got with starting.
pub(crate) struct Startup {
    /// Its own initializers have run, and those of all that it depends on.
    started: std::sync::atomic::AtomicBool,
    progress: Lock<Progress>,
}

struct Progress {
    steps: Vec<Step>,
    /// With the [`fork::generation`] of the claim.
    claimant: Option<(ThreadId, u64)>,
    /// Whether the claimant's lookup is in an annex.
    for_annex: bool,
    failure: Option<Error>,
}

impl Progress {
    /// The child of a fork takes over from the parent's threads, at the next initializer.
    fn claimant(&self) -> Option<ThreadId> {
        self.claimant.filter(|claim| claim.1 == fork::generation()).map(|claim| claim.0)
    }
}

impl Startup {
    pub(crate) fn new(steps: Vec<Step>) -> Self {
        let progress =
            Lock::new(Progress { steps, claimant: None, for_annex: false, failure: None });
        Self { started: false.into(), progress }
    }
}

impl Code {
    pub(crate) fn is_started(&self) -> bool {
        self.unfinished_startup().is_none()
    }

    fn unfinished_startup(&self) -> Option<&Startup> {
        self.0.startup.as_deref().filter(|startup| !startup.started.load(Acquire))
    }
}

/// The threads of a session that are in an initializer and cannot go on, and all that wait.
#[derive(Default)]
pub(crate) struct Starters {
    obstacles: Map<ThreadId, Obstacle>,
    wakers: Vec<Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Obstacle {
    Thread(ThreadId),
    /// Any task may be part of what a lookup waits for.
    Lookup,
}

impl Starters {
    fn may_be_waiting_for(&self, mut other: ThreadId, me: ThreadId, in_task: bool) -> bool {
        for _ in 0..self.obstacles.len() {
            match self.obstacles.get(&other) {
                Some(&Obstacle::Thread(next)) if next != me => other = next,
                Some(Obstacle::Thread(_)) => return true,
                Some(Obstacle::Lookup) => return in_task,
                None => break,
            }
        }
        false
    }

    /// Notes an obstacle, and returns those who must think again because of it.
    fn obstruct(&mut self, me: ThreadId, obstacle: Obstacle) -> Vec<Waker> {
        let is_new = self.obstacles.insert(me, obstacle) != Some(obstacle);
        if is_new { take(&mut self.wakers) } else { Vec::new() }
    }
}

fn wake_all(wakers: Vec<Waker>) {
    wakers.into_iter().for_each(|waker| contain(|| waker.wake()));
}

/// A piece of code that one lookup is to start.
struct Part<'a> {
    code: &'a Code,
    startup: &'a Startup,
    /// Whether this lookup claimed it, and not one further out on this thread.
    claimed_here: bool,
}

/// What `roots` need that has not started, each piece after its dependencies.
fn unstarted<'a>(roots: impl Iterator<Item = &'a Code>) -> Vec<Part<'a>> {
    let (mut parts, mut seen, mut stack) = (Vec::new(), Seen::default(), Vec::new());
    let mut visit = |code: &'a Code| {
        let startup = code.unfinished_startup().filter(|_| seen.insert(code.id()))?;
        Some((Part { code, startup, claimed_here: false }, code.0.dependencies.iter()))
    };
    for root in roots {
        stack.extend(visit(root));
        while let Some((_, dependencies)) = stack.last_mut() {
            match dependencies.next() {
                Some(dependency) => stack.extend(visit(dependency)),
                None => parts.extend(stack.pop().map(|(part, _)| part)),
            }
        }
    }
    parts
}

impl Shared {
    /// Starts `roots`, unless another thread must be waited for.
    pub(crate) fn poll_start<'a>(
        self: &Arc<Self>,
        roots: impl Iterator<Item = &'a Code>,
        plan: StartPlan,
        in_annex: bool,
        waker: Option<&Waker>,
    ) -> Poll<Result<()>> {
        let mut parts = unstarted(roots);
        if parts.is_empty() {
            return Poll::Ready(Ok(()));
        }
        let me = thread::current().id();
        std::task::ready!(self.claim(&mut parts, me, in_annex, waker))?;
        let result = frame::enter(self, Role::Starter, || run_steps(&parts, plan));
        let is_complete = result.is_ok() && plan.last_priority == i32::MAX;

        let mut starters = self.starters.lock();
        for part in parts.iter().filter(|part| part.claimed_here) {
            part.startup.progress.lock().claimant = None;
            if is_complete && part.code.0.dependencies.iter().all(Code::is_started) {
                part.startup.started.store(true, Release);
            }
        }
        starters.obstacles.retain(|thread, on| *thread != me && *on != Obstacle::Thread(me));
        let wakers = take(&mut starters.wakers);
        drop(starters);
        wake_all(wakers);
        Poll::Ready(result)
    }

    /// Claims `parts`, leaving out those that another thread has and that cannot be waited for.
    fn claim(
        &self,
        parts: &mut Vec<Part<'_>>,
        me: ThreadId,
        in_annex: bool,
        waker: Option<&Waker>,
    ) -> Poll<Result<()>> {
        let in_task = frame::with_task(self, |_| ()).is_some();
        let waker = waker.cloned();
        let mut starters = self.starters.lock();
        if in_annex {
            // This is a first call, perhaps from an initializer or a thread that one waits for.
            parts.retain(|part| {
                let progress = part.startup.progress.lock();
                progress.claimant.is_none() || progress.for_annex
            });
        }
        for part in parts.iter() {
            let (failure, claimant) = {
                let progress = part.startup.progress.lock();
                (progress.failure.clone(), progress.claimant().filter(|other| *other != me))
            };
            if let Some(failure) = failure {
                starters.obstacles.remove(&me);
                return Poll::Ready(Err(failure));
            }
            if let Some(other) = claimant.filter(|&t| !starters.may_be_waiting_for(t, me, in_task))
            {
                let in_initializer = frame::is_in_initializer(self);
                let others = in_initializer.then(|| starters.obstruct(me, Obstacle::Thread(other)));
                starters.wakers.extend(waker);
                drop(starters);
                wake_all(others.unwrap_or_default());
                return Poll::Pending;
            }
        }
        starters.obstacles.remove(&me);
        parts.retain_mut(|part| {
            let mut progress = part.startup.progress.lock();
            part.claimed_here = progress.claimant().is_none();
            if part.claimed_here {
                progress.claimant = Some((me, fork::generation()));
                progress.for_annex = in_annex;
            }
            progress.claimant() == Some(me)
        });
        Poll::Ready(Ok(()))
    }

    /// Runs `block`. If that holds up an initializer `on_symbols`, tasks do not wait for it.
    pub(crate) fn while_blocked(&self, on_symbols: bool, block: impl FnOnce()) {
        if !on_symbols || !frame::is_in_initializer(self) {
            return block();
        }
        let me = thread::current().id();
        let wakers = self.starters.lock().obstruct(me, Obstacle::Lookup);
        wake_all(wakers);
        block();
        self.starters.lock().obstacles.remove(&me);
    }
}

/// Stops at the first failure. What has not run by then is left for a later lookup.
fn run_steps(parts: &[Part<'_>], StartPlan { order, last_priority }: StartPlan) -> Result<()> {
    let mut plan = Vec::new();
    for (position, part) in parts.iter().enumerate() {
        let rank = if order == StartOrder::Dependencies { position } else { 0 };
        let progress = part.startup.progress.lock();
        let steps =
            progress.steps.iter().enumerate().filter(|(_, it)| it.priority <= last_priority);
        plan.extend(
            steps.map(|(index, step)| (step.priority, rank, step.sequence, index, position)),
        );
    }
    plan.sort_unstable();
    for (.., index, position) in plan {
        let progress = &parts[position].startup.progress;
        let (origin, run) = {
            let mut progress = progress.lock();
            progress.failure.clone().map_or(Ok(()), Err)?;
            let step = &mut progress.steps[index];
            (step.origin.clone(), step.run.take())
        };
        let Some(run) = run else { continue };
        let _span = tracing::debug_span!("initialize", unit = %origin).entered();
        let error = match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(())) => continue,
            Ok(Err(cause)) => Error::failed(origin, cause),
            Err(payload) => Error::panicked(origin, &*payload),
        };
        progress.lock().failure = Some(error.clone());
        return Err(error);
    }
    Ok(())
}
