use std::ffi::CStr;

use orc_jit::{Jit, MemoryUsage, Tracker};
use orc_tests::Fixture;

use crate::support::*;

/// Adds a function that returns the address of `text`, plus its argument.
fn add_text(jit: &Jit, name: &str, kind: &str, text: &str) -> Tracker {
    let size = text.len() + 1;
    add(
        jit,
        &format!(
            r#"@text = private {kind} [{size} x i8] c"{text}\00", align 1
            define i64 @{name}(i64 %x) {{
                %start = ptrtoint ptr @text to i64  %y = add i64 %start, %x  ret i64 %y
            }}"#
        ),
    )
}

const LITERAL: &str = "unnamed_addr constant";

fn text_at(address: i64) -> String {
    // SAFETY: the tests pass the addresses of strings whose code they hold.
    unsafe { CStr::from_ptr(address as *const _) }.to_str().unwrap().into()
}

#[test]
fn identical_literals_are_shared_and_freed_with_their_last_user() {
    const LENGTH: u64 = 5000;
    let long = "x".repeat(LENGTH as usize);
    in_every_mode(|builder, _| {
        let jit = builder.build().unwrap();
        let [first, second] = ["first", "second"].map(|name| add_text(&jit, name, LITERAL, &long));
        let address = call_hot(&jit, "first", 0);
        let survivor = unary(&jit, "second");
        assert_eq!(survivor.call(0), address);
        assert!((LENGTH..2 * LENGTH).contains(&jit.memory_usage().data));

        first.remove();
        second.remove();
        add_text(&jit, "other", LITERAL, &long.replace('x', "y")).remove();
        assert_eq!(text_at(survivor.call(0)), long);
        drop(survivor);
        assert_eq!(jit.memory_usage(), MemoryUsage::default());
        add_text(&jit, "again", LITERAL, &long);
        assert_eq!(text_at(unary(&jit, "again").call(0)), long);
    });
}

#[test]
fn what_has_an_address_of_its_own_is_not_shared() {
    in_every_mode(|builder, _| {
        for (kind, is_on) in [("constant", true), ("unnamed_addr global", true), (LITERAL, false)] {
            let jit = builder.clone().passes(orc_jit::Passes::none()).share_strings(is_on);
            let jit = jit.build().unwrap();
            let addresses = ["first", "second"].map(|name| {
                add_text(&jit, name, kind, "same");
                unary(&jit, name).call(0)
            });
            assert_ne!(addresses[0], addresses[1], "{kind}");
        }
    });
}

#[test]
fn threads_that_link_one_string_at_once_share_it() {
    let jit = &Jit::builder().level(orc_jit::Level::O0).build().unwrap();
    for round in 0..20 {
        let link = |side| {
            let name = format!("{side}{round}");
            add_text(jit, &name, LITERAL, &format!("text {round}"));
            unary(jit, &name).call(0)
        };
        let [left, right] = std::thread::scope(|scope| {
            ["left", "right"]
                .map(|side| scope.spawn(move || link(side)))
                .map(|it| it.join().unwrap())
        });
        assert_eq!((left, text_at(right)), (right, format!("text {round}")));
    }
}

#[test]
fn tables_middles_ends_and_alignment_are_as_in_the_native_build() {
    let many: Vec<_> = (0..200).map(|number| format!("\"word {number}\"")).collect();
    let fixture = Fixture::new(&format!(
        r#"//- one.c
        #include <stdio.h>
        const char *many[] = {{ {many} }}, *middle = "a shared text" + 4, *end = "a shared text" + 14;
        const char *pick(int), *tail(void), *aligned(void);
        int main(int count, char **arguments) {{
            for (int i = 0; i < 200; i++) printf("%s, %s\n", many[i], pick(i * count % 5));
            printf("%s|%s|%s|%s|%d\n", middle - 2, end - 5, tail(), "", (int)((long)aligned() % 64));
        }}
        //- two.c
        const char *pick(int i) {{
            switch (i) {{
            case 0: return "word 7"; case 1: return "a shared text"; case 2: return "";
            case 3: return "inner\0zero" + 6; default: return "word 199";
            }}
        }}
        const char *tail(void) {{ return "a shared text" + 4; }}
        //- three.ll
        @text = private unnamed_addr constant [7 x i8] c"word 7\00", align 64
        define ptr @aligned() {{ ret ptr @text }}"#,
        many = many.join(", ")
    ))
    .build("$CC -w -c -emit-llvm one.c two.c; $CC -w -c one.c two.c three.ll");
    let native = fixture.native("one.o two.o three.o");
    for options in ["-O0", "-O2", "--mode lazy", "--mode tiered"] {
        fixture.orc(&format!("run {options} one.bc two.bc three.ll")).agrees_with(&native);
    }
}

#[test]
fn code_of_any_level_shares_with_code_from_a_cache() {
    const NAMELESS: &str = r#"@0 = private unnamed_addr constant [5 x i8] c"same\00"
        define i64 @nameless(i64 %x) { ret i64 ptrtoint (ptr getelementptr (i8, ptr @0, i64 1) to i64) }"#;
    in_every_mode(|builder, _| {
        let builder = builder.cache(orc_jit::cache::MemoryStore::new(1 << 20));
        for _cold_and_warm in 0..2 {
            let jit = builder.clone().build().unwrap();
            add_text(&jit, "first", LITERAL, "same");
            let quick = orc_jit::Module::parse(NAMELESS).unwrap().with_level(orc_jit::Level::O0);
            add_module(&jit, quick);
            let address = call_hot(&jit, "first", 1);
            assert_eq!(
                (unary(&jit, "nameless").call(0), text_at(address)),
                (address, "ame".into())
            );
        }
    });
}
