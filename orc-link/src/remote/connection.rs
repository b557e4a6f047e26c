//! The JIT's side of a connection, from the greeting to the executor's end.

use std::fs::File;
use std::io::{self, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use orc_core::process::spawn_deaf;
use orc_core::{Address, Error, ExecutorError};
use serde::de::DeserializeOwned;

use super::channel::{Channel, Work, lock};
use super::child::Child;
use super::protocol::{
    self, Callback, Description, Destination, Envelope, Failure, Handle, Quick, Request, Run,
    Ticket,
};
use super::{RemoteError, greeting};
use crate::process::stubs::{Local, Route, on_large_stack};

/// How long an executor may take to introduce itself, and to exit once nothing needs it.
const PATIENCE: Duration = Duration::from_secs(10);

/// A function of the JIT's that the executor may ask for.
#[derive(Clone)]
pub(super) enum Service {
    Handler(Arc<dyn Fn(u64) -> u64 + Send + Sync>),
    Stubs(Local),
}

/// Withdraws a [`Service`] when dropped.
#[derive(Debug)]
pub(super) struct Offer {
    shared: Weak<Shared>,
    pub(super) handle: Handle,
}

impl Drop for Offer {
    fn drop(&mut self) {
        if let Some(shared) = self.shared.upgrade().filter(|it| !it.channel.is_forked()) {
            // What the function owns is dropped after the lock.
            let _service = lock(&shared.services).remove(&self.handle);
        }
    }
}

/// Held by everything that lives in the executor. Dropping it ends the executor.
pub(super) struct Connection {
    pub(super) shared: Arc<Shared>,
    last_handle: AtomicU64,
}

/// What the listening thread holds too.
pub(super) struct Shared {
    pub(super) channel: Channel<Request>,
    pub(super) child: Option<Child>,
    services: Mutex<HashMap<Handle, Service>>,
    /// Leads to a thread that refuses the callbacks for which no other can be started.
    standby: OnceLock<Sender<Work>>,
}

impl Connection {
    /// Takes over streams on which the JIT's greeting has been sent.
    pub(super) fn open(
        [input, output]: [File; 2],
        child: Option<Child>,
    ) -> Result<(Self, Description), RemoteError> {
        // Nobody joins the listener.
        orc_core::process::stay_loaded();
        let channel = Channel::new(output);
        let (services, standby) = Default::default();
        let shared = Arc::new(Shared { channel, child, services, standby });
        let listener = Arc::clone(&shared);
        if let Err(cause) = spawn_deaf("orc-listen", move || listener.listen(input)) {
            return Err(shared.conclude(cause.into()));
        }
        let description = shared.await_description().map_err(|error| {
            shared.abandon();
            match error {
                RemoteError::Version { .. } => error,
                _ => RemoteError::NotAnExecutor(Box::new(error)),
            }
        })?;
        Ok((Self { shared, last_handle: AtomicU64::new(protocol::PROCESS) }, description))
    }

    pub(super) fn new_handle(&self) -> Handle {
        self.last_handle.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn offer(&self, handle: Handle, service: Service) -> Offer {
        if !self.shared.channel.is_forked() {
            lock(&self.shared.services).insert(handle, service);
        }
        Offer { shared: Arc::downgrade(&self.shared), handle }
    }

    /// Makes sure that there is a thread on which a first call's failure handler can run. The
    /// listener will not do, because the handler may use the executor.
    pub(super) fn ensure_standby(&self) -> Result<(), ExecutorError> {
        if self.shared.standby.get().is_none() {
            let (sender, jobs) = mpsc::channel::<Work>();
            spawn_deaf("orc-standby", move || jobs.into_iter().for_each(|job| job()))
                .map_err(no_thread)?;
            self.shared.standby.get_or_init(|| sender);
        }
        Ok(())
    }

    pub(super) fn call<T: DeserializeOwned>(&self, request: Quick) -> Result<T, ExecutorError> {
        self.shared.channel.call(Request::Quick(request))
    }

    pub(super) fn post(&self, request: Quick) -> Result<(), ExecutorError> {
        Ok(self.shared.channel.post(Request::Quick(request))?)
    }

    pub(super) fn run<T: DeserializeOwned>(&self, request: Run) -> Result<T, ExecutorError> {
        self.shared.channel.call(Request::Run(request))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.shared.channel.is_forked() {
            return;
        }
        let _ = self.shared.channel.exchange(Request::Run(Run::Exit(0)), PATIENCE);
        self.shared.abandon();
    }
}

impl Shared {
    fn await_description(&self) -> Result<Description, RemoteError> {
        let answer = self.channel.exchange(Request::Quick(Quick::Describe), PATIENCE)?;
        Ok(postcard::from_bytes(&answer?)?)
    }

    /// Stops waiting for the executor to end by itself.
    fn abandon(&self) {
        if let Some(child) = &self.child {
            child.kill();
            self.channel.await_ending();
        }
        self.channel.close();
    }

    fn listen(self: Arc<Self>, input: File) {
        let mut input = BufReader::new(input);
        let error = match greeting::expect(greeting::EXECUTOR, &mut input) {
            Ok(()) => {
                self.channel.listen(input, |envelope, callback| self.serve(envelope, callback))
            }
            Err(error) => error,
        };
        self.channel.end(self.conclude(error));
    }

    /// Waits for the process, and returns the best account of why the connection is over.
    fn conclude(&self, error: RemoteError) -> RemoteError {
        let Some(child) = &self.child else { return error };
        if matches!(error, RemoteError::Disconnected) {
            // The program may well go on, having called `exec`.
            return child.wait().map_or(error, RemoteError::Ended);
        }
        child.kill();
        child.wait();
        error
    }

    /// Has another thread serve a callback, which may wait for answers from the listener.
    fn serve(self: &Arc<Self>, envelope: Envelope, callback: Callback) {
        let ticket = envelope.ticket;
        let work = self.replying(ticket, move |this| this.answer(callback));
        if let Some(give) = self.channel.caller_behind(envelope) {
            return give(work);
        }
        let Err(cause) = spawn_deaf("orc-callback", work).map_err(no_thread) else { return };
        match self.standby.get() {
            Some(standby) => {
                drop(standby.send(self.replying(ticket, move |this| this.refuse(callback, cause))));
            }
            None => drop(self.channel.reply(ticket, Err(cause.into()))),
        }
    }

    /// The work of finding an `answer` and sending it.
    fn replying(
        self: &Arc<Self>,
        ticket: Option<Ticket>,
        answer: impl FnOnce(&Self) -> protocol::Answer + Send + 'static,
    ) -> Work {
        let this = Arc::clone(self);
        Box::new(move || {
            let answer = AssertUnwindSafe(|| answer(&this));
            let answer = this.channel.serving(ticket, || catch_unwind(answer));
            let panicked = |_| Err(Failure::Other("the JIT panicked".to_owned()));
            drop(this.channel.reply(ticket, answer.unwrap_or_else(panicked)));
        })
    }

    fn service_for(&self, callback: Callback) -> Option<Service> {
        lock(&self.services).get(&callback.service()).cloned()
    }

    fn answer(&self, callback: Callback) -> protocol::Answer {
        match (callback, self.service_for(callback)) {
            (Callback::Handler { argument, .. }, Some(Service::Handler(handler))) => {
                protocol::answer(handler(argument))
            }
            (Callback::FirstCall { index, .. }, Some(Service::Stubs(stubs))) => {
                on_large_stack(|| self.land(&stubs, stubs.first_call.target(index)))
            }
            (Callback::Ahead { index, .. }, Some(Service::Stubs(stubs))) => {
                protocol::answer(on_large_stack(|| stubs.ahead(index)).map(Address::get))
            }
            (Callback::Callees { index, .. }, Some(Service::Stubs(stubs))) => {
                let callees = on_large_stack(|| stubs.callees(index));
                protocol::answer(Vec::from_iter(callees.into_iter().map(Address::get)))
            }
            _ => Err(Failure::Other(format!(
                "the JIT offers no such service as number {}",
                callback.service()
            ))),
        }
    }

    /// The answer to a callback that cannot be served.
    fn refuse(&self, callback: Callback, cause: ExecutorError) -> protocol::Answer {
        match (callback, self.service_for(callback)) {
            (Callback::FirstCall { .. }, Some(Service::Stubs(stubs))) => {
                self.land(&stubs, Err(Error::failed("a first call", cause)))
            }
            _ => Err(cause.into()),
        }
    }

    /// The answer to a first call.
    fn land(&self, stubs: &Local, target: Result<Address, Error>) -> protocol::Answer {
        let landing = match target {
            // The program has ended meanwhile, and its caller with it: nothing has failed.
            Err(error) if self.channel.ending().is_some() => Err(error),
            target => stubs.on_failure.land(target),
        };
        let landing = landing.map_err(|error| Failure::Other(error.to_string()))?;
        protocol::answer(Destination::from(landing))
    }
}

fn no_thread(cause: io::Error) -> ExecutorError {
    ExecutorError::System { action: "start a thread", cause }
}
