//! Readiness, the spread of failures, and waits that could never end.

use crate::fixture::*;

#[test]
fn a_cycle_becomes_ready_together_when_all_that_it_needs_is_emitted() {
    let (_session, main) = in_place();
    let [a, b, leaf] = ["a", "b", "leaf"].map(|name| resolve(main.started(&[name])));
    let mut lookups = ["a", "b"].map(|name| main.begin(name));
    a.emit_with(names(&["b"]));
    b.emit_with(names(&["a", "leaf"]));
    assert!(lookups.iter_mut().all(|lookup| poll(lookup).is_pending()));
    leaf.emit().unwrap();
    assert!(lookups.into_iter().all(|lookup| ended(lookup).is_ok()));
}

#[test]
fn a_failure_reaches_exactly_the_dependents_with_its_root_cause() {
    on_every_dispatcher(|_, main| {
        let log = Log::default();
        main.add(&["bad"], |r| resolve(r).fail("root cause"));
        main.add(&["top"], log.code("top", &["middle", "shared"]));
        main.add(&["middle"], log.code("middle", &["top", "bad"]));
        main.add(&["shared"], log.code("shared", &[]));
        main.add(&["bystander"], log.code("bystander", &["shared"]));
        for name in ["top", "middle", "bad"] {
            assert_eq!(message(main.lookup(name)), "bad.o: root cause");
        }
        main.lookup_all(names(&["shared", "bystander"])).unwrap();
    });
}

#[test]
fn code_found_in_another_way_is_kept_alive() {
    let ((_session, main), log) = (in_place(), Log::default());
    let responsibility = main.started(&["f"]);
    responsibility.depend_on(&Code::new(log.resource("other")));
    finish(responsibility, 1);
    log.expect(&[]);
    main.remove();
    log.expect(&["finalize other", "drop other"]);
}

#[test]
fn units_that_block_on_each_other_fail_with_a_cycle() {
    type Wait = fn(&Dylib, &str) -> Result<()>;
    let blocking: Wait = |dylib, name| dylib.lookup(name).map(drop);
    let on_a_future: Wait = |dylib, name| dylib.begin(name).wait().map(drop);
    for wait in [blocking, on_a_future] {
        on_every_dispatcher(|_, main| {
            for (name, other) in [("own", "own"), ("a", "b"), ("b", "a")] {
                main.add(&[name], move |r: Responsibility| match wait(r.dylib(), other) {
                    Ok(()) => finish(r, 1),
                    Err(error) => r.fail(error),
                });
            }
            for name in ["own", "a", "b"] {
                assert!(matches!(main.lookup(name), Err(Error::Cycle { .. })));
            }
        });
    }
}

#[test]
fn blocking_until_a_dependent_is_ready_is_a_cycle() {
    on_every_dispatcher(|_, main| {
        main.add(&["user"], Log::default().code("user", &["f"]));
        main.add(&["f"], |responsibility| {
            let responsibility = resolve(responsibility);
            let error = responsibility.dylib().lookup("user").unwrap_err();
            responsibility.fail(error);
        });
        assert_eq!(message(main.lookup("f")), "f.o waits for `user`, which in turn waits for it");
    });
}
