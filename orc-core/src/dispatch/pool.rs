use std::iter;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crossbeam_deque::{Injector, Steal, Stealer, Worker};

use super::{Dispatcher, Task, Thread, Urgency, Work, spawn_deaf};
use crate::sync::{Lock, Parker};
use crate::{Cost, fork};

/// How long a thread waits for more work. A process does not end while it has a thread left.
const PATIENCE: Duration = Duration::from_millis(250);

/// A work-stealing pool that runs urgent work before speculative.
///
/// Threads start when there is work for them, again in the child of a `fork`, and end soon after
/// there is none. They take no signals that are meant for the process. Work that would be done sooner than a thread wakes stays with the thread that caused it.
pub struct ThreadPool {
    threads: NonZeroUsize,
    crew: Lock<Option<Crew>>,
}

struct Crew {
    generation: u64,
    queues: Arc<Queues>,
    started: Vec<Thread>,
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
    /// The deques that no thread has.
    vacancies: Vec<Worker<Task>>,
    /// Threads that have been started and have not retired.
    employed: usize,
    dismissed: bool,
}

impl ThreadPool {
    /// A pool of at most `threads` threads.
    pub fn new(threads: NonZeroUsize) -> Self {
        Self { threads, crew: Lock::new(None) }
    }

    /// Queues `task` and finds it a thread. If none can be had, returns the queues to work off.
    fn enqueue(&self, task: Task) -> Result<(), Arc<Queues>> {
        let mut crew = self.crew.lock();
        forget_if_forked(&mut crew);
        let Crew { queues, started, .. } = crew.get_or_insert_with(|| Crew::new(self.threads));
        match task.work().urgency {
            Urgency::Urgent => queues.urgent.push(task),
            Urgency::Speculative => queues.speculative.push(task),
        }
        let mut rest = queues.rest.lock();
        if let Some(sleeper) = rest.sleepers.pop() {
            sleeper.wake();
        } else if rest.employed < self.threads.get() && fork::may_start_threads() {
            let worker = Arc::clone(queues);
            // If the system has no thread to give, the pool makes do with those it has.
            if let Ok(thread) = spawn_deaf("orc-worker", move || worker.work()) {
                rest.employed += 1;
                #[cfg(not(shuttle))]
                started.retain(|thread| !thread.is_finished());
                started.push(thread);
            }
        }
        if rest.employed == 0 { Err(Arc::clone(queues)) } else { Ok(()) }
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
        if let Err(queues) = self.enqueue(task) {
            let own = Worker::new_fifo();
            iter::from_fn(|| queues.find(&own)).for_each(Task::run);
        }
    }
}

impl Crew {
    fn new(threads: NonZeroUsize) -> Self {
        let vacancies: Vec<_> = iter::repeat_with(Worker::new_fifo).take(threads.get()).collect();
        let queues = Arc::new(Queues {
            urgent: Injector::new(),
            speculative: Injector::new(),
            stealers: vacancies.iter().map(Worker::stealer).collect(),
            rest: Lock::new(Rest { vacancies, ..Rest::default() }),
        });
        Self { generation: fork::generation(), queues, started: Vec::new() }
    }
}

impl Queues {
    fn wake_one(&self) {
        let sleeper = self.rest.lock().sleepers.pop();
        sleeper.into_iter().for_each(Waker::wake);
    }

    fn find(&self, own: &Worker<Task>) -> Option<Task> {
        // Other threads' batches are older than the queue. A module's largest pieces come first, and
        // must start first if the threads are to finish together.
        let steal = || {
            (self.stealers.iter().map(Stealer::steal).collect::<Steal<_>>())
                .or_else(|| self.urgent.steal_batch_and_pop(own))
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

    fn work(&self) {
        let Some(own) = self.rest.lock().vacancies.pop() else { return };
        let (parker, waker) = Parker::new();
        loop {
            while let Some(task) = self.find(&own) {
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
                parker.park_for(PATIENCE);
                let mut rest = self.rest.lock();
                // If we are still on the list, nobody has counted on us.
                if let Some(position) = rest.sleepers.iter().position(|w| w.data() == waker.data())
                {
                    rest.sleepers.remove(position);
                    if self.is_empty() {
                        rest.vacancies.push(own);
                        rest.employed -= 1;
                        return;
                    }
                }
            }
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let mut crew = self.crew.lock().take();
        forget_if_forked(&mut crew);
        let Some(Crew { queues, started, .. }) = crew else { return };
        let mut rest = queues.rest.lock();
        rest.dismissed = true;
        rest.sleepers.drain(..).for_each(Waker::wake);
        drop(rest);
        started.into_iter().for_each(Thread::join);
    }
}

impl std::fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ThreadPool").field("threads", &self.threads).finish_non_exhaustive()
    }
}
