//! Units that contain no code, and ways to drive and watch them.

use std::pin::Pin;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::thread;

pub(crate) use orc_core::*;

pub(crate) const STRONG: Flags = Flags::EXPORTED;
pub(crate) const WEAK: Flags = Flags::EXPORTED.union(Flags::WEAK);
pub(crate) const COMMON: Flags = Flags::EXPORTED.union(Flags::COMMON);

pub(crate) fn in_place() -> (Session, Dylib) {
    with_main(Session::new())
}

pub(crate) fn dispatched(dispatcher: impl Dispatcher) -> (Session, Dylib) {
    with_main(Session::with_dispatcher(Arc::new(dispatcher)))
}

fn with_main(session: Session) -> (Session, Dylib) {
    let main = session.create_dylib("main");
    (session, main)
}

pub(crate) fn pool(threads: usize) -> ThreadPool {
    ThreadPool::new(threads.try_into().unwrap())
}

/// A session whose tasks wait until the test runs them.
pub(crate) fn queued() -> (Session, Dylib, Receiver<Task>) {
    let (sender, tasks) = channel();
    let (session, main) = dispatched(move |task| drop(sender.send(task)));
    (session, main, tasks)
}

/// Runs `test` in place, on pools, on a user's executor of one thread, and on one of none.
pub(crate) fn on_every_dispatcher(test: impl Fn(&Session, &Dylib)) {
    let (session, main, tasks) = queued();
    thread::spawn(move || tasks.into_iter().for_each(Task::run));
    let others = [in_place(), dispatched(pool(1)), dispatched(pool(4)), dispatched(Task::run)];
    for (session, main) in others.into_iter().chain([(session, main)]) {
        test(&session, &main);
    }
}

/// Runs the calling test again, alone in a process, with `body` as its body.
pub(crate) fn in_own_process(body: impl FnOnce()) {
    const MARK: &str = "ORC_CORE_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let mut test = Command::new(std::env::current_exe().unwrap());
    let output =
        test.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

/// Strong symbols, from a unit that is called after the first.
pub(crate) fn interface(names: &[&str]) -> Interface {
    let empty = Interface::new(format!("{}.o", names[0]));
    names.iter().fold(empty, |interface, name| interface.with(*name, STRONG))
}

pub(crate) fn names(names: &[&str]) -> Lookup {
    names.iter().copied().collect()
}

pub(crate) fn at(address: u64) -> Absolute {
    Absolute::data(Address::new(address))
}

pub(crate) fn resolve(responsibility: Responsibility) -> Responsibility<Resolved> {
    responsibility.resolve(|_| Some(at(1).value)).unwrap()
}

/// Resolves every symbol to `address`, and emits.
pub(crate) fn finish(responsibility: Responsibility, address: u64) {
    responsibility.resolve(|_| Some(at(address).value)).unwrap().emit().unwrap();
}

pub(crate) fn poll(lookup: &mut PendingLookup) -> Poll<Result<Vec<Option<Symbol>>>> {
    Pin::new(lookup).poll(&mut Context::from_waker(Waker::noop()))
}

/// The outcome of a lookup that must have ended.
#[track_caller]
pub(crate) fn ended(mut lookup: PendingLookup) -> Result<Vec<Option<Symbol>>> {
    let Poll::Ready(outcome) = poll(&mut lookup) else { panic!("the lookup is still waiting") };
    outcome
}

#[track_caller]
pub(crate) fn message<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}

/// Safe ways to define, since no value here is ever called or followed.
pub(crate) trait Define {
    fn try_add(&self, interface: Interface, unit: impl Unit) -> Result<()>;

    #[track_caller]
    fn add(&self, names: &[&str], unit: impl Unit) {
        self.try_add(interface(names), unit).unwrap();
    }

