use std::iter;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::task::Waker;

use crossbeam_deque::{Injector, Steal, Stealer, Worker};

use super::scheduler::STACK_SIZE;
use super::{Dispatcher, Task, Urgency, Work};
use crate::sync::{Lock, Parker, thread};
use crate::{Cost, fork};

/// A work-stealing pool that runs urgent work before speculative.
///
/// Threads start when there is work for them, again in the child of a `fork`, and end with the
/// pool. Work that would be done sooner than a thread wakes stays with the thread that caused it.
pub struct ThreadPool {
    threads: NonZeroUsize,
    crew: Lock<Option<Crew>>,
}

struct Crew {
    generation: u64,
    queues: Arc<Queues>,
    /// The deques of the threads that have not been started.
    vacancies: Vec<Worker<Task>>,
    started: Vec<thread::JoinHandle<()>>,
}

struct Queues {
    urgent: Injector<Task>,
    speculative: Injector<Task>,
    stealers: Vec<Stealer<Task>>,
    rest: Lock<Rest>,
}

#[derive(Default)]
struct Rest {
    sleepers: Vec<Waker>,
    dismissed: bool,
}

impl ThreadPool {
    /// A pool of at most `threads` threads.
    pub fn new(threads: NonZeroUsize) -> Self {
        Self { threads, crew: Lock::new(None) }
    }

    /// Queues `task`, or gives it back if no thread can be started.
    fn enqueue(&self, task: Task) -> Result<(), Task> {
        let mut crew = self.crew.lock();
        forget_if_forked(&mut crew);
        let crew = crew.get_or_insert_with(|| Crew::new(self.threads));
        if crew.queues.rest.lock().sleepers.is_empty() {
            crew.hire();
        }
        if crew.started.is_empty() {
            return Err(task);
        }
        match task.work().urgency {
            Urgency::Urgent => crew.queues.urgent.push(task),
            Urgency::Speculative => crew.queues.speculative.push(task),
        }
        crew.queues.wake_one();
        Ok(())
    }
}

/// The parent's threads do not exist in the child, and may have left their queues half changed.
fn forget_if_forked(crew: &mut Option<Crew>) {
    std::mem::forget(crew.take_if(|crew| crew.generation != fork::generation()));
}

impl Dispatcher for ThreadPool {
    fn accepts(&self, work: &Work) -> bool {
        work.urgency == Urgency::Speculative || (work.cost == Cost::Heavy && !work.caller_is_idle)
    }

    fn dispatch(&self, task: Task) {
        self.enqueue(task).unwrap_or_else(Task::run);
    }
}

impl Crew {
    fn new(threads: NonZeroUsize) -> Self {
        let vacancies: Vec<_> = iter::repeat_with(Worker::new_fifo).take(threads.get()).collect();
        let queues = Arc::new(Queues {
            urgent: Injector::new(),
            speculative: Injector::new(),
            stealers: vacancies.iter().map(Worker::stealer).collect(),
            rest: Lock::default(),
        });
        Self { generation: fork::generation(), queues, vacancies, started: Vec::new() }
    }

    fn hire(&mut self) {
        let Some(own) = self.vacancies.pop() else { return };
        let queues = Arc::clone(&self.queues);
        let worker = thread::Builder::new().name("orc-worker".into()).stack_size(STACK_SIZE);
        // If the system has no thread to give, the pool makes do with those it has.
        self.started.extend(worker.spawn(move || queues.work(&own)));
    }
}

impl Queues {
    fn wake_one(&self) {
        let sleeper = self.rest.lock().sleepers.pop();
        sleeper.into_iter().for_each(Waker::wake);
    }

    fn find(&self, own: &Worker<Task>) -> Option<Task> {
        let steal = || {
            (self.urgent.steal_batch_and_pop(own))
                .or_else(|| self.stealers.iter().map(Stealer::steal).collect())
                .or_else(|| self.speculative.steal())
        };
        own.pop()
            .or_else(|| iter::repeat_with(steal).find(|s| !s.is_retry()).and_then(Steal::success))
    }

    fn is_empty(&self) -> bool {
        self.urgent.is_empty()
            && self.speculative.is_empty()
            && self.stealers.iter().all(Stealer::is_empty)
    }

    fn work(&self, own: &Worker<Task>) {
        let (parker, waker) = Parker::new();
        loop {
            while let Some(task) = self.find(own) {
                if !own.is_empty() {
                    self.wake_one();
                }
                task.run();
            }
            let mut rest = self.rest.lock();
            if rest.dismissed {
                return;
            }
            // Whoever queues a task takes this lock afterwards, and so finds us asleep.
            if self.is_empty() {
                rest.sleepers.push(waker.clone());
                drop(rest);
                parker.park();
            }
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let mut crew = self.crew.lock().take();
        forget_if_forked(&mut crew);
        let Some(Crew { queues, started, .. }) = crew else { return };
        let dismissed = Rest { sleepers: Vec::new(), dismissed: true };
        let rest = std::mem::replace(&mut *queues.rest.lock(), dismissed);
        rest.sleepers.into_iter().for_each(Waker::wake);
        let this_thread = thread::current().id();
        for worker in started.into_iter().filter(|worker| worker.thread().id() != this_thread) {
            // Tasks do not panic, so there is nothing to report.
            let _ = worker.join();
        }
    }
}

impl std::fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ThreadPool").field("threads", &self.threads).finish_non_exhaustive()
    }
}
