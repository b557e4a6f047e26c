//! What a unit can do with its responsibility.

use crate::fixture::*;

#[test]
fn a_failure_keeps_its_type_and_the_name_can_be_defined_again() {
    let (_session, main) = in_place();
    main.started(&["f"]).fail(std::fmt::Error);
    assert!(main.lookup("f").unwrap_err().cause::<std::fmt::Error>().is_some());
    main.set("f", at(2));
    assert_eq!(main.get("f"), 2);
}

#[test]
fn dropping_it_at_either_stage_fails_its_symbols() {
    let (_session, main) = in_place();
    drop(main.started(&["f"]));
    drop(resolve(main.started(&["g"])));
    assert_eq!(message(main.lookup("f")), "f.o was abandoned before it was emitted");
    assert_eq!(message(main.lookup("g")), "g.o was abandoned before it was emitted");
}

#[test]
fn a_broken_promise_fails_the_whole_unit() {
    let (_session, main) = in_place();
    let only_f = |symbol: &Declaration| (symbol.name == "f".into()).then_some(at(1).value);
    let error = message(main.started(&["f", "g"]).resolve(only_f));
    assert_eq!(error, "f.o promised `g` but did not define it");
    assert_eq!(message(main.lookup("f")), error);
}

#[test]
fn delegated_symbols_have_a_fate_of_their_own() {
    let (_session, main) = in_place();
    let mut responsibility = main.started(&["f", "g"]);
    assert_eq!(message(responsibility.delegate(["g", "x"])), "f.o is not responsible for `x`");
    let waiting = main.begin("g");
    responsibility.delegate(["g"]).unwrap().fail("no");
    finish(responsibility, 1);
    assert_eq!(message(ended(waiting)), "f.o: no");
    assert_eq!(main.get("f"), 1);
}

#[test]
fn a_replacement_waits_until_one_of_its_symbols_is_requested() {
    let ((_session, main), log) = (in_place(), Log::default());
    let mut responsibility = main.started(&["f", "g"]);
    assert_eq!(responsibility.requested(), ["f".into()]);
    responsibility.delegate(["g"]).unwrap().replace(log.unit(2)).unwrap();
    log.expect(&[]);
    responsibility.replace(log.unit(1)).unwrap();
    log.expect(&["1 makes f"]);
    assert_eq!(main.get("g"), 2);
}

#[test]
fn a_unit_may_wait_for_its_own_replacement() {
    on_every_dispatcher(|_, main| {
        let (dylib, (sender, outcome)) = (main.clone(), std::sync::mpsc::channel());
        main.add(&["f"], move |responsibility: Responsibility| {
            responsibility.replace(|r| finish(r, 2)).unwrap();
            sender.send(dylib.lookup("f")).unwrap();
        });
        assert_eq!(main.get("f"), 2);
        outcome.recv().unwrap().unwrap();
    });
}

#[test]
fn claims_follow_the_rules_of_definitions() {
    let (_session, main) = in_place();
    main.set("taken", at(9));
    let mut responsibility = main.started(&["f"]);
    let claim = |flags| [Declaration::new("new", STRONG), Declaration::new("taken", flags)];
    assert!(matches!(responsibility.claim(claim(STRONG)), Err(Error::Duplicate { .. })));
    assert!(ended(main.begin("new")).is_err());
    responsibility.claim(claim(WEAK)).unwrap();
    assert_eq!(responsibility.symbols().len(), 2);
    finish(responsibility, 1);
    assert_eq!((main.get("new"), main.get("taken")), (1, 9));
}

#[test]
fn the_resources_of_a_failed_unit_go_newest_first_and_are_not_finalized() {
    let ((_session, main), log) = (in_place(), Log::default());
    let mut responsibility = resolve(main.started(&["f"]));
    responsibility.keep(log.resource("memory"));
    responsibility.keep(log.resource("registration"));
    responsibility.emit_with(names(&["none"]));
    log.expect(&["drop registration", "drop memory"]);
    assert_eq!(message(main.lookup("f")), "undefined symbol `none`, needed by f.o");
}
