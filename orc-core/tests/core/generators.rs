//! Definitions that are made when a lookup misses.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use crate::fixture::*;

/// Adds a generator that passes its requests to the test.
fn suspended(dylib: &Dylib) -> Receiver<Generation> {
    let (sender, receiver) = channel();
    dylib.generator(move |generation| drop(sender.send(generation)));
    receiver
}

fn answer(generation: Generation, address: u64) {
    let symbols = generation.names().iter().map(|name| (name.clone(), at(address)));
    generation.define_absolutes(&"generated".into(), symbols, None).unwrap();
}

/// A library that has every name but `none`.
struct Everything(Noted);

impl Library for Everything {
    fn name(&self) -> Name {
        "libeverything".into()
    }

    fn find(&self, names: &[Name]) -> Result<Vec<Option<Absolute>>, ExecutorError> {
        let Self(_loaded) = self;
        Ok(names.iter().map(|name| (name.as_bytes() != b"none").then_some(at(7))).collect())
    }
}

#[test]
fn generators_are_asked_in_order_for_what_is_still_missing() {
    let ((_session, main), log) = (in_place(), Log::default());
    main.set("there", at(1));
    let ids = ["a", "b"].map(|own| {
        let log = log.clone();
        main.generator(move |generation: Generation| {
            let required: Vec<_> = generation.required().collect();
            log.note(format!("{own} {:?} {required:?}", generation.names()));
            generation.define(interface(&[own]), |r| finish(r, 2)).unwrap();
        })
    });
    main.lookup_all(names(&["there", "a"]).weak("b")).unwrap();
    log.expect(&[r#"a ["a", "b"] ["a"]"#, r#"b ["b"] []"#]);
    assert!(ids.into_iter().all(|id| main.remove_generator(id) && !main.remove_generator(id)));
    assert!(main.lookup("c").is_err());
    assert_eq!(main.get("b"), 2);
    log.expect(&[]);
}

#[test]
fn a_library_is_filtered_and_stays_loaded_while_it_is_referred_to() {
    let ((session, main), log) = (in_place(), Log::default());
    let generator = LibraryGenerator::new(Arc::new(Everything(log.resource("library"))));
    main.generator(generator.with_filter(|name| name.as_bytes() != b"system"));
    assert_eq!(main.get("puts"), 7);
    assert_eq!(
        message(main.lookup_all(names(&["system", "none"]))),
        "undefined symbols `system`, `none`"
    );
    main.add(&["f"], log.code("f", &["puts"]));
    let f = main.lookup("f").unwrap();
    drop(session);
    log.expect(&[]);
    drop(f);
    log.expect(&["finalize f", "drop f", "drop library"]);
}

#[test]
fn a_suspended_generator_holds_up_only_the_lookups_that_need_it() {
    let (_session, main) = in_place();
    let requests = suspended(&main);
    main.set("there", at(1));
    let (mut slow, mut same, quick) = (main.begin("slow"), main.begin("slow"), main.begin("quick"));
    let [for_slow, for_quick] = requests.try_iter().collect::<Vec<_>>().try_into().unwrap();
    ended(main.begin("there")).unwrap();
    answer(for_quick, 2);
    ended(quick).unwrap();
    assert!(poll(&mut slow).is_pending() && poll(&mut same).is_pending());
    answer(for_slow, 3);
    assert!(ended(slow).is_ok() && ended(same).is_ok());
}

#[test]
fn lookups_of_one_name_share_an_answer_that_is_no_older_than_they_are() {
    for fails in [false, true] {
        let (_session, main) = in_place();
        let requests = suspended(&main);
        let lookups: Vec<_> = (0..50).map(|_| main.begin("none")).collect();
        let end = |generation: Generation| {
            if fails {
                generation.fail("no")
            }
        };
        assert_eq!(requests.try_iter().map(end).count(), 2);
        let expected = if fails { "main: no" } else { "undefined symbol `none`" };
        lookups.into_iter().for_each(|lookup| assert_eq!(message(ended(lookup)), expected));
    }
}

#[test]
fn a_refusal_of_a_weak_reference_does_not_answer_a_required_one() {
    let (_session, main) = in_place();
    let requests = suspended(&main);
    let weak = || main.lookup_async(Lookup::new().weak("f"));
    let (_first, _second, required) = (weak(), weak(), main.begin("f"));
    for generation in requests.try_iter().filter(|g| g.required().count() > 0) {
        answer(generation, 1);
    }
    ended(required).unwrap();
}

#[test]
fn a_failure_spares_a_lookup_that_needs_only_some_of_the_names() {
    let (_session, main) = in_place();
    let requests = suspended(&main);
    let both = || main.lookup_async(names(&["good", "bad"]));
    let (first, second, good) = (both(), both(), main.begin("good"));
    for generation in requests.try_iter() {
        if generation.names().len() == 2 { generation.fail("bad") } else { answer(generation, 1) }
    }
    assert!(ended(first).is_err() && ended(second).is_err() && ended(good).is_ok());
}

#[test]
fn a_panic_fails_the_lookup_that_asked() {
    on_every_dispatcher(|_, main| {
        main.generator(|generation: Generation| {
            assert!(generation.names() != ["bad".into()], "boom");
            answer(generation, 1);
        });
        assert_eq!(message(main.lookup("bad")), "main panicked: boom");
        assert_eq!(main.get("good"), 1);
    });
}

#[test]
fn a_generator_works_for_a_destructor_during_a_panic() {
    struct Asks(Dylib, Log);
    impl Drop for Asks {
        fn drop(&mut self) {
            self.1.note(self.0.lookup("f").is_ok().to_string());
        }
    }
    let ((_session, main), log) = (in_place(), Log::default());
    main.generator(|generation| answer(generation, 1));
    let asks = Asks(main, log.clone());
    let panics = move || {
        let _asks = asks;
        panic!("unrelated");
    };
    thread::spawn(panics).join().unwrap_err();
    log.expect(&["true"]);
}

#[test]
fn a_generator_may_block_on_the_very_name_it_was_asked_for() {
    on_every_dispatcher(|_, main| {
        main.generator(|generation: Generation| {
            assert!(matches!(generation.dylib().lookup("f"), Err(Error::Missing { .. })));
            answer(generation, 1);
        });
        assert_eq!(main.get("f"), 1);
    });
}

#[test]
fn a_generation_may_move_on_while_its_task_is_blocked() {
    let (session, main) = in_place();
    let slow = main.started(&["slow"]);
    let (sender, requests) = channel();
    main.generator(move |generation: Generation| {
        let dylib = generation.dylib().clone();
        sender.send(generation).unwrap();
        dylib.lookup("slow").unwrap();
    });
    thread::scope(|scope| {
        scope.spawn(|| main.get("f"));
        while !session.dump().contains("a generator of main waits for slow") {
            thread::yield_now();
        }
        requests.recv().unwrap().lookup(Lookup::new(), |generation, _| answer(generation, 1));
        assert!(session.dump().contains("a lookup waits for slow"));
        finish(slow, 2);
    });
}

#[test]
fn dylibs_may_reexport_from_each_other() {
    on_every_dispatcher(|session, main| {
        let other = session.create_dylib("other");
        let public = |name: &Name| name.as_bytes() != b"private";
        main.generator(ReexportGenerator::new(&other, Scope::Exported).with_filter(public));
        other.generator(ReexportGenerator::new(main, Scope::Exported));
        main.add(&["mine"], |r| finish(r, 1));
        other.add(&["theirs", "private"], |r| finish(r, 2));
        assert_eq!((other.get("mine"), main.get("theirs")), (1, 2));
        for name in ["private", "none"] {
            assert!(matches!(main.lookup(name), Err(Error::Missing { .. })));
        }
    });
}

#[test]
fn a_cycle_of_reexports_entered_from_both_ends_still_reaches_later_generators() {
    let (session, main, tasks) = queued();
    let other = session.create_dylib("other");
    main.generator(ReexportGenerator::new(&other, Scope::Exported));
    main.generator(|generation| answer(generation, 1));
    other.generator(ReexportGenerator::new(&main, Scope::Exported));
    let lookups = [main.begin("f"), other.begin("f")];
    tasks.try_iter().for_each(Task::run);
    lookups.into_iter().for_each(|lookup| drop(ended(lookup).unwrap()));
}

#[test]
fn removing_the_dylib_ends_the_wait_for_its_generator() {
    let (_session, main) = in_place();
    let requests = suspended(&main);
    let lookup = main.begin("f");
    main.remove();
    assert_eq!(message(ended(lookup)), "dylib main has been removed");
    let late = requests.recv().unwrap().define(interface(&["f"]), |r| finish(r, 1));
    assert!(matches!(late, Err(Error::DylibRemoved { .. })));
}