    /// Defines a unit that passes its responsibility to the test.
    fn hold(&self, names: &[&str]) -> Receiver<Responsibility> {
        let (sender, receiver) = channel();
        self.add(names, move |responsibility| drop(sender.send(responsibility)));
        receiver
    }
}

impl Define for Dylib {
    fn try_add(&self, interface: Interface, unit: impl Unit) -> Result<()> {
        // SAFETY: no value is called or followed.
        unsafe { self.define(interface, unit) }
    }
}

impl Define for Tracker {
    fn try_add(&self, interface: Interface, unit: impl Unit) -> Result<()> {
        // SAFETY: no value is called or followed.
        unsafe { self.define(interface, unit) }
    }
}

pub(crate) trait Shorthand {
    fn set(&self, name: &str, symbol: Absolute);
    fn generator(&self, generator: impl Generator) -> GeneratorId;
    fn alias(&self, alias: Alias);
    /// The address that a lookup finds.
    fn get(&self, name: &str) -> u64;
    fn begin(&self, name: &str) -> PendingLookup;
    /// Defines a unit, asks for its first symbol in place, and returns its responsibility.
    fn started(&self, names: &[&str]) -> Responsibility;
}

impl Shorthand for Dylib {
    fn set(&self, name: &str, symbol: Absolute) {
        // SAFETY: no value is called or followed.
        unsafe { self.define_absolute(name, symbol) }.unwrap();
    }

    fn generator(&self, generator: impl Generator) -> GeneratorId {
        // SAFETY: no value is called or followed.
        unsafe { self.add_generator(generator) }.unwrap()
    }

    fn alias(&self, alias: Alias) {
        self.try_add(alias.interface(), alias).unwrap();
    }

    #[track_caller]
    fn get(&self, name: &str) -> u64 {
        self.lookup(name).unwrap().address().unwrap().get()
    }

    fn begin(&self, name: &str) -> PendingLookup {
        self.lookup_async(names(&[name]))
    }

    fn started(&self, names: &[&str]) -> Responsibility {
        let held = self.hold(names);
        self.begin(names[0]);
        held.try_recv().unwrap()
    }
}

/// What has happened, in order.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub(crate) fn note(&self, event: impl Into<String>) {
        self.0.lock().unwrap().push(event.into());
    }

    /// The events since the last call.
    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    #[track_caller]
    pub(crate) fn expect(&self, events: &[&str]) {
        assert_eq!(self.take(), events);
    }

    /// A resource that notes its end.
    pub(crate) fn resource(&self, name: &str) -> Noted {
        Noted(self.clone(), name.into())
    }

    /// A unit that notes being materialized and told of discards.
    pub(crate) fn unit(&self, address: u64) -> NotedUnit {
        NotedUnit(self.clone(), address)
    }

    /// A unit that keeps a resource called `name`, and depends on `needs`.
    pub(crate) fn code(&self, name: &str, needs: &[&str]) -> impl Unit + use<> {
        let (log, name, needs) = (self.clone(), name.to_owned(), names(needs));
        move |responsibility| {
            let mut responsibility = resolve(responsibility);
            responsibility.keep(log.resource(&name));
            responsibility.emit_with(needs);
        }
    }
}

pub(crate) struct Noted(Log, String);

impl Resource for Noted {
    fn finalize(&mut self) {
        self.0.note(format!("finalize {}", self.1));
    }
}

impl Drop for Noted {
    fn drop(&mut self) {
        self.0.note(format!("drop {}", self.1));
    }
}

pub(crate) struct NotedUnit(Log, u64);

impl Unit for NotedUnit {
    fn materialize(self: Box<Self>, responsibility: Responsibility) {
        let names: Vec<_> = responsibility.symbols().iter().map(|s| s.name.to_string()).collect();
        self.0.note(format!("{} makes {}", self.1, names.join(" ")));
        finish(responsibility, self.1);
    }

    fn discard(&mut self, name: &Name) {
        self.0.note(format!("{} discards {name}", self.1));
    }
}
