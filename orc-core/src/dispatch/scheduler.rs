//! Running a session's jobs: in place, through its dispatcher, or on a spare thread.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::frame::{self, Role};
use super::{Dispatcher, Task, Urgency, Work};
use crate::error::contain;
use crate::session::Shared;
use crate::state::{Actor, Map};
use crate::sync::{Lock, Parker, thread, uninterrupted};
use crate::{Cost, Error, Name, fork};

pub(crate) struct Job {
    pub(crate) actor: Actor,
    pub(crate) cost: Cost,
    pub(crate) urgency: Urgency,
    pub(crate) run: Run,
}

type Run = Box<dyn FnOnce(&Arc<Shared>) + Send>;

impl Job {
    fn lost_in_fork(actor: Actor) -> Self {
        let run = Box::new(move |session: &Arc<Shared>| {
            session.with_state(|state| state.lose_thread_of(actor));
        });
        Self { actor, cost: Cost::Light, urgency: Urgency::Urgent, run }
    }

    /// A job that fails the actor instead.
    fn abandoned(self) -> Self {
        let Self { actor, cost, urgency, .. } = self;
        let run = Box::new(move |session: &Arc<Shared>| {
            session.give_up([self], |origin| Error::Abandoned { origin });
        });
        Self { actor, cost, urgency, run }
    }
}

pub(crate) type Jobs = SmallVec<[Job; 1]>;

/// What the thread that caused some jobs does next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    Busy,
    AboutToWait,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    speculative: bool,
    number: u64,
}

pub(crate) struct Scheduler {
    dispatcher: Arc<dyn Dispatcher>,
    board: Lock<Board>,
}

/// The jobs that are in no thread's own queue.
#[derive(Default)]
struct Board {
    /// Those that the dispatcher holds a task for, most urgent first.
    posted: BTreeMap<Ticket, Job>,
    speculative: Map<Actor, Ticket>,
    /// Those that a thread left behind when it blocked.
    stranded: VecDeque<Job>,
    tickets_issued: u64,
    /// Threads that are running a job from this board.
    running: usize,
    /// Threads blocked inside a job or an initializer. The dispatcher may have no others.
    stalled: usize,
    /// Whose jobs those threads are in. A fork does not wait for them, so its child loses them.
    stalled_actors: Vec<Actor>,
    /// Spare threads that are not themselves blocked.
    spares: usize,
    awaiting_rest: Vec<Waker>,
    /// The [`fork::generation`] in which the counts above are true.
    generation: u64,
}

impl Board {
    fn has_work_for_spare(&self) -> bool {
        !self.stranded.is_empty() || (self.stalled > 0 && !self.posted.is_empty())
    }

    fn take(&mut self, ticket: Ticket) -> Option<Job> {
        let job = self.posted.remove(&ticket)?;
        if ticket.speculative {
            self.speculative.remove(&job.actor);
        }
        Some(job)
    }

    fn take_for_spare(&mut self) -> Option<Job> {
        self.has_work_for_spare().then_some(())?;
        self.stranded.pop_front().or_else(|| self.take(*self.posted.first_key_value()?.0))
    }

    fn take_all(&mut self) -> Vec<Job> {
        self.speculative.clear();
        take(&mut self.stranded).into_iter().chain(take(&mut self.posted).into_values()).collect()
    }
}

impl Scheduler {
    pub(crate) fn new(dispatcher: Arc<dyn Dispatcher>) -> Self {
        let board = Board { generation: fork::generation(), ..Board::default() };
        Self { dispatcher, board: Lock::new(board) }
    }
}

impl Shared {
    pub(crate) fn submit(self: &Arc<Self>, jobs: Jobs, caller: Caller) {
        if jobs.is_empty() {
            return;
        }
        // In a frame, so that a task which the dispatcher runs at once cannot hold up the rest.
        self.in_frame(Role::Worker, || {
            let (mut remaining, mut kept_heavy) = (jobs.len(), false);
            for job in jobs {
                remaining -= 1;
                let caller_is_idle = caller == Caller::AboutToWait && remaining == 0 && !kept_heavy;
                let work = Work { cost: job.cost, urgency: job.urgency, caller_is_idle };
                let mut accepted = false;
                contain(|| accepted = self.scheduler.dispatcher.accepts(&work));
                if accepted {
                    self.post(job, work);
                } else {
                    kept_heavy |= job.cost == Cost::Heavy;
                    self.queue_here(job);
                }
            }
        });
    }

