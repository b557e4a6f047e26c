//! The changes that a specialisation can make.

use orc_jit::orc_layers::Error as LlvmError;
use orc_jit::{Argument, Callee, EditError, Expressions, Jit, Module, Name, Purity};
use orc_tests::Fixture;

use crate::support::*;

const TRIPLE: &str = "define i64 @triple(i64 %x) { %y = mul i64 %x, 3  ret i64 %y }";

#[test]
fn calls_are_replaced_by_symbol_by_demangled_name_or_by_predicate() {
    let fixture = Fixture::new(
        r#"//- library.cpp
        namespace db {
          long eval(long);
          long eval(unsigned long);
          template <int> long part(long);
          static long interpreted_calls;
          [[gnu::noinline]] static long slow(long x) { return x + interpreted_calls++; }
        }
        extern "C" long run(long x) {
          return db::eval(x) + db::eval(x + 1) + db::eval(2UL) + db::part<1>(x) + db::slow(x);
        }"#,
    )
    .build("$CXX -c -emit-llvm library.cpp");
    let library = library_of(&fixture, &["library.bc"]);
    let before = closure(&library, "run");
    let count = |callee: Callee<'_>| {
        let mut unit = begin(&library, TRIPLE);
        unit.clone_function("run", "query").unwrap();
        unit.replace_calls("query", callee, "triple").unwrap()
    };
    assert_eq!(["_ZN2db4evalEl", "db::eval"].map(|it| count(it.into())), [2, 0]);
    let names = ["db::eval(unsigned long)", "db::eval", "eval", "db::part<1>", "db::slow"];
    assert_eq!(names.map(|it| count(Callee::Demangled(it))), [1, 3, 0, 1, 1]);

    // The local variable is no obstacle, since the one call that reaches it has gone.
    let mut unit = begin(&library, TRIPLE);
    unit.clone_function("run", "query").unwrap();
    let in_namespace = |name: &Name| name.to_string().contains("db::");
    assert_eq!(unit.replace_calls("query", Callee::Matching(&in_namespace), "triple").unwrap(), 5);
    assert_eq!(unary(&Jit::new().unwrap(), unit, "query").call(10), 3 * (10 + 11 + 2 + 10 + 10));
    assert_eq!(closure(&library, "run"), before);
}

