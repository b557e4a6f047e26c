//! One end of a connection: any thread asks, and one thread listens.
//!
//! A thread that waits for an answer serves what the other side asks on its behalf. So a chain of
//! calls back and forth stays on one thread in each process, as it would within a single one: a
//! constructor's first call to a lazy function must not wait for the constructor to finish.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use orc_core::ExecutorError;
use orc_core::process::Mailbox;
use rustix::net::Shutdown;
use serde::de::DeserializeOwned;

use super::lineage::Origin;
use super::protocol::{Answer, Envelope, Frame, Message, Ticket};
use super::{RemoteError, signals};

const HEADER: usize = size_of::<u32>();

/// Not a [`orc_core::fork::Lock`]: these are held while waiting, and a forked child takes none.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The end that sends messages of type `M`.
pub(super) struct Channel<M> {
    /// Absent once closed.
    output: Mutex<Option<File>>,
    waiting: Mutex<Waiting>,
    /// Set while `waiting` is locked.
    ending: OnceLock<RemoteError>,
    origin: Origin,
    messages: PhantomData<fn(M)>,
}

#[derive(Default)]
struct Waiting {
    last_ticket: Ticket,
    callers: HashMap<Ticket, Arc<Mailbox<Event>>>,
}

/// What a waiting thread is woken for.
enum Event {
    Answer(Answer),
    Work(Work),
    End,
}

pub(super) type Work = Box<dyn FnOnce() + Send>;

thread_local! {
    /// The address of a channel, and the message from its other side that this thread is serving.
    static SERVING: Cell<(usize, Option<Ticket>)> = const { Cell::new((0, None)) };
}

impl<M: Message> Channel<M> {
    pub(super) fn new(output: File) -> Self {
        Self {
            output: Mutex::new(Some(output)),
            waiting: Mutex::default(),
            ending: OnceLock::new(),
            origin: Origin::here(),
            messages: PhantomData,
        }
    }

    pub(super) fn is_forked(&self) -> bool {
        self.origin.is_left_behind()
    }

    /// Sends `message`, and waits for its answer or for the connection to end.
    pub(super) fn call<T: DeserializeOwned>(&self, message: M) -> Result<T, ExecutorError> {
        let answer = self.exchange(message, Duration::MAX)?;
        Ok(postcard::from_bytes(&answer?).map_err(RemoteError::from)?)
    }

    /// The same, but gives up if nothing is heard for as long as `patience`.
    pub(super) fn exchange(&self, message: M, patience: Duration) -> Result<Answer, RemoteError> {
        let events = self.ask(message)?;
        loop {
            match events.take(patience).ok_or(RemoteError::Silent(patience))? {
                Event::Answer(answer) => return Ok(answer),
                Event::Work(work) => work(),
                Event::End => return Err(self.await_ending().clone()),
            }
        }
    }

    fn ask(&self, message: M) -> Result<Arc<Mailbox<Event>>, RemoteError> {
        let events = Arc::default();
        let ticket = {
            let mut waiting = self.lock_if_open()?;
            waiting.last_ticket += 1;
            let ticket = waiting.last_ticket;
            waiting.callers.insert(ticket, Arc::clone(&events));
            ticket
        };
        let (channel, served) = SERVING.get();
        let within = served.filter(|_| channel == self.identity());
        match self.send(&Frame::Ask(Envelope { ticket: Some(ticket), within }, message)) {
            // The listener is about to find out why the other side has gone.
            Ok(()) | Err(RemoteError::Disconnected) => Ok(events),
            Err(error) => {
                lock(&self.waiting).callers.remove(&ticket);
                Err(error)
            }
        }
    }

    /// Sends `message`, and does not wait. If it fails on the other side, the connection ends.
    pub(super) fn post(&self, message: M) -> Result<(), RemoteError> {
        drop(self.lock_if_open()?);
        self.send(&Frame::Ask(Envelope::default(), message)).map_err(|error| match error {
            RemoteError::Disconnected => self.await_ending().clone(),
            other => other,
        })
    }

    pub(super) fn reply(&self, ticket: Option<Ticket>, answer: Answer) -> Result<(), RemoteError> {
        if ticket.is_none() && answer.is_ok() {
            return Ok(());
        }
        self.send(&Frame::Answer(ticket, answer))
    }

