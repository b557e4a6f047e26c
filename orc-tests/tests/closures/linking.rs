//! What a closure follows, and which definition each name stands for.

use std::fmt::Write;

use orc_jit::{Error, IrLibrary, IrLibraryError, Jit, Module, Variables};

use crate::support::*;

#[test]
fn every_kind_of_reference_is_followed_and_nothing_else() {
    let library = library(&[
        r#"$group = comdat any
        @table = constant { [1 x ptr], i64 } { [1 x ptr] [ptr @in_table], i64 add (i64 ptrtoint (ptr @nested to i64), i64 1) }
        @nested = constant i8 1
        @in_group = linkonce_odr constant i8 2, comdat($group)
        @unused = global ptr @stranger
        @other_name = alias void (), ptr @aliased
        @indirect = ifunc void (), ptr @resolver
        declare void @far()
        declare void @nobodys()
        declare void @never_called()
        define void @in_table() { ret void }
        define internal void @aliased() { ret void }
        define ptr @resolver() { ret ptr @chosen }
        define void @chosen() { ret void }
        define i32 @personality(...) { ret i32 0 }
        define linkonce_odr void @group() comdat { ret void }
        define void @stranger() { call void @never_called()  ret void }
        define ptr @entry() personality ptr @personality {
          call void @far()  call void @nobodys()  call void @other_name()
          call void @indirect()  call void @group()
          ret ptr @table
        }"#,
        "declare void @farther()  define void @far() { call void @farther()  ret void }",
        "define void @farther() { ret void }  define void @far_stranger() { ret void }",
    ]);
    assert_eq!(
        globals(&closure(&library, "entry")),
        "aliased chosen entry far farther group in_group in_table indirect nested nobodys? \
         other_name personality resolver table"
    );
    let mut two = library.closure(["chosen", "far"], Variables::Shared).unwrap();
    assert_eq!(globals(&two.to_text().unwrap()), "chosen far farther");
    refusal(library.closure(["aliased", "nobodys"], Variables::Shared), "`aliased`, `nobodys`");
}

const CALLER: &str =
    "declare i64 @value()  define i64 @entry(i64) { %x = call i64 @value()  ret i64 %x }";

#[test]
fn strong_beats_weak_and_the_first_weak_beats_the_rest() {
    let value = |linkage: &str, it: u8| format!("define {linkage} i64 @value() {{ ret i64 {it} }}");
    let (weak, once, strong) = (value("weak", 1), value("linkonce_odr", 2), value("", 3));
    assert_eq!(run(&library(&[CALLER, &weak, &strong, &once]), "entry", 0), 3);
    assert_eq!(run(&library(&[CALLER, &once, &weak]), "entry", 0), 2);
    assert_eq!(run(&library(&[&value("internal", 4), CALLER, &weak]), "entry", 0), 1);

    let error =
        refusal(IrLibrary::new(modules(&[&strong, &weak, &strong])), "by 0.ll and again by 2.ll");
    assert!(matches!(error, Error::Duplicate { .. }));
}

#[test]
fn the_largest_common_variable_wins() {
    let common = |size| format!("@v = common global [{size} x i8] zeroinitializer");
    let user = "@v = weak global i8 1  define ptr @entry() { ret ptr @v }";
    assert_has(
        &closure(&library(&[user, &common(2), &common(9), &common(4)]), "entry"),
        &["[9 x i8]"],
    );
}

#[test]
fn an_alias_stays_with_a_weak_definition_that_has_lost() {
    let library = library(&[
        "@old = alias i64 (), ptr @value
         define weak i64 @value() { ret i64 1 }
         define i64 @entry(i64) {
           %a = call i64 @old()  %b = call i64 @value()  %c = add i64 %a, %b  ret i64 %c
         }",
        "define i64 @value() { ret i64 20 }",
    ]);
    assert_eq!(run(&library, "entry", 0), 21);
}

#[test]
fn local_names_and_types_of_one_name_stay_apart() {
    let module = |name: &str, fields: &str, values: &str| {
        format!(
            "%struct.Pair = type {{ {fields} }}
             @pair = internal constant %struct.Pair {{ {values} }}
             @0 = private constant ptr getelementptr (%struct.Pair, ptr @pair, i32 0, i32 1)
             define internal i64 @value() {{ %p = load ptr, ptr @0  %x = load i64, ptr %p  ret i64 %x }}
             define i64 @{name}() {{ %x = call i64 @value()  ret i64 %x }}"
        )
    };
    let library = library(&[
        &module("first", "i8, i64", "i8 9, i64 1"),
        &module("second", "[3 x i64], i64", "[3 x i64] zeroinitializer, i64 20"),
        "declare i64 @first()  declare i64 @second()  declare i64 @value()
         define i64 @entry(i64) {
           %a = call i64 @first()  %b = call i64 @second()  %c = call i64 @value()
           %d = add i64 %a, %b  %e = add i64 %d, %c  ret i64 %e
         }",
        "define i64 @value() { ret i64 300 }",
    ]);
    assert_eq!(run(&library, "entry", 0), 321);
    let mut unit = library.specialize("unit").unwrap();
    unit.clone_function("entry", "flat").unwrap();
    let levels = [(); 3].map(|()| unit.inline_calls("flat", Default::default()).unwrap());
    assert_eq!(levels, [3, 2, 0]);
    assert_eq!(unary(&Jit::new().unwrap(), unit, "flat").call(0), 321);
}