    fn post(self: &Arc<Self>, job: Job, work: Work) {
        let ticket = self.with_board(|board| {
            board.tickets_issued += 1;
            let speculative = job.urgency == Urgency::Speculative;
            let ticket = Ticket { speculative, number: board.tickets_issued };
            if speculative {
                board.speculative.insert(job.actor, ticket);
            }
            board.posted.insert(ticket, job);
            ticket
        });
        let task = Task { session: Arc::downgrade(self), ticket: Some(ticket), work };
        // A dispatcher that panics drops the task, which fails that job and no other.
        contain(|| self.scheduler.dispatcher.dispatch(task));
    }

    /// Takes back the speculative job of `actor`, now that it is wanted, if nobody has begun it.
    pub(crate) fn recall(self: &Arc<Self>, actor: Actor) -> Option<Job> {
        let job = self.with_board(|board| board.take(*board.speculative.get(&actor)?))?;
        Some(Job { urgency: Urgency::Urgent, ..job })
    }

    pub(super) fn redeem(self: &Arc<Self>, ticket: Ticket) {
        self.run_from_board(Role::Worker, |board| board.take(ticket));
    }

    pub(super) fn cancel(self: &Arc<Self>, ticket: Ticket) {
        // As a job, because the failure may cause another task that is dropped, and so on.
        self.run_from_board(Role::Worker, |board| board.take(ticket).map(Job::abandoned));
    }

    fn give_up(
        self: &Arc<Self>,
        jobs: impl IntoIterator<Item = Job>,
        blame: impl Fn(Name) -> Error,
    ) {
        for job in jobs {
            self.with_state(|state| state.release(job.actor, &blame));
            contain(|| drop(job));
        }
    }

    /// Runs the job that `choose` takes, and says whether there was one.
    fn run_from_board(
        self: &Arc<Self>,
        role: Role,
        choose: impl FnOnce(&mut Board) -> Option<Job>,
    ) -> bool {
        // From before the job leaves the board, so that the child of a fork cannot lose it.
        uninterrupted(|| {
            let job = self.with_board(|board| choose(board).inspect(|_| board.running += 1));
            let Some(job) = job else { return false };
            self.in_frame(role, || self.queue_here(job));
            let waiting = self.with_board(|board| {
                board.running = board.running.saturating_sub(1);
                take(&mut board.awaiting_rest)
            });
            waiting.into_iter().for_each(Waker::wake);
            true
        })
    }

    /// Runs `fill`, and then the jobs that it queues and all that they cause. If this thread is in
    /// a job already, they wait behind that one.
    fn in_frame(self: &Arc<Self>, role: Role, fill: impl FnOnce()) {
        if frame::with_task(self, |_| ()).is_some() {
            return fill();
        }
        uninterrupted(|| {
            frame::enter(self, role, || {
                fill();
                while let Some(job) = frame::with_task(self, |f| f.queue.pop_front()).flatten() {
                    self.run_job(job);
                }
            });
        });
    }

    fn queue_here(&self, job: Job) {
        frame::with_task(self, |frame| frame.queue.push_back(job));
    }

    fn run_job(self: &Arc<Self>, Job { actor, run, .. }: Job) {
        frame::with_task(self, |frame| frame.actor = Some(actor));
        let panic = catch_unwind(AssertUnwindSafe(|| run(self))).err();
        let unwound = frame::with_task(self, |frame| take(&mut frame.unwound));
        for actor in unwound.into_iter().flatten() {
            self.with_state(|state| {
                state.release(actor, |origin| match &panic {
                    Some(payload) => Error::panicked(origin, &**payload),
                    None => Error::Abandoned { origin },
                });
            });
        }
    }

    /// Fails `actor`, whose token has been dropped.
    pub(crate) fn abandon(self: &Arc<Self>, actor: Actor) {
        let deferred = thread::panicking()
            && frame::with_task(self, |frame| frame.unwound.push(actor)).is_some();
        if !deferred {
            self.with_state(|state| state.release(actor, |origin| Error::Abandoned { origin }));
        }
    }

