//! Explores the interleavings of the real code, whose primitives `src/sync.rs` swaps for shuttle's.
//!
//! ```text
//! RUSTFLAGS="--cfg shuttle" cargo test -p orc-core --test shuttle --target-dir target/shuttle
//! ```
//!
//! A thread that never wakes is reported as a deadlock. `faults/check.sh` shows that each test
//! fails when a fault is planted.

#[cfg(not(shuttle))]
compile_error!("these tests need RUSTFLAGS=\"--cfg shuttle\"");

use std::sync::Arc;

use orc_core::*;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::atomic::Ordering::SeqCst;
use shuttle::sync::atomic::{AtomicBool, AtomicUsize};
use shuttle::sync::mpsc::channel;
use shuttle::{Config, FailurePersistence, Runner, thread};

const SEED: u64 = 3;
const SCHEDULES: usize = 150;

fn pool(threads: usize) -> Arc<dyn Dispatcher> {
    Arc::new(ThreadPool::new(threads.try_into().unwrap()))
}

/// Its one thread ends with the session, so a session that leaks is a deadlock too.
fn users_executor() -> Arc<dyn Dispatcher> {
    let (sender, tasks) = channel();
    thread::spawn(move || tasks.into_iter().for_each(Task::run));
    Arc::new(move |task| drop(sender.send(task)))
}

/// Runs `scenario` on each dispatcher, under random schedules and under ones with few switches.
fn explore(scenario: fn(Session, Dylib)) {
    let dispatchers: [fn() -> Arc<dyn Dispatcher>; 4] =
        [|| Arc::new(InPlace), || pool(1), || pool(2), users_executor];
    for dispatcher in dispatchers {
        let run = move || {
            // The second scheduler refuses a run of one thread, as some are in place.
            thread::spawn(thread::yield_now);
            let session = Session::with_dispatcher(dispatcher());
            let main = session.create_dylib("main");
            scenario(session, main);
        };
        let mut config = Config::new();
        config.stack_size = 256 << 10;
        config.failure_persistence = FailurePersistence::None;
        config.silence_warnings = true;
        Runner::new(RandomScheduler::new_from_seed(SEED, SCHEDULES), config.clone()).run(run);
        Runner::new(PctScheduler::new_from_seed(SEED, 3, SCHEDULES), config).run(run);
    }
}

fn spawn<T: Send + 'static>(
    dylib: &Dylib,
    work: impl FnOnce(Dylib) -> T + Send + 'static,
) -> thread::JoinHandle<T> {
    let dylib = dylib.clone();
    thread::spawn(move || work(dylib))
}

fn define(dylib: &Dylib, interface: Interface, unit: impl Unit) -> Result<()> {
    // SAFETY: no value is called or followed.
    unsafe { dylib.define(interface, unit) }
}

fn interface(name: &str) -> Interface {
    Interface::new(name).with(name, Flags::EXPORTED)
}

fn add(dylib: &Dylib, name: &str, unit: impl Unit) {
    define(dylib, interface(name), unit).unwrap();
}

fn resolve(responsibility: Responsibility, address: u64) -> Result<Responsibility<Resolved>> {
    responsibility.resolve(|_| Some(Address::new(address).into()))
}

fn finish(responsibility: Responsibility, address: u64) {
    drop(resolve(responsibility, address).and_then(Responsibility::emit));
}

fn get(dylib: &Dylib, name: &str) -> u64 {
    dylib.lookup(name).unwrap().address().unwrap().get()
}

fn begin(dylib: &Dylib, name: &str) -> PendingLookup {
    dylib.lookup_async(Lookup::new().required(name))
}

#[test]
fn no_lookup_misses_its_wake_up() {
    explore(|_session, main| {
        add(&main, "f", |responsibility| drop(thread::spawn(|| finish(responsibility, 1))));
        let blocking = spawn(&main, |main| get(&main, "f"));
        shuttle::future::block_on(begin(&main, "f")).unwrap();
        assert_eq!(blocking.join().unwrap(), 1);
    });
}

#[test]
fn no_worker_misses_its_wake_up() {
    explore(|_session, main| {
        for name in ["a", "b", "c"] {
            add(&main, name, |responsibility| finish(responsibility, 1));
            begin(&main, name).wait().unwrap();
        }
    });
}

#[test]
fn speculation_that_becomes_urgent_is_not_lost() {
    explore(|_session, main| {
        add(&main, "f", |responsibility| finish(responsibility, 1));
        let urgent = spawn(&main, |main| get(&main, "f"));
        main.lookup_async(Lookup::new().required("f").speculative()).wait().unwrap();
        urgent.join().unwrap();
    });
}

#[test]
fn units_that_block_do_not_deadlock() {
    explore(|_session, main| {
        add(&main, "a", |responsibility| finish(responsibility, 1));
        for (name, needs) in [("b", "a"), ("c", "b")] {
            add(&main, name, move |responsibility: Responsibility| {
                let address = get(responsibility.dylib(), needs);
                finish(responsibility, address + 1);
            });
        }
        let other = spawn(&main, |main| get(&main, "b"));
        begin(&main, "c").wait().unwrap();
        assert_eq!((other.join().unwrap(), get(&main, "c")), (2, 3));
    });
}

#[test]
fn a_cycle_of_waits_entered_from_both_ends_is_an_error() {
    explore(|_session, main| {
        define(&main, interface("a"), Alias::new("a", "b", Flags::EXPORTED)).unwrap();
        add(&main, "b", |responsibility: Responsibility| {
            let error = responsibility.dylib().lookup("a").unwrap_err();
            responsibility.fail(error);
        });
        let other = spawn(&main, |main| main.lookup("a"));
        for outcome in [main.lookup("b"), other.join().unwrap()] {
            assert!(matches!(outcome, Err(Error::Cycle { .. })));
        }
    });
}

