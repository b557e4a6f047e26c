//! Flags, clashes, aliases and search orders.

use crate::fixture::*;

#[test]
fn a_strong_definition_displaces_a_weak_one_in_either_order() {
    let ((_session, main), log) = (in_place(), Log::default());
    main.try_add(interface(&["other"]).with("f", WEAK), log.unit(1)).unwrap();
    main.add(&["f"], log.unit(2));
    main.try_add(Interface::new("late.o").with("f", WEAK), log.unit(3)).unwrap();
    log.expect(&["1 discards f", "3 discards f"]);
    assert_eq!((main.get("f"), main.get("other")), (2, 1));
    log.expect(&["2 makes f", "1 makes other"]);
}

#[test]
fn a_weak_definition_in_use_stays() {
    let ((_session, main), log) = (in_place(), Log::default());
    main.try_add(Interface::new("weak.o").with("f", WEAK), log.unit(1)).unwrap();
    assert_eq!(main.get("f"), 1);
    assert!(matches!(main.try_add(interface(&["f"]), log.unit(2)), Err(Error::Duplicate { .. })));
    assert_eq!(main.get("f"), 1);
}

#[test]
fn the_largest_common_definition_beats_weak_ones_and_loses_to_a_strong_one() {
    let ((_session, main), log) = (in_place(), Log::default());
    for (id, flags, size) in [(1, WEAK, 64), (2, COMMON, 4), (3, COMMON, 16), (4, COMMON, 8)] {
        let mut interface = Interface::new("data.o");
        interface.declare(Declaration::new("x", flags).with_size(size));
        main.try_add(interface, log.unit(id)).unwrap();
    }
    log.expect(&["1 discards x", "2 discards x", "4 discards x"]);
    main.add(&["x"], log.unit(5));
    log.expect(&["3 discards x"]);
    assert_eq!(main.get("x"), 5);
}

#[test]
fn a_duplicate_names_both_origins_and_changes_nothing() {
    let ((session, main), log) = (in_place(), Log::default());
    main.try_add(interface(&["f"]).with("w", WEAK), log.unit(1)).unwrap();
    let before = session.dump();
    assert_eq!(
        message(main.try_add(interface(&["g", "w", "f"]), log.unit(2))),
        "duplicate symbol `f`: defined by f.o and again by g.o"
    );
    assert_eq!(
        message(main.try_add(interface(&["h", "h"]), log.unit(3))),
        "duplicate symbol `h`: defined by h.o and again by h.o"
    );
    assert_eq!(session.dump(), before);
    log.expect(&[]);
}

#[test]
fn a_symbol_with_side_effects_only_runs_its_unit_and_has_no_value() {
    let ((_session, main), log) = (in_place(), Log::default());
    let interface = Interface::new("effect.o").with("effect", Flags::SIDE_EFFECTS_ONLY);
    main.try_add(interface, log.unit(1)).unwrap();
    assert_eq!(main.lookup("effect").unwrap().value(), None);
    log.expect(&["1 makes effect"]);
    assert!(matches!(main.address(&"effect".into()), Err(Error::NoAddress { .. })));
}

#[test]
fn an_absolute_symbol_has_its_flags_and_keeps_its_owner() {
    let ((_session, main), log) = (in_place(), Log::default());
    let symbols = [("f".into(), Absolute::function(Address::new(7)))];
    // SAFETY: the value is not called.
    unsafe { main.define_absolutes(symbols, Some(&Code::new(log.resource("owner")))) }.unwrap();
    assert_eq!(main.lookup("f").unwrap().flags(), Flags::EXPORTED | Flags::CALLABLE);
    assert_eq!(main.get("f"), 7);
    log.expect(&[]);
    main.remove_symbols(["f"]).unwrap();
    log.expect(&["finalize owner", "drop owner"]);
}

#[test]
fn an_alias_is_lazy_and_keeps_what_it_reexports_alive() {
    let ((session, main), log) = (in_place(), Log::default());
    let library = session.create_dylib("library");
    library.add(&["f"], log.code("f", &[]));
    main.alias(Alias::new("g", "f", STRONG).from_dylib(&library, Scope::Exported));
    main.alias(Alias::new("h", "g", STRONG));
    assert!(session.dump().contains("from f.o: declared"));
    assert_eq!(main.get("h"), 1);
    library.remove();
    log.expect(&[]);
    main.remove();
    log.expect(&["finalize f", "drop f"]);
}

#[test]
fn an_alias_cycle_is_an_error() {
    on_every_dispatcher(|_, main| {
        for (name, target) in [("own", "own"), ("in", "a"), ("a", "b"), ("b", "c"), ("c", "a")] {
            main.alias(Alias::new(name, target, STRONG));
        }
        for name in ["own", "in", "a", "b", "c"] {
            assert!(matches!(main.lookup(name), Err(Error::Cycle { .. })), "{name}");
        }
    });
}

#[test]
fn each_entry_of_a_search_order_matches_exported_symbols_or_all() {
    let (session, main) = in_place();
    let [first, second] = ["first", "second"].map(|name| session.create_dylib(name));
    first.set("f", Absolute { flags: Flags::empty(), ..at(1) });
    second.set("f", at(2));
    assert!(main.lookup("f").is_err());
    main.search_also(&first, Scope::Exported).unwrap();
    main.search_also(&second, Scope::Exported).unwrap();
    assert_eq!(main.get("f"), 2);
    let order = [(first.clone(), Scope::All), (second, Scope::Exported)];
    main.set_search_order(&order).unwrap();
    assert_eq!(main.get("f"), 1);
    first.remove();
    assert_eq!(main.search_order(), order[1..]);
    assert_eq!(main.get("f"), 2);
}

#[test]
fn a_repl_shadows_a_definition_with_a_new_dylib_or_after_a_removal() {
    let (session, main) = in_place();
    let address = || main.address(&"f".into()).unwrap().get();
    main.set("f", at(1));
    assert_eq!([address(), address()], [1, 1]);
    main.remove_symbols(["f"]).unwrap();
    main.set("f", at(2));
    assert_eq!([address(), address()], [2, 2]);
    let line = session.create_dylib("line 2");
    line.set("f", at(3));
    main.set_search_order(&[(line, Scope::All), (main.clone(), Scope::All)]).unwrap();
    assert_eq!([address(), address()], [3, 3]);
}

#[test]
fn things_of_another_session_are_refused() {
    let ((_one, main), (_other, stranger)) = (in_place(), in_place());
    let within = names(&["f"]).within([(stranger.clone(), Scope::All)]);
    assert!(matches!(main.lookup_all(within), Err(Error::Foreign { .. })));
    assert!(matches!(main.search_also(&stranger, Scope::All), Err(Error::Foreign { .. })));
    assert!(matches!(main.tracker().transfer_to(&stranger.tracker()), Err(Error::Foreign { .. })));
}