#[test]
fn a_replacement_of_another_type_changes_nothing() {
    let library = library(&["
        declare i64 @good(i64)  declare i32 @bad(i64)  declare void @copies(ptr byval([4 x i64]))
        define void @f(ptr %p) {
          call i64 @good(i64 1)  call i32 @bad(i64 1)  call void @copies(ptr byval([4 x i64]) %p)
          ret void
        }"]);
    let mut unit = begin(&library, &format!("{TRIPLE} define void @borrows(ptr) {{ ret void }}"));
    refusal(unit.replace_calls("f", "good", "triple"), "`f` belongs to the library");
    unit.clone_function("f", "g").unwrap();
    let before = unit.generated_text().unwrap();
    let error = refusal(
        unit.replace_calls("g", Callee::Matching(&|_| true), "triple"),
        "`triple` has the type i64 (i64), but `bad` is called as i32 (i64)",
    );
    assert!(matches!(error.cause(), Some(EditError::Signature { .. })));
    refusal(unit.replace_calls("g", "copies", "borrows"), "32 bytes passed in memory");
    refusal(unit.replace_calls("g", "good", "absent"), "`absent`");
    refusal(unit.clone_function("f", "g"), "`g` is taken");
    refusal(unit.clone_function("g", "f"), "duplicate symbol `f`");
    refusal(unit.add_module(Module::parse(TRIPLE).unwrap()), "`triple` is taken");
    assert_eq!(unit.generated_text().unwrap(), before);
    refusal(unit.finalize(), "no function is wanted");
}

#[test]
fn what_was_inferred_from_the_old_callee_is_forgotten() {
    let fixture = Fixture::new(
        "//- library.c
         __attribute__((noinline)) long hook(long *p) { return *p & 1; }
         __attribute__((noinline)) long twice(long *p) { return hook(p); }",
    )
    .build("$CC -O2 -fno-semantic-interposition -c -emit-llvm library.c");
    let mut unit = begin(
        &library_of(&fixture, &["library.bc"]),
        "declare i64 @changed(ptr)
         define i64 @writer(ptr %p) noinline { store i64 40, ptr %p  ret i64 2 }
         define i64 @entry(i64 %x) {
           %p = alloca i64  store i64 %x, ptr %p
           %a = call i64 @changed(ptr %p)  %b = load i64, ptr %p  %c = add i64 %a, %b  ret i64 %c
         }",
    );
    unit.clone_function("twice", "changed").unwrap();
    assert_eq!(unit.replace_calls("changed", "hook", "writer").unwrap(), 1);
    assert_eq!(unary(&Jit::new().unwrap(), unit, "entry").call(0), 42);
}

const MIX: &str = "
    define double @mix(i8 %small, float %single, double %double, ptr %from, ptr %to, ptr %step) {
      store i64 1, ptr %from
      store i64 2, ptr %to
      %stored = load i64, ptr %from
      %stepped = call i64 %step(i64 %stored)
      %a = sitofp i8 %small to double  %b = fpext float %single to double  %c = sitofp i64 %stepped to double
      %d = fadd double %a, %b  %e = fadd double %d, %double  %f = fadd double %e, %c
      ret double %f
    }";

#[test]
fn arguments_become_constants_and_pointers_may_overlap() {
    let (library, jit) = (library(&[MIX, TRIPLE]), Jit::new().unwrap());
    let mut cells = [0_i64; 2];
    let first = cells.as_mut_ptr();
    let [(same, same_bytes), (apart, apart_bytes)] = [first, first.wrapping_add(1)].map(|second| {
        let mut unit = begin(&library, "");
        unit.clone_function("mix", "fixed").unwrap();
        refusal(
            unit.fix_argument("fixed", 0, 256),
            "is passed as i8, and cannot be the integer 256",
        );
        refusal(unit.fix_argument("fixed", 0, -129), "i8");
        refusal(unit.fix_argument("fixed", 1, 1), "float");
        refusal(unit.fix_argument("fixed", 2, first), "cannot be a pointer");
        refusal(unit.fix_argument("fixed", 6, 1), "no argument 6");
        let values = [(-128).into(), 0.25_f32.into(), 1e3.into(), first.into(), second.into()];
        for (index, value) in
            values.into_iter().chain([Argument::Function("triple".into())]).enumerate()
        {
            unit.fix_argument("fixed", index, value).unwrap();
        }
        unit.register("fixed").unwrap();
        let unit = unit.finalize().unwrap();
        let (bytes, null) = (unit.bitcode().clone(), std::ptr::null());
        type Mix = extern "C" fn(i8, f32, f64, *const u8, *const u8, *const u8) -> f64;
        // SAFETY: the cells outlive the call, and the type is checked against the IR's.
        let fixed =
            unsafe { jit.add_specialization(unit).unwrap().function::<Mix>("fixed") }.unwrap();
        ((fixed.call(0, 0.0, 0.0, null, null, null), fixed), bytes)
    });
    assert_eq!([same.0, apart.0], [872.25 + 6.0, 872.25 + 3.0]);
    assert_eq!(cells, [1, 2]);
    assert!(same_bytes == apart_bytes, "an address is in the IR");
}

const LEVELS: &str = "
    define i64 @leaf(i64 %x) noinline { %y = add i64 %x, 1  ret i64 %y }
    define internal i64 @middle(i64 %x) { %y = call i64 @leaf(i64 %x)  ret i64 %y }
    define i64 @forever(i64 %x) { %y = call i64 @forever(i64 %x)  ret i64 %y }
    define i64 @top(i64 %x) {
      %a = call i64 @middle(i64 %x)  %b = call i64 @leaf(i64 %x)  %c = add i64 %a, %b
      %never = icmp eq i64 %x, -1
      br i1 %never, label %spin, label %done
    spin:
      call i64 @forever(i64 %x)
      br label %done
    done:
      ret i64 %c
    }";

#[test]
fn inlining_goes_one_level_at_a_time_and_can_spare_expressions() {
    let library = library(&[LEVELS]);
    let counts = |purity, order: [Expressions; 3]| {
        let mut unit = begin(&library, "");
        unit.register_expression("leaf", purity).unwrap();
        unit.clone_function("top", "query").unwrap();
        let counts = order.map(|expressions| unit.inline_calls("query", expressions).unwrap());
        assert_eq!(unit.generated_text().unwrap().matches("define ").count(), 1);
        assert_eq!(unary(&Jit::new().unwrap(), unit, "query").call(4), 10);
        counts
    };
    use Expressions::{Inline, Spare};
    assert_eq!(counts(Purity::Impure, [Inline; 3]), [2, 1, 0]);
    assert_eq!(counts(Purity::Impure, [Spare, Spare, Inline]), [1, 0, 2]);
    assert_eq!(counts(Purity::Pure, [Spare, Spare, Inline]), [1, 0, 1]);
}

#[test]
fn pure_calls_are_merged_only_where_the_first_is_sure_to_have_run() {
    let generated = "
        @calls = internal global i64 0
        declare i32 @__gcc_personality_v0(...)
        define i64 @next(i64 %x) { %n = atomicrmw add ptr @calls, i64 1 monotonic  %y = add i64 %x, 1  ret i64 %y }
        define i64 @entry(i64 %x) personality ptr @__gcc_personality_v0 {
          %a = call i64 @next(i64 %x)  %aa = call i64 @next(i64 %a)
          %b = invoke i64 @next(i64 %x) to label %fork unwind label %pad
        fork:
          %bb = call i64 @next(i64 %b)
          %odd = trunc i64 %x to i1
          br i1 %odd, label %side, label %done
        side:
          call i64 @next(i64 7)
          br label %done
        done:
          %c = call i64 @next(i64 7)
          %calls = load i64, ptr @calls
          %d = mul i64 %calls, 100  %e = add i64 %d, %bb  %f = add i64 %e, %c
          ret i64 %f
        pad:
          %l = landingpad { ptr, i32 } cleanup
          resume { ptr, i32 } %l
        }";
    for (purity, calls) in [(Purity::Impure, 6), (Purity::Pure, 4)] {
        let mut unit = begin(&library(&[]), generated);
        unit.register_expression("next", purity).unwrap();
        assert_eq!(unary(&Jit::new().unwrap(), unit, "entry").call(1), 100 * calls + 3 + 8);
    }
}

#[test]
fn generated_code_can_define_hooks_and_be_cloned() {
    let library = library(&["
        declare i64 @declared(i64)
        define weak i64 @weak(i64) { ret i64 0 }
        define internal i64 @deep(i64 %x) { %a = call i64 @declared(i64 %x)  %b = call i64 @weak(i64 %a)  ret i64 %b }
        define i64 @entry(i64 %x) { %y = call i64 @deep(i64 %x)  ret i64 %y }"]);
    let mut unit = begin(&library, &TRIPLE.replace("triple", "declared"));
    unit.clone_function("declared", "constant").unwrap();
    unit.fix_argument("constant", 0, 5).unwrap();
    unit.add_module(Module::parse(TRIPLE.replace("triple", "weak")).unwrap()).unwrap();
    unit.register("constant").unwrap();
    let code = compile(&Jit::new().unwrap(), unit, "entry");
    // SAFETY: the type is checked against the IR's.
    let call = |name| unsafe { code.function(name) }.map(|it: Unary| it.call(2));
    assert_eq!([call("entry").unwrap(), call("constant").unwrap()], [18, 15]);
    refusal(call("declared"), "undefined symbol `declared`");
}

#[test]
fn a_function_that_does_not_verify_is_named() {
    let broken = "define i64 @broken() { %a = add i64 %b, 1  %b = add i64 1, 1  ret i64 %a }";
    let mut unit = begin(&library(&[]), TRIPLE);
    let module = Module::parse(format!("define void @fine() {{ ret void }} {broken}")).unwrap();
    let error = refusal(unit.add_module(module), "in function `broken`");
    assert!(matches!(error.cause(), Some(LlvmError::Invalid { .. })));
    assert_eq!(unary(&Jit::new().unwrap(), unit, "triple").call(2), 6);
}

#[test]
fn flags_clash_as_for_llvm_link_and_a_clash_changes_nothing() {
    let flagged = |name: &str, (behavior, value): (u32, u32)| {
        let value =
            if behavior == 5 { format!("!{{i32 {value}}}") } else { format!("i32 {value}") };
        let flag =
            format!("!llvm.module.flags = !{{!0}}  !0 = !{{i32 {behavior}, !\"abi\", {value}}}");
        format!("{}  {flag}", TRIPLE.replace("triple", name))
    };
    let kinds = [(1, 1), (1, 2), (2, 2), (4, 1), (4, 2), (5, 1), (7, 1), (8, 2)];
    let files = (0..).zip(kinds).flat_map(|(at, kind)| {
        ["old", "new"].map(|name| format!("//- {name}{at}.ll\n{}\n", flagged(name, kind)))
    });
    let fixture = Fixture::new(&files.collect::<String>());
    for (old, new) in (0..kinds.len()).flat_map(|old| (0..=old).map(move |new| (old, new))) {
        let linked = fixture.sh(&format!("llvm-link-22 -o linked.bc old{old}.ll new{new}.ll"));
        let text = flagged("new", kinds[new]);
        let mut unit =
            begin(&library(&[&text.replace("@new", "@template")]), &flagged("old", kinds[old]));
        let before = unit.generated_text().unwrap();
        let results = [
            unit.add_module(Module::parse(text).unwrap()),
            unit.clone_function("template", "clone"),
        ];
        for result in results {
            assert_eq!(result.is_ok(), linked.status.success(), "{old} {new}: {result:?}");
            if result.is_err() {
                refusal(result, "module flag 'abi'");
                assert_eq!(unit.generated_text().unwrap(), before);
            }
        }
    }
}

#[test]
fn a_clash_of_tables_or_names_changes_nothing() {
    let used = "@llvm.used = appending global [1 x ptr] [ptr @triple]";
    let hook = "declare extern_weak void @hook()  define ptr @address() { ret ptr @hook }";
    let mut unit = begin(&library(&[]), &format!("{TRIPLE} {used} {hook}"));
    let before = unit.generated_text().unwrap();
    let table = format!("{TRIPLE} {used}, section \"llvm.metadata\"").replace("triple", "other");
    refusal(unit.add_module(Module::parse(table).unwrap()), "`llvm.used` in different forms");
    let name = format!(
        "declare void @hook()  define void @f() {{ call void @hook()  ret void }} {TRIPLE}"
    );
    refusal(unit.add_module(Module::parse(name).unwrap()), "`triple` is taken");
    assert_eq!(unit.generated_text().unwrap(), before);
}