    /// Changes the board, and then sees to it that no job is left without a thread to run it.
    fn with_board<R>(self: &Arc<Self>, change: impl FnOnce(&mut Board) -> R) -> R {
        let mut board = self.scheduler.board.lock();
        if board.generation != fork::generation() {
            let lost = take(&mut board.stalled_actors).into_iter().map(Job::lost_in_fork);
            let stranded = lost.chain(board.take_all()).collect();
            let (generation, tickets_issued) = (fork::generation(), board.tickets_issued);
            *board = Board { stranded, generation, tickets_issued, ..Board::default() };
        }
        let result = change(&mut board);
        if board.spares == 0 && board.has_work_for_spare() {
            board.spares = 1;
            drop(board);
            self.start_spare();
        }
        result
    }

    fn start_spare(self: &Arc<Self>) {
        let session = Arc::clone(self);
        let next_or_retire = |board: &mut Board| {
            let job = board.take_for_spare();
            board.spares = board.spares.saturating_sub(usize::from(job.is_none()));
            job
        };
        let work = move || while session.run_from_board(Role::Spare, next_or_retire) {};
        if let Err(cause) = super::spawn_deaf("orc-spare", work) {
            let error = Error::failed("starting a thread", cause);
            let jobs = self.with_board(|board| {
                board.spares -= 1;
                board.take_all()
            });
            self.give_up(jobs, |_| error.clone());
        }
    }

    /// In the child of a fork, restarts the work that the parent's threads had not begun.
    pub(crate) fn resume_after_fork(self: &Arc<Self>) {
        self.with_board(|_| ());
    }

    /// Drops the jobs that nobody has begun, and waits for those that others are running. Those of
    /// an annex, which is all that is left, are still needed and are run.
    pub(crate) fn come_to_rest(self: &Arc<Self>) {
        let may_wait = !frame::is_inside(self);
        // A job that is running may post more, and so may giving one up.
        loop {
            let (parker, waker) = Parker::new();
            let (jobs, is_busy) = self.with_board(|board| {
                let is_busy = may_wait && board.running > 0;
                board.awaiting_rest.extend(is_busy.then_some(waker));
                (board.take_all(), is_busy)
            });
            if !jobs.is_empty() {
                let is_needed = |job: &Job| self.with_state(|state| state.has_home(job.actor));
                let (needed, jobs): (Vec<_>, Vec<_>) = jobs.into_iter().partition(is_needed);
                self.give_up(jobs, |origin| Error::Abandoned { origin });
                self.in_frame(Role::Worker, || {
                    needed.into_iter().for_each(|it| self.queue_here(it))
                });
            } else if is_busy {
                self.block(&parker);
            } else {
                return;
            }
        }
    }

    /// Sleeps, after handing on whatever this thread would otherwise hold up.
    pub(crate) fn block(self: &Arc<Self>, parker: &Parker) {
        let mut held_up: Vec<_> = frame::with_all(|frames| {
            let frames = frames.iter_mut();
            frames
                .map(|frame| {
                    (Arc::clone(&frame.session), frame.role, frame.actor, take(&mut frame.queue))
                })
                .collect()
        });
        if !held_up.is_empty() && !frame::is_inside(self) {
            // It is working for another session, whose dispatcher may be this one's too.
            held_up.push((Arc::clone(self), Role::Worker, None, VecDeque::new()));
        }
        for (session, role, actor, queue) in &mut held_up {
            session.with_board(|board| {
                board.stranded.append(queue);
                board.stalled += 1;
                board.stalled_actors.extend(*actor);
                board.spares = board.spares.saturating_sub(usize::from(*role == Role::Spare));
            });
        }
        parker.park();
        for (session, role, actor, _) in held_up {
            session.with_board(|board| {
                board.stalled -= 1;
                if let Some(position) = board.stalled_actors.iter().rposition(|a| Some(*a) == actor)
                {
                    board.stalled_actors.remove(position);
                }
                board.spares += usize::from(role == Role::Spare);
            });
        }
    }
}
