use std::sync::Arc;

use orc_jit::orc_core::InPlace;
use orc_jit::{Absolute, Address, Error, FailureHandler, Jit, Name, Scope, Target};

use crate::support::*;

extern "C" fn triple(x: i64) -> i64 {
    3 * x
}

static BIAS: i64 = 100;

fn caller_of(name: &str, callee: &Name) -> String {
    let callee = str::from_utf8(callee.as_bytes()).unwrap();
    format!(
        "declare i64 @\"{callee}\"(i64) nobuiltin
         define i64 @{name}(i64 %x) {{ %y = call i64 @\"{callee}\"(i64 %x)  ret i64 %y }}"
    )
}

#[test]
fn globals_are_defined_in_bulk_behind_the_main_dylib() {
    in_every_mode(|builder, _| {
        let jit = builder.build().unwrap();
        let function = Absolute::function(Address::from_ptr(triple as *const ()));
        let symbols = [
            ("triple", function),
            ("next", function),
            ("bias", Absolute::data(Address::from_ptr(&BIAS))),
        ];
        // SAFETY: they are static.
        let tracker = unsafe { jit.define_symbols(symbols) }.unwrap();
        // SAFETY: likewise.
        let clash = unsafe { jit.define_symbols([("other", function), ("bias", function)]) };
        assert!(matches!(clash, Err(Error::Duplicate { .. })) && jit.lookup("other").is_err());
        add(&jit, NEXT);
        add(
            &jit,
            "@bias = external constant i64
            declare i64 @triple(i64)  declare i64 @next(i64)
            define i64 @all(i64 %x) {
                %a = call i64 @triple(i64 %x)  %b = call i64 @next(i64 %a)
                %c = load i64, ptr @bias  %y = add i64 %b, %c  ret i64 %y
            }",
        );
        assert_eq!(unary(&jit, "all").call(2), 107);
        assert_eq!(jit.globals().lookup("next").unwrap().address(), function.value.address());
        tracker.remove();
        assert!(jit.lookup("triple").is_err());
    });
}

#[test]
fn lookups_are_by_plain_or_mangled_name_of_exported_or_all_symbols() {
    in_every_mode(|builder, _| {
        let jit = builder.build().unwrap();
        add(&jit, &format!("{NEXT}\ndefine hidden void @secret() {{ ret void }}"));
        for (scope, name, is_found) in [
            (Scope::Exported, "next", true),
            (Scope::All, "secret", true),
            (Scope::Exported, "secret", false),
            (Scope::All, "strlen", false),
        ] {
            let expected = is_found.then(|| jit.lookup(name).unwrap().address());
            let found =
                [jit.lookup_in(scope, name), jit.lookup_mangled(scope, jit.target().mangle(name))];
            assert_eq!(found.map(|it| it.ok().map(|it| it.address())), [expected; 2], "{name}");
        }
    });
    for (triple, symbol) in [("arm64-apple-macos", &b"_f"[..]), ("aarch64-linux-gnu", b"f")] {
        let target = Target::new(triple).unwrap();
        assert_eq!((&*target.mangle("f"), target.unmangle(symbol)), (symbol, "f".into()));
    }
}

#[test]
fn the_process_can_be_filtered_or_turned_off() {
    extern "C" fn stand_in() -> i64 {
        -1
    }
    in_every_mode(|builder, _| {
        // SAFETY: it stands in for functions that return an integer.
        let on_failure =
            unsafe { FailureHandler::new(|_| Some(Address::from_ptr(stand_in as *const ()))) };
        let builder = builder.on_failure(on_failure);
        let only_labs = builder.clone().filter_process_symbols(|name| name.as_bytes() == b"labs");
        for (builder, expected) in [
            (builder.clone(), [5, 5]),
            (only_labs, [5, -1]),
            (builder.process_symbols(false), [-1, -1]),
        ] {
            let jit = builder.build().unwrap();
            let results = ["labs", "llabs"].map(|callee| {
                let name = format!("call_{callee}");
                add(&jit, &caller_of(&name, &callee.into()));
                // SAFETY: the type is checked against the IR's.
                let function = unsafe { jit.function::<extern "C" fn(i64) -> i64>(name) };
                function.map_or(-1, |function| function.call(-5))
            });
            assert_eq!(results, expected);
        }
    });
}

fn name_of(jit: &Jit, address: Address) -> Name {
    // SAFETY: the tests' functions outlive their callers.
    unsafe { jit.name_of(address) }.unwrap()
}

#[test]
fn any_address_has_a_stable_name_that_ir_can_use() {
    in_every_mode(|builder, _| {
        let jit = builder.build().unwrap();
        let host = Address::from_ptr(triple as *const ());
        assert_eq!(name_of(&jit, host), "address.1".into());
        add(&jit, NEXT);
        let compiled = unary(&jit, "next").symbol().address().unwrap();
        let system = Address::from_ptr(libc::getppid as *const ());
        let names = [host, compiled, system, compiled + 1].map(|it| name_of(&jit, it));
        assert_eq!(names[..3], ["address.1", "next", "getppid"].map(Name::from));
        assert_eq!(jit.lookup(&names[3]).unwrap().address(), Some(compiled + 1));

        jit.define_function("triple", triple as extern "C" fn(i64) -> i64).unwrap();
        assert_eq!([host, compiled, system, compiled + 1].map(|it| name_of(&jit, it)), names);
        for (index, expected) in [(0, 21), (1, 8)] {
            add(&jit, &caller_of(&format!("by_name{index}"), &names[index]));
            assert_eq!(unary(&jit, &format!("by_name{index}")).call(7), expected);
        }
    });
}

#[test]
fn a_name_that_has_come_to_mean_something_else_is_not_given() {
    let jit = Jit::builder().dispatcher(Arc::new(InPlace)).process_symbols(false).build().unwrap();
    let tracker = add(&jit, NEXT);
    let old = unary(&jit, "next");
    let address = old.symbol().address().unwrap();
    assert_eq!(name_of(&jit, address), "next".into());
    tracker.remove();
    add(&jit, &NEXT.replace(", 1", ", 2"));
    add(&jit, &caller_of("call_old", &name_of(&jit, address)));
    assert_eq!((unary(&jit, "call_old").call(0), unary(&jit, "next").call(0)), (1, 2));

    let hidden = name_of(&jit, Address::from_ptr(libc::getppid as *const ()));
    assert!(hidden.to_string().starts_with("getppid.") && jit.lookup(hidden).is_ok());
}
