//! Which thread does the work, and what happens when users' code blocks or panics.

use std::pin::Pin;
use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};
use std::thread;

use crate::fixture::*;

/// A unit that blocks until `name` in `dylib` is ready, and adds one to it.
fn successor(dylib: &Dylib, name: &str) -> impl Unit + use<> {
    let (dylib, name) = (dylib.clone(), name.to_owned());
    move |responsibility| finish(responsibility, dylib.get(&name) + 1)
}

#[test]
fn in_place_work_runs_on_the_thread_that_asked() {
    let ((_session, main), me) = (in_place(), thread::current().id());
    main.add(&["f"], move |r| finish(r, u64::from(thread::current().id() == me)));
    assert_eq!(main.get("f"), 1);
}

#[test]
fn the_pool_runs_units_in_parallel() {
    let ((_session, main), all_running) = (dispatched(pool(3)), Arc::new(Barrier::new(3)));
    for name in ["a", "b", "c"] {
        let all_running = Arc::clone(&all_running);
        main.add(&[name], move |responsibility| {
            all_running.wait();
            finish(responsibility, 1);
        });
    }
    main.lookup_async(names(&["a", "b", "c"])).wait().unwrap();
}

#[test]
fn the_pool_runs_urgent_work_first_and_speculation_that_has_become_urgent() {
    let ((_session, main), log) = (dispatched(pool(1)), Log::default());
    let gate = Arc::new(Barrier::new(2));
    let worker = Arc::clone(&gate);
    main.add(&["busy"], move |_| _ = (worker.wait(), worker.wait()));
    main.begin("busy");
    gate.wait();
    for name in ["maybe", "promoted", "urgent"] {
        main.add(&[name], log.unit(1));
    }
    let speculation = main.lookup_async(names(&["maybe", "promoted"]).speculative());
    main.lookup_async(names(&["urgent", "promoted"]));
    gate.wait();
    speculation.wait().unwrap();
    log.expect(&["1 makes urgent", "1 makes promoted", "1 makes maybe"]);
}

#[test]
fn units_may_block_on_others_even_with_one_thread() {
    on_every_dispatcher(|_, main| {
        main.add(&["c"], successor(main, "b"));
        main.add(&["b"], successor(main, "a"));
        main.add(&["a"], |r| finish(r, 1));
        main.lookup_async(names(&["c", "b", "a"])).wait().unwrap();
        assert_eq!(main.get("c"), 3);
    });
}

#[test]
fn a_unit_may_block_on_another_session_that_shares_its_only_thread() {
    let pool = Arc::new(pool(1));
    let sessions = [(); 2].map(|()| Session::with_dispatcher(pool.clone()));
    let [outer, inner] = sessions.each_ref().map(|session| session.create_dylib("main"));
    inner.add(&["a"], |r| finish(r, 1));
    inner.add(&["b"], |r| finish(r, 2));
    outer.add(&["f"], move |responsibility| {
        inner.lookup_all(names(&["a", "b"])).unwrap();
        finish(responsibility, 3);
    });
    outer.begin("f").wait().unwrap();
}

#[test]
fn a_panic_fails_that_unit_alone() {
    on_every_dispatcher(|_, main| {
        main.add(&["bad"], |_responsibility| panic!("boom"));
        main.add(&["later"], |r| resolve(r).lookup(names(&["good"]), |_r, _| panic!("bang")));
        main.add(&["good"], |r| finish(r, 1));
        main.lookup_async(names(&["bad", "later", "good"]));
        assert_eq!(message(main.lookup("bad")), "bad.o panicked: boom");
        assert_eq!(message(main.lookup("later")), "later.o panicked: bang");
        assert_eq!(main.get("good"), 1);
    });
}

/// Panics in every callback that has no lookup of its own to fail.
struct Panics;

impl Resource for Panics {
    fn adopted(&self, _: &WeakCode) {
        panic!("adopted");
    }

    fn finalize(&mut self) {
        panic!("finalize");
    }
}

impl ResourceManager for Panics {
    fn removed(&self, _: TrackerId) {
        panic!("removed");
    }

    fn transferred(&self, _: TrackerId, _: TrackerId) {
        panic!("transferred");
    }
}

impl Wake for Panics {
    fn wake(self: Arc<Self>) {
        panic!("wake");
    }
}

impl Dispatcher for Panics {
    fn accepts(&self, _: &Work) -> bool {
        panic!("accepts");
    }

    fn dispatch(&self, _: Task) {
        panic!("dispatch");
    }
}

impl Unit for Panics {
    fn materialize(self: Box<Self>, _: Responsibility) {}

    fn discard(&mut self, _: &Name) {
        panic!("discard");
    }
}

#[test]
fn a_panic_in_any_other_callback_costs_nobody_else_anything() {
    let ((session, main), log) = (dispatched(Panics), Log::default());
    session.add_resource_manager(Arc::new(Panics));
    drop(main.tracker());
    main.add(&["lazy", "other"], Panics);
    main.remove_symbols(["other"]).unwrap();
    assert_eq!(message(main.lookup("lazy")), "lazy.o panicked: discard");

    let responsibility = main.started(&["f"]);
    main.alias(Alias::new("g", "f", STRONG));
    let mut first = main.lookup_async(names(&["f"]).until(SymbolState::Resolved));
    let waker = Waker::from(Arc::new(Panics));
    assert!(Pin::new(&mut first).poll(&mut Context::from_waker(&waker)).is_pending());
    let second = main.begin("g");
    let mut responsibility = resolve(responsibility);
    responsibility.keep(log.resource("memory"));
    responsibility.keep(Panics);
    responsibility.emit().unwrap();
    ended(second).unwrap();
    drop(session);
    log.expect(&["finalize memory", "drop memory"]);
}

#[test]
fn a_task_that_is_dropped_fails_its_unit() {
    for (_session, main) in [dispatched(drop::<Task>), dispatched(|_task| panic!("full"))] {
        main.add(&["f"], |r| finish(r, 1));
        assert_eq!(message(main.lookup("f")), "f.o was abandoned before it was emitted");
    }
}

#[test]
fn dropping_the_session_cancels_work_that_has_not_begun() {
    let ((session, main, tasks), log) = (queued(), Log::default());
    let resource = log.resource("unit");
    main.add(&["f"], move |r| resolve(r).keep(resource));
    let lookup = main.begin("f");
    drop(session);
    log.expect(&["drop unit"]);
    assert_eq!(message(ended(lookup)), "dylib main has been removed");
    assert_eq!(tasks.try_iter().map(Task::run).count(), 1);
}

#[test]
fn dropping_the_session_waits_for_work_that_is_running() {
    let ((session, main), log) = (dispatched(pool(1)), Log::default());
    let ((begun, has_begun), unit_log) = (channel(), log.clone());
    main.add(&["f"], move |responsibility: Responsibility| {
        begun.send(()).unwrap();
        while responsibility.check().is_ok() {
            thread::yield_now();
        }
        unit_log.note("stopped");
    });
    main.begin("f");
    has_begun.recv().unwrap();
    drop(session);
    log.expect(&["stopped"]);
}

#[test]
fn a_unit_may_drop_the_session_that_runs_it() {
    let (session, main) = dispatched(pool(1));
    main.add(&["f"], move |_responsibility| drop(session));
    assert_eq!(message(main.begin("f").wait()), "dylib main has been removed");
}
