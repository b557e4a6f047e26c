//! What the current thread is in the middle of.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use smallvec::SmallVec;

use super::scheduler::Job;
use crate::session::Shared;
use crate::state::Actor;
use crate::sync::thread_local;

/// Why a thread is running a session's callbacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It caused the work, or a dispatcher gave it the work.
    Worker,
    /// It was started because other threads are blocked.
    Spare,
    /// It is running initializers.
    Starter,
}

pub(crate) struct Frame {
    pub(crate) session: Arc<Shared>,
    pub(crate) role: Role,
    /// Whose job is running.
    pub(crate) actor: Option<Actor>,
    /// Jobs to run when that one is done.
    pub(crate) queue: VecDeque<Job>,
    /// Actors whose tokens a panic has dropped. They fail once its message is known.
    pub(crate) unwound: Vec<Actor>,
}

impl Frame {
    fn is_of(&self, session: &Shared) -> bool {
        std::ptr::eq(&*self.session, session)
    }
}

thread_local! {
    /// Has no destructor, so that exit handlers can use a session. Once empty it owns no memory.
    static FRAMES: ManuallyDrop<RefCell<SmallVec<[Frame; 1]>>> =
        const { ManuallyDrop::new(RefCell::new(SmallVec::new_const())) };
}

/// Lends out this thread's frames, outermost first. `inspect` must not run users' code.
pub(crate) fn with_all<R>(inspect: impl FnOnce(&mut [Frame]) -> R) -> R {
    FRAMES.with(|frames| inspect(&mut frames.borrow_mut()))
}

/// Lends out the frame in which this thread is running a job of `session`, if it is.
pub(crate) fn with_task<R>(session: &Shared, inspect: impl FnOnce(&mut Frame) -> R) -> Option<R> {
    with_all(|frames| {
        let mut tasks = frames.iter_mut().filter(|frame| frame.role != Role::Starter);
        tasks.find(|frame| frame.is_of(session)).map(inspect)
    })
}

/// Who cannot go on if this thread blocks.
pub(crate) fn actor(session: &Shared) -> Option<Actor> {
    with_task(session, |frame| frame.actor).flatten()
}

/// Whether this thread is inside any job or initializer of `session`.
pub(crate) fn is_inside(session: &Shared) -> bool {
    with_all(|frames| frames.iter().any(|frame| frame.is_of(session)))
}

/// Whether this thread is inside an initializer of `session`.
pub(crate) fn is_in_initializer(session: &Shared) -> bool {
    with_all(|frames| {
        frames.iter().any(|frame| frame.role == Role::Starter && frame.is_of(session))
    })
}

/// Runs `body` in a new frame.
pub(crate) fn enter<R>(session: &Arc<Shared>, role: Role, body: impl FnOnce() -> R) -> R {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            let _frame = FRAMES.with(|frames| {
                let mut frames = frames.borrow_mut();
                let frame = frames.pop();
                frames.shrink_to_fit();
                frame
            });
        }
    }
    let session = Arc::clone(session);
    let frame = Frame { session, role, actor: None, queue: VecDeque::new(), unwound: Vec::new() };
    FRAMES.with(|frames| frames.borrow_mut().push(frame));
    let _leave = Leave;
    body()
}