#[test]
fn initializers_that_need_each_other_do_not_deadlock() {
    explore(|_session, main| {
        for (name, other) in [("a", "b"), ("b", "a")] {
            add(&main, name, move |responsibility| {
                let mut responsibility = resolve(responsibility, 1).unwrap();
                let dylib = responsibility.dylib().clone();
                responsibility.on_start(0, move || Ok(dylib.lookup(other).map(drop)?));
                responsibility.emit().unwrap();
            });
        }
        let other = spawn(&main, |main| get(&main, "a"));
        get(&main, "b");
        other.join().unwrap();
    });
}

#[test]
fn no_lookup_returns_before_the_initializer_has_run() {
    explore(|_session, main| {
        let runs = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&runs);
        add(&main, "f", |responsibility| {
            let mut responsibility = resolve(responsibility, 1).unwrap();
            responsibility.on_start(0, move || {
                counter.fetch_add(1, SeqCst);
                Ok(())
            });
            responsibility.emit().unwrap();
        });
        let check = move |main: Dylib| {
            main.address(&"f".into()).unwrap();
            assert_eq!(runs.load(SeqCst), 1);
        };
        let other = spawn(&main, check.clone());
        check(main);
        other.join().unwrap();
    });
}

/// A unit is consumed by materializing, so a name could be made twice only by two units.
#[test]
fn a_name_that_two_units_offer_is_materialized_once() {
    explore(|_session, main| {
        let made = Arc::new(AtomicUsize::new(0));
        let unit = |address| {
            let made = Arc::clone(&made);
            move |responsibility: Responsibility| {
                let has_f = responsibility.symbols().iter().any(|s| s.name == "f".into());
                made.fetch_add(has_f.into(), SeqCst);
                finish(responsibility, address);
            }
        };
        define(&main, interface("g").with("f", Flags::WEAK), unit(1)).unwrap();
        let strong = unit(2);
        let displaces = spawn(&main, |main| define(&main, interface("f"), strong).is_ok());
        let first = spawn(&main, |main| get(&main, "f"));
        get(&main, "g");
        let winner = if displaces.join().unwrap() { 2 } else { 1 };
        assert_eq!((first.join().unwrap(), get(&main, "f")), (winner, winner));
        assert_eq!(made.load(SeqCst), 1);
    });
}

#[test]
fn a_name_is_generated_once() {
    explore(|_session, main| {
        let asked = AtomicBool::new(false);
        let generator = move |generation: Generation| {
            if asked.swap(true, SeqCst) {
                return generation.fail("asked twice");
            }
            generation.define(interface("f"), |responsibility| finish(responsibility, 1)).unwrap();
        };
        // SAFETY: no value is called or followed.
        unsafe { main.add_generator(generator) }.unwrap();
        let other = spawn(&main, |main| get(&main, "f"));
        assert_eq!((get(&main, "f"), other.join().unwrap()), (1, 1));
    });
}

/// Counts the pieces of code that are in memory.
struct Memory(Arc<AtomicUsize>);

impl Resource for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

#[test]
fn no_handle_is_to_code_that_has_been_freed() {
    explore(|session, main| {
        let in_memory = Arc::new(AtomicUsize::new(0));
        for (name, needs) in [("a", &["b"][..]), ("b", &["a", "leaf"]), ("leaf", &[])] {
            let in_memory = Arc::clone(&in_memory);
            add(&main, name, move |responsibility| {
                let Ok(mut responsibility) = resolve(responsibility, 1) else { return };
                in_memory.fetch_add(1, SeqCst);
                responsibility.keep(Memory(in_memory));
                responsibility.emit_with(needs.iter().copied().collect());
            });
        }
        let other = spawn(&main, |main| main.lookup("b"));
        let remover = spawn(&main, |main| main.remove_symbols(["leaf", "b"]).unwrap());
        let handles = [main.lookup("a").ok(), other.join().unwrap().ok()];
        remover.join().unwrap();
        drop(session);
        let expected = if handles.iter().any(Option::is_some) { 3 } else { 0 };
        assert_eq!(in_memory.load(SeqCst), expected);
        drop(handles);
        assert_eq!(in_memory.load(SeqCst), 0);
    });
}

#[test]
fn an_address_is_that_of_a_current_definition() {
    explore(|_session, main| {
        let name = Name::new("f");
        add(&main, "f", |responsibility| finish(responsibility, 1));
        main.address(&name).unwrap();
        main.address(&name).unwrap();
        let redefine = spawn(&main, |main| {
            main.remove_symbols(["f"]).unwrap();
            add(&main, "f", |responsibility| finish(responsibility, 2));
        });
        for _ in 0..3 {
            let address = main.address(&name).map(Address::get);
            assert!(matches!(address, Ok(1 | 2) | Err(Error::Missing { .. })), "{address:?}");
        }
        redefine.join().unwrap();
        assert_eq!(main.address(&name).unwrap().get(), 2);
    });
}

#[test]
fn no_task_outlasts_its_session() {
    explore(|session, main| {
        let at_work = Arc::new(AtomicUsize::new(0));
        for name in ["a", "b"] {
            let at_work = Arc::clone(&at_work);
            add(&main, name, move |responsibility| {
                at_work.fetch_add(1, SeqCst);
                finish(responsibility, 1);
                at_work.fetch_sub(1, SeqCst);
            });
        }
        let lookup = main.lookup_async(["a", "b"].into_iter().collect());
        drop(session);
        assert_eq!(at_work.load(SeqCst), 0);
        assert!(matches!(lookup.wait(), Ok(_) | Err(Error::DylibRemoved { .. })));
    });
}