#[test]
fn properties_and_notes_are_kept_for_what_is_kept() {
    let library = library(&[r#"
        target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-n32:64-S256-Fn32"
        target triple = "aarch64-unknown-linux-gnu"
        module asm "// a remark"
        @tls = thread_local(initialexec) global i32 1, section ".tdata.mine", align 16
        @far = addrspace(1) constant i32 2
        @wanted = private constant [4 x i8] c"yes\00", section "llvm.metadata"
        @unwanted = private constant [3 x i8] c"no\00", section "llvm.metadata"
        @llvm.global.annotations = appending global [2 x { ptr, ptr }] [
          { ptr, ptr } { ptr @other, ptr @unwanted }, { ptr, ptr } { ptr @entry, ptr @wanted }
        ], section "llvm.metadata"
        @llvm.used = appending global [2 x ptr] [ptr @other, ptr @tls], section "llvm.metadata"
        define protected fastcc void @entry(ptr noalias %p) cold "key"="value" section "hot" {
          store ptr addrspace(1) @far, ptr @tls
          call void %p(), !callees !{ptr @other}
          ret void
        }
        define void @other() { ret void }
        !llvm.module.flags = !{!0}
        !mine = !{!1, !2, !3, !4}
        !0 = !{i32 1, !"flag", i32 7}
        !1 = !{ptr @entry, !"of entry"}
        !2 = !{!"of other", !{ptr @other}}
        !3 = !{!"of none"}
        !4 = !{ptr @entry, ptr @other, !"of both"}"#]);
    let text = closure(&library, "entry");
    assert_eq!(globals(&text), "entry far llvm.global.annotations llvm.used tls wanted");
    assert_has(
        &text,
        &[
            "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-n32:64-S256-Fn32",
            "aarch64-unknown-linux-gnu",
            "// a remark",
            r#"thread_local(initialexec) global i32 1, section ".tdata.mine", align 16"#,
            "addrspace(1) constant",
            "[{ ptr, ptr } { ptr @entry, ptr @wanted }]",
            "[ptr @tls]",
            "protected fastcc void @entry(ptr noalias %p)",
            r#"section "hot""#,
            r#"cold "key"="value""#,
            r#"!"flag", i32 7"#,
            "of entry",
            "of none",
        ],
    );
    assert!(!text.contains("of other") && !text.contains("of both"), "{text}");
}

const COUNTER: &str = "
    @count = global i64 0
    @also = alias i64, ptr @count
    @secret = internal global i64 0
    define i64 @bump(i64 %by) { %x = atomicrmw add ptr @also, i64 %by monotonic  ret i64 %x }
    define i64 @peek(i64) { %x = load i64, ptr @secret  ret i64 %x }";

#[test]
fn by_default_no_variable_becomes_two() {
    let (library, jit) = (library(&[COUNTER]), Jit::new().unwrap());
    let mut shared = library.closure(["bump"], Variables::default()).unwrap();
    assert_eq!(globals(&shared.to_text().unwrap()), "also? bump");
    let error =
        refusal(library.closure(["peek"], Variables::default()), "0.ll: the variable `secret`");
    assert!(matches!(error.cause(), Some(IrLibraryError::LocalVariable { .. })));

    // SAFETY: the code is harmless, and the type is checked against the IR's.
    let loaded: Unary = unsafe {
        jit.add_module(Module::parse(COUNTER).unwrap()).unwrap();
        jit.function("bump").unwrap()
    };
    let [shared, copied] = [Variables::default(), Variables::Copied].map(|variables| {
        let mut unit = library.specialize("unit").unwrap();
        unit.set_variables(variables);
        unary(&jit, unit, "bump")
    });
    assert_eq!([loaded.call(5), shared.call(2), copied.call(100), loaded.call(0)], [0, 5, 0, 7]);
}

#[test]
fn modules_that_contradict_each_other_are_refused() {
    let value = "define i64 @value() { ret i64 1 }";
    let with = |text: &str, extra: String| format!("{extra}\n{text}");
    let triple = |name| format!("target triple = \"{name}-unknown-linux-gnu\"");
    let flag =
        |value| format!("!llvm.module.flags = !{{!0}}  !0 = !{{i32 1, !\"abi\", i32 {value}}}");
    let mixed = library(&[&with(CALLER, triple("x86_64")), &with(value, triple("aarch64"))]);
    refusal(mixed.closure(["entry"], Variables::Shared), "1.ll: the module is for aarch64");
    let mixed = library(&[&with(CALLER, flag(1)), &with(value, flag(2))]);
    refusal(mixed.closure(["entry"], Variables::Shared), "'abi'");
}

#[test]
fn a_chain_of_100_000_calls_is_followed_to_its_end() {
    const DEPTH: usize = 100_000;
    let mut text = format!("define void @f{DEPTH}() {{ ret void }}\n");
    for at in 0..DEPTH {
        writeln!(text, "define void @f{at}() {{ call void @f{}()  ret void }}", at + 1).unwrap();
    }
    let library = library(&[&text]);
    let size =
        |entry| library.closure([entry], Variables::Shared).unwrap().estimate_size().unwrap();
    assert_eq!([size("f0"), size("f99998")], [2 * DEPTH + 1, 5]);
}

#[test]
fn a_constant_that_the_host_writes_is_shared_like_a_variable() {
    let library = library(&["
        @table = externally_initialized constant i64 0
        define i64 @read() { %x = load i64, ptr @table  ret i64 %x }"]);
    let mut shared = library.closure(["read"], Variables::default()).unwrap();
    assert_eq!(globals(&shared.to_text().unwrap()), "read table?");
}
