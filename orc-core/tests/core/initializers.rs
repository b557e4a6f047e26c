//! Initializers run once, in order, before a lookup returns their code.

use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier};
use std::thread;

use crate::fixture::*;

fn add(
    dylib: &Dylib,
    (name, priority): (&str, i32),
    needs: &[&str],
    initializer: impl FnOnce(&Dylib) -> Result<(), BoxError> + Send + 'static,
) {
    let (mut interface, needs) = (interface(&[name]), names(needs));
    interface.join(Set::Initializers);
    let unit = move |responsibility| {
        let mut responsibility = resolve(responsibility);
        let dylib = responsibility.dylib().clone();
        responsibility.on_start(priority, move || initializer(&dylib));
        responsibility.emit_with(needs);
    };
    dylib.try_add(interface, unit).unwrap();
}

fn add_noted(dylib: &Dylib, log: &Log, unit: (&'static str, i32), needs: &[&str]) {
    let log = log.clone();
    add(dylib, unit, needs, move |_| {
        log.note(unit.0);
        Ok(())
    });
}

#[test]
fn they_run_once_by_priority_and_then_in_the_chosen_order() {
    for (order, expected) in [
        (StartOrder::Dependencies, ["early", "leaf", "top"]),
        (StartOrder::Definition, ["early", "top", "leaf"]),
    ] {
        on_every_dispatcher(|_, main| {
            let log = Log::default();
            add_noted(main, &log, ("top", 0), &["leaf"]);
            add_noted(main, &log, ("leaf", 0), &[]);
            add_noted(main, &log, ("early", -1), &["top"]);
            main.lookup_all(names(&["early"]).until(SymbolState::Resolved)).unwrap();
            log.expect(&[]);
            main.lookup_all(names(&["early"]).start_order(order)).unwrap();
            main.lookup_all(names(&["top", "leaf", "early"])).unwrap();
            log.expect(&expected);
        });
    }
}

#[test]
fn those_that_nothing_refers_to_run_as_members() {
    let ((_session, main), log) = (in_place(), Log::default());
    add_noted(&main, &log, ("a", 0), &[]);
    add_noted(&main, &log, ("b", 0), &[]);
    assert!(main.has_initializers());
    for _ in 0..2 {
        main.lookup_all(Lookup::new().with_members(Set::Initializers)).unwrap();
    }
    log.expect(&["a", "b"]);
    assert!(!main.has_initializers());
}

#[test]
fn a_failure_fails_every_lookup_that_needs_the_code_and_no_other() {
    let ((_session, main), log) = (in_place(), Log::default());
    add(&main, ("bad", 0), &[], |_| Err("no".into()));
    add(&main, ("worse", 0), &[], |_| panic!("boom"));
    add_noted(&main, &log, ("user", 0), &["bad", "good"]);
    add_noted(&main, &log, ("good", 0), &[]);
    for name in ["user", "user", "bad"] {
        assert_eq!(message(main.address(&name.into())), "bad.o: no");
    }
    assert_eq!(message(main.lookup("worse")), "worse.o panicked: boom");
    main.get("good");
    log.expect(&["good"]);
}

#[test]
fn one_may_look_up_its_own_unit_and_new_code_that_needs_it() {
    on_every_dispatcher(|_, main| {
        let log = Log::default();
        add_noted(main, &log, ("inner", 0), &["outer"]);
        main.add(&["blocking"], |r: Responsibility| {
            let address = r.dylib().get("outer");
            finish(r, address);
        });
        let outer_log = log.clone();
        add(main, ("outer", 0), &[], move |dylib| {
            dylib.lookup_all(names(&["outer", "inner", "blocking"]))?;
            outer_log.note("outer ends");
            Ok(())
        });
        main.get("outer");
        main.get("inner");
        log.expect(&["inner", "outer ends"]);
    });
}

#[test]
fn another_thread_waits_until_they_have_run() {
    let (_session, main) = in_place();
    let ((begun, has_begun), (go_on, may_go_on)) = (channel(), channel());
    add(&main, ("f", 0), &[], move |_| {
        begun.send(())?;
        Ok(may_go_on.recv()?)
    });
    thread::scope(|scope| {
        scope.spawn(|| main.get("f"));
        has_begun.recv().unwrap();
        let mut second = main.begin("f");
        let waited = poll(&mut second).is_pending();
        go_on.send(()).unwrap();
        assert!(waited);
        second.wait().unwrap();
    });
}

#[test]
fn two_on_different_threads_may_look_each_other_up() {
    on_every_dispatcher(|_, main| {
        let both_running = Arc::new(Barrier::new(2));
        for (name, other) in [("a", "b"), ("b", "a")] {
            let both_running = Arc::clone(&both_running);
            add(main, (name, 0), &[], move |dylib| {
                both_running.wait();
                Ok(dylib.lookup(other).map(drop)?)
            });
        }
        thread::scope(|scope| {
            scope.spawn(|| main.get("a"));
            main.get("b");
        });
    });
}
