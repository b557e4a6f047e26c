//! The ways to ask for symbols.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread;

use crate::fixture::*;

#[test]
fn a_batch_answers_in_order_with_none_for_an_undefined_weak_name() {
    on_every_dispatcher(|_, main| {
        main.add(&["a"], |r| finish(r, 1));
        main.add(&["b"], |r| finish(r, 2));
        let found = main.lookup_all(names(&["b", "b"]).weak("none").weak("a")).unwrap();
        let found: Vec<_> = found.into_iter().map(|s| Some(s?.address()?.get())).collect();
        assert_eq!(found, [Some(2), Some(2), None, Some(1)]);
    });
}

#[test]
fn a_failed_batch_lists_every_missing_name_and_materializes_nothing() {
    let ((_session, main), log) = (in_place(), Log::default());
    main.add(&["f"], log.unit(1));
    let lookup = names(&["x", "f", "_Z1yv"]).weak("z");
    assert_eq!(message(main.lookup_all(lookup)), "undefined symbols `x`, `y()`");
    log.expect(&[]);
}

#[test]
fn a_lookup_ends_at_the_state_it_chose() {
    let (_session, main) = in_place();
    let held = main.hold(&["f"]);
    let until = |state| main.lookup_async(names(&["f"]).until(state));

    let declared = ended(until(SymbolState::Declared)).unwrap().remove(0).unwrap();
    assert_eq!((declared.flags(), declared.value()), (STRONG, None));
    assert!(held.try_recv().is_err());

    ended(until(SymbolState::Materializing)).unwrap();
    let responsibility = held.try_recv().unwrap();
    let (mut resolved, mut ready) = (until(SymbolState::Resolved), until(SymbolState::Ready));
    assert!(poll(&mut resolved).is_pending());

    let responsibility = resolve(responsibility);
    assert_eq!(ended(resolved).unwrap().remove(0).unwrap().value(), Some(at(1).value));
    assert!(poll(&mut ready).is_pending());

    responsibility.emit().unwrap();
    ended(ready).unwrap();
}

#[test]
fn a_future_wakes_the_waker_that_polled_it_last() {
    struct Named(Log, &'static str);
    impl Wake for Named {
        fn wake(self: Arc<Self>) {
            self.0.note(self.1);
        }
    }
    let ((_session, main), log) = (in_place(), Log::default());
    let responsibility = main.started(&["f"]);
    let mut lookup = main.begin("f");
    for name in ["old", "new"] {
        let waker = Waker::from(Arc::new(Named(log.clone(), name)));
        assert!(Pin::new(&mut lookup).poll(&mut Context::from_waker(&waker)).is_pending());
    }
    finish(responsibility, 1);
    log.expect(&["new"]);
    ended(lookup).unwrap();
}

#[test]
fn threads_that_ask_at_once_materialize_once() {
    on_every_dispatcher(|_, main| {
        let log = Log::default();
        main.add(&["f", "g"], log.unit(1));
        thread::scope(|scope| {
            for name in ["f", "g", "f", "g"] {
                scope.spawn(move || assert_eq!(main.get(name), 1));
            }
        });
        log.expect(&["1 makes f g"]);
    });
}

#[test]
fn the_members_of_a_set_are_materialized_though_nothing_names_them() {
    let ((_session, main), log) = (in_place(), Log::default());
    for (id, set) in [(1, "plugins"), (2, "others"), (3, "plugins")] {
        let (mut interface, log) = (Interface::new("member.o"), log.clone());
        interface.join(Set::Named(set.into()));
        let unit = move |responsibility| {
            log.note(id.to_string());
            finish(responsibility, id);
        };
        main.try_add(interface, unit).unwrap();
    }
    let found = main.lookup_all(Lookup::new().with_members(Set::Named("plugins".into())));
    assert!(found.unwrap().is_empty());
    log.expect(&["1", "3"]);
}

#[test]
fn the_members_of_a_set_can_be_walked_from_the_last() {
    let ((_session, main), set) = (in_place(), Set::Named("table".into()));
    let (sender, held) = std::sync::mpsc::channel();
    for name in ["a", "b"] {
        let (mut interface, sender) = (interface(&[name]), sender.clone());
        interface.join(set.clone());
        main.try_add(interface, move |r| sender.send(r).unwrap()).unwrap();
    }
    let last = main.last_member(&set, None).unwrap();
    let first = main.last_member(&set, Some(&last)).unwrap();
    assert_eq!(main.last_member(&set, Some(&first)), None);
    main.lookup_async(Lookup::new().required(&first));
    let responsibility: Responsibility = held.try_recv().unwrap();
    assert_eq!(responsibility.origin().to_string(), "a.o");
    assert_eq!(responsibility.membership(&set), Some(first));
    assert_eq!(responsibility.membership(&Set::Initializers), None);
}
