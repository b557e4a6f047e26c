//! Taking things away, and when their resources go.

use std::sync::Arc;

use crate::fixture::*;

struct Manager(Log, &'static str);

impl ResourceManager for Manager {
    fn removed(&self, tracker: TrackerId) {
        self.0.note(format!("{} removes {tracker:?}", self.1));
    }

    fn transferred(&self, from: TrackerId, to: TrackerId) {
        self.0.note(format!("{} moves {from:?} to {to:?}", self.1));
    }
}

#[test]
fn symbols_go_all_or_none_and_their_code_with_the_last() {
    let ((_session, main), log) = (in_place(), Log::default());
    main.add(&["f", "g"], log.code("f", &[]));
    main.get("f");
    assert_eq!(message(main.remove_symbols(["f", "x"])), "undefined symbol `x`");
    main.remove_symbols(["f"]).unwrap();
    assert!(main.lookup("f").is_err());
    log.expect(&[]);
    main.remove_symbols(["g"]).unwrap();
    log.expect(&["finalize f", "drop f"]);
}

#[test]
fn a_transfer_moves_definitions_at_every_stage_and_managers_are_told() {
    let ((session, main), log) = (in_place(), Log::default());
    for name in ["old", "new"] {
        session.add_resource_manager(Arc::new(Manager(log.clone(), name)));
    }
    let (from, to) = (main.tracker(), main.tracker());
    let (from_id, to_id) = (from.id(), to.id());
    from.add(&["ready"], |r| finish(r, 1));
    from.add(&["lazy"], |r| finish(r, 2));
    let held = from.hold(&["busy"]);
    let (_, busy) = (main.get("ready"), main.begin("busy"));
    let responsibility = held.recv().unwrap();
    assert_eq!(responsibility.with_tracker(|id| id).unwrap(), from_id);

    from.transfer_to(&to).unwrap();
    let moves = format!("moves {from_id:?} to {to_id:?}");
    assert_eq!(log.take(), [format!("old {moves}"), format!("new {moves}")]);
    assert_eq!(responsibility.with_tracker(|id| id).unwrap(), to_id);
    from.remove();
    assert_eq!(main.get("ready"), 1);
    log.take();

    to.remove();
    assert_eq!(log.take(), ["new", "old"].map(|name| format!("{name} removes {to_id:?}")));
    assert_eq!(message(ended(busy)), "`busy` was removed before it was ready");
    assert_eq!(
        message(main.lookup_all(names(&["ready", "lazy", "busy"]))),
        "undefined symbols `ready`, `lazy`, `busy`"
    );
    assert!(responsibility.with_tracker(|id| id).is_err());
}

#[test]
fn dropping_a_tracker_removes_nothing() {
    let (_session, main) = in_place();
    main.tracker().add(&["f"], |r| finish(r, 1));
    assert_eq!(main.get("f"), 1);
}

#[test]
fn a_unit_that_was_removed_at_work_cannot_touch_its_successor() {
    let (_session, main) = in_place();
    let old = main.started(&["f"]);
    main.remove_symbols(["f"]).unwrap();
    let new = main.started(&["f"]);
    let mut lookup = main.begin("f");
    assert!(matches!(old.check(), Err(Error::Removed { .. })));
    assert!(matches!(old.resolve(|_| Some(at(1).value)), Err(Error::Removed { .. })));
    assert!(poll(&mut lookup).is_pending());
    finish(new, 2);
    assert_eq!(main.get("f"), 2);
}

#[test]
fn everything_of_a_removed_dylib_is_an_error_or_does_nothing() {
    let (_session, main) = in_place();
    let (tracker, mut responsibility) = (main.tracker(), main.started(&["f", "g"]));
    let mut emptied = responsibility.delegate(["g"]).unwrap();
    let (_g, pending) = (emptied.delegate(["g"]).unwrap(), main.begin("f"));
    main.clone().remove();
    let results = [
        ended(pending).map(drop),
        main.lookup("f").map(drop),
        main.remove_symbols(["f"]),
        main.set_search_order(&[]),
        tracker.try_add(interface(&["h"]), drop),
        main.tracker().try_add(interface(&["h"]), drop),
        responsibility.delegate(["f"]).map(drop),
        responsibility.replace(drop),
    ];
    results.into_iter().for_each(|r| assert_eq!(message(r), "dylib main has been removed"));
    assert!(emptied.claim([Declaration::new("h", STRONG)]).is_err());
    tracker.remove();
    main.remove();
}

#[test]
fn a_handle_outlives_removal_and_session_with_all_that_it_needs() {
    let ((session, main), log) = (in_place(), Log::default());
    main.add(&["f"], log.code("f", &["g"]));
    main.add(&["g"], log.code("g", &[]));
    let handle = main.lookup("f").unwrap();
    let weak = handle.code().unwrap().downgrade();
    main.remove();
    drop(session);
    assert!(weak.upgrade().is_some());
    log.expect(&[]);
    std::thread::spawn(|| drop(handle)).join().unwrap();
    log.expect(&["finalize f", "drop f", "finalize g", "drop g"]);
    assert!(weak.upgrade().is_none());
}

#[test]
fn destructors_run_dependents_first_then_newest_first_and_a_cycle_as_one() {
    let ((session, main), log) = (in_place(), Log::default());
    for (name, needs) in [("old", &[][..]), ("top", &["a"]), ("a", &["b"]), ("b", &["a"])] {
        main.add(&[name], log.code(name, needs));
    }
    main.lookup_all(names(&["top", "old"])).unwrap();
    drop(session);
    assert_eq!(
        log.take().join(", "),
        "finalize top, drop top, finalize b, finalize a, drop b, drop a, finalize old, drop old"
    );
}

#[test]
fn the_destructor_of_anything_that_a_user_hands_over_may_use_the_session() {
    struct Uses(Dylib, Log);
    impl Resource for Uses {}
    impl Drop for Uses {
        fn drop(&mut self) {
            self.1.note(self.0.get("there").to_string());
        }
    }
    let ((_session, main), log) = (in_place(), Log::default());
    main.set("there", at(1));
    let uses = || Uses(main.clone(), log.clone());
    let unit = |uses: Uses| move |_| drop(uses);

    main.try_add(interface(&["there"]), unit(uses())).unwrap_err();
    main.try_add(Interface::new("loser.o").with("there", WEAK), unit(uses())).unwrap();
    main.add(&["lazy"], unit(uses()));
    let _slow = main.started(&["slow"]);
    let captured = uses();
    main.started(&["waiting"]).lookup(names(&["slow"]), move |_, _| drop(captured));
    let mut ready = resolve(main.started(&["ready"]));
    let captured = uses();
    ready.keep(uses());
    ready.on_start(0, move || Err(captured.0.name().to_string().into()));
    ready.emit().unwrap();
    main.remove_symbols(["lazy", "waiting", "ready"]).unwrap();
    let captured = uses();
    main.remove_generator(main.generator(move |_| _ = std::hint::black_box(&captured)));
    assert_eq!(log.take().len(), 7);
}

#[test]
fn names_are_freed_with_their_definitions() {
    in_own_process(|| {
        let (session, main) = in_place();
        main.set("warm", at(1));
        main.generator(drop);
        let before = Name::interned();
        let tracker = main.tracker();
        let mut member = interface(&["ready"]);
        member.join(Set::Named("set".into()));
        tracker.try_add(member, |r| finish(r, 1)).unwrap();
        tracker.add(&["lazy"], drop);
        tracker.add(&["failed"], |r| resolve(r).emit_with(names(&["none"])));
        main.lookup("failed").unwrap_err();
        for _ in 0..2 {
            main.address(&"ready".into()).unwrap();
        }
        assert!(Name::interned() > before);
        tracker.remove();
        assert_eq!(Name::interned(), before);
        drop((session, main));
        assert_eq!(Name::interned(), before - 2);
    });
}