    /// Runs `work`, which must not unwind, as the service of the other side's message `ticket`.
    pub(super) fn serving<R>(&self, ticket: Option<Ticket>, work: impl FnOnce() -> R) -> R {
        let outer = SERVING.replace((self.identity(), ticket));
        let result = work();
        SERVING.set(outer);
        result
    }

    /// Finds the thread on whose behalf a message was sent, and returns a way to give it work.
    pub(super) fn caller_behind(&self, envelope: Envelope) -> Option<impl FnOnce(Work) + use<M>> {
        let caller = lock(&self.waiting).callers.get(&envelope.within?)?.clone();
        Some(move |work| caller.put(Event::Work(work)))
    }

    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn lock_if_open(&self) -> Result<MutexGuard<'_, Waiting>, RemoteError> {
        if self.is_forked() {
            return Err(RemoteError::Forked);
        }
        let waiting = lock(&self.waiting);
        self.ending().cloned().map_or(Ok(waiting), Err)
    }

    fn send(&self, frame: &Frame<M>) -> Result<(), RemoteError> {
        let mut bytes = postcard::to_extend(frame, vec![0; HEADER])?;
        let size = within_limit::<M>(bytes.len() - HEADER)?;
        bytes[..HEADER].copy_from_slice(&size.to_le_bytes());
        let output = lock(&self.output);
        let output = output.as_ref().ok_or(RemoteError::Disconnected)?;
        self.ending().cloned().map_or(Ok(()), Err)?;
        let written = signals::write_all(output, &bytes).map_err(RemoteError::from);
        // The other side may have half of the frame, or wait for it for ever.
        if let Err(error @ RemoteError::Io(_)) = &written {
            self.end(error.clone());
            let _ = rustix::net::shutdown(output, Shutdown::Both);
        }
        written
    }

    /// Delivers answers, and gives messages to `serve`, until that becomes impossible.
    pub(super) fn listen<Theirs: Message>(
        &self,
        mut input: impl Read,
        mut serve: impl FnMut(Envelope, Theirs),
    ) -> RemoteError {
        loop {
            match receive(&mut input) {
                Ok(Frame::Ask(envelope, message)) => serve(envelope, message),
                Ok(Frame::Answer(None, Err(failure))) => {
                    return failure.into();
                }
                Ok(Frame::Answer(ticket, answer)) => {
                    match ticket.and_then(|ticket| lock(&self.waiting).callers.remove(&ticket)) {
                        Some(caller) => caller.put(Event::Answer(answer)),
                        None => {
                            return RemoteError::Protocol("an answer to no question".to_owned());
                        }
                    }
                }
                Err(error) => return error,
            }
        }
    }

    /// Fails every call, pending or to come, with `reason`.
    pub(super) fn end(&self, reason: RemoteError) {
        let mut waiting = lock(&self.waiting);
        self.ending.get_or_init(|| reason);
        waiting.callers.drain().for_each(|(_, caller)| caller.put(Event::End));
    }

    /// Lets the other side see the end of its input.
    pub(super) fn close(&self) {
        *lock(&self.output) = None;
    }

    pub(super) fn ending(&self) -> Option<&RemoteError> {
        self.ending.get()
    }

    pub(super) fn await_ending(&self) -> &RemoteError {
        self.ending.wait()
    }
}

fn within_limit<M: Message>(size: usize) -> Result<u32, RemoteError> {
    let allowed = u32::try_from(size).ok().filter(|size| *size <= M::LIMIT);
    allowed.ok_or(RemoteError::TooLarge { size, limit: M::LIMIT })
}

fn receive<M: Message>(input: &mut impl Read) -> Result<Frame<M>, RemoteError> {
    let mut header = [0; HEADER];
    input.read_exact(&mut header)?;
    let size = within_limit::<M>(u32::from_le_bytes(header) as usize)?;
    // Memory is taken as the bytes arrive, and not on the header's word.
    let mut bytes = Vec::with_capacity(size.min(1 << 16) as usize);
    if input.take(size.into()).read_to_end(&mut bytes)? < size as usize {
        return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
    }
    Ok(postcard::from_bytes(&bytes)?)
}
