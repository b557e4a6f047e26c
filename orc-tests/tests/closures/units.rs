//! Finalised units: what is in them, their profiles, and how long their code lives.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, Mutex};

use orc_jit::orc_cod::Specializer;
use orc_jit::orc_core::{BoxError, Layer};
use orc_jit::orc_layers::cache::{Cache, MemoryStore};
use orc_jit::orc_layers::{CompileLayer, LlvmCompiler, Optimizer, TransformLayer};
use orc_jit::orc_link::{InProcess, ObjectLinker};
use orc_jit::{IrLibrary, Jit, Level, Mode, Module, Specialization, Target};
use orc_tests::Fixture;

use crate::support::*;

fn compiled(flags: &str) -> IrLibrary {
    let fixture = Fixture::new(
        "//- library.c
         long term(long);
         long unrelated(void) { return 1; }
         __attribute__((noinline)) static long scaled(long x, long by) { return x * by; }
         long sum(long count) {
           long total = 0;
           for (long i = 0; i < count; i++) total += term(i);
           return scaled(total, count);
         }",
    );
    library_of(&fixture.build(&format!("$CC {flags} -c -emit-llvm library.c")), &["library.bc"])
}

/// `query(2)` is `4 * number + 2`.
fn query(library: &IrLibrary, number: i64) -> Specialization {
    let mut unit = begin(
        library,
        &format!("define i64 @plus(i64 %x) {{ %y = add i64 %x, {number}  ret i64 %y }}"),
    );
    unit.clone_function("sum", "query").unwrap();
    unit.replace_calls("query", "term", "plus").unwrap();
    unit
}

#[test]
fn a_unit_exports_what_was_registered_and_is_optimised_as_a_whole() {
    let mut unit = query(&compiled(""), 1);
    assert_eq!(unit.generated_text().unwrap().matches("define ").count(), 2);
    unit.register("query").unwrap();
    let mut unit = unit.finalize().unwrap();
    let text = unit.to_text().unwrap();
    assert_eq!(globals(&text), "plus query scaled");
    assert_eq!(text.matches("define internal").count(), 2);

    let seen = Arc::new(Mutex::new(String::new()));
    let record = {
        let seen = Arc::clone(&seen);
        move |module: &mut Module| -> Result<(), BoxError> {
            *seen.lock().unwrap() = module.to_text()?;
            Ok(())
        }
    };
    let linker = Arc::new(ObjectLinker::with_executor(Arc::new(InProcess::new())));
    let compile = Arc::new(CompileLayer::new(linker, LlvmCompiler::default()));
    let optimize = Optimizer::new(Target::host(), Level::O2);
    let layer: Arc<dyn Layer<Module>> =
        Arc::new(TransformLayer::new(Arc::new(TransformLayer::new(compile, record)), optimize));
    let jit = Jit::new().unwrap();
    // SAFETY: the code is harmless.
    unsafe { Specializer::new(layer, jit.dylib().clone()).compile(jit.session(), unit) }.unwrap();
    assert!(!seen.lock().unwrap().contains("@plus"), "the generated function was not inlined");
}

#[test]
fn the_profile_tells_each_step_in_every_mode() {
    let library = compiled("");
    for mode in [Mode::Eager, Mode::Lazy, Mode::Tiered] {
        let profile =
            compile(&Jit::builder().mode(mode).build().unwrap(), query(&library, 1), "query")
                .profile();
        let times =
            [profile.load, profile.prepare, profile.optimize, profile.compile, profile.link];
        assert!(times.iter().all(|time| !time.is_zero()), "{profile}");
        assert!(
            0 < profile.generated_instructions
                && profile.generated_instructions < profile.module_instructions
        );
        assert!(
            profile.optimized_instructions > 0
                && profile.object_bytes > 0
                && profile.bitcode_bytes > 0
        );
    }
}

#[test]
fn code_is_reused_until_its_last_handle_goes() {
    let (library, jit) = (compiled("-g"), Jit::new().unwrap());
    let first = unary(&jit, query(&library, 1), "query");
    let other = compile(&jit, query(&library, 2), "query");
    let again = compile(&jit, query(&library, 1), "query");
    assert!(
        again.profile().is_reused
            && again.profile().compile.is_zero()
            && !other.profile().is_reused
    );
    assert_eq!(again.symbol("query").unwrap().address(), first.symbol().address());
    refusal(jit.lookup("query"), "undefined symbol");

    let code = first.symbol().downgrade();
    drop(again);
    assert_eq!(first.call(2), 6);
    drop(first);
    assert!(code.upgrade().is_none());
    assert!(!compile(&jit, query(&library, 1), "query").profile().is_reused);

    let last = unary(&jit, query(&library, 3), "query");
    drop((jit, library));
    assert_eq!(last.call(2), 14);
}

#[test]
fn a_cache_serves_a_specialisation_for_any_address() {
    let cache = Cache::new(MemoryStore::new(1 << 20));
    for (mut cell, is_compiled) in [(Box::new(7_i64), true), (Box::new(8), false)] {
        let library = library(&["define i64 @read(ptr %p) { %x = load i64, ptr %p  ret i64 %x }"]);
        let mut unit = library.specialize(format!("unit {cell}")).unwrap();
        unit.clone_function("read", "fixed").unwrap();
        unit.fix_argument("fixed", 0, std::ptr::from_mut::<i64>(&mut cell)).unwrap();
        let code = compile(&Jit::builder().cache(cache.clone()).build().unwrap(), unit, "fixed");
        // SAFETY: the cell outlives the call, and the type is checked against the IR's.
        let fixed = unsafe { code.function::<extern "C" fn(*const i64) -> i64>("fixed") };
        assert_eq!(fixed.unwrap().call(std::ptr::null()), *cell);
        assert_eq!(!code.profile().compile.is_zero(), is_compiled);
    }
}

#[test]
fn a_failure_is_not_remembered() {
    extern "C" fn term(x: i64) -> i64 {
        x + 1
    }
    let (library, jit) = (compiled(""), Jit::new().unwrap());
    let mut unit = begin(&library, "");
    unit.register("sum").unwrap();
    // SAFETY: the code is harmless.
    refusal(unsafe { jit.add_specialization(unit.finalize().unwrap()) }, "`term`, needed by unit");
    jit.define_function("term", term as extern "C" fn(i64) -> i64).unwrap();
    assert_eq!(unary(&jit, begin(&library, ""), "sum").call(2), 6);
}

#[test]
fn eight_threads_specialise_from_one_library() {
    let (library, jit) = (compiled("-g"), Jit::new().unwrap());
    let (barrier, compilations) = (Barrier::new(8), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (library, jit, barrier, compilations) = (&library, &jit, &barrier, &compilations);
            scope.spawn(move || {
                barrier.wait();
                let common = compile(jit, query(library, -1), "query");
                compilations.fetch_add((!common.profile().is_reused).into(), SeqCst);
                barrier.wait();
                for number in (0..5).map(|round| round * 8 + thread) {
                    assert_eq!(unary(jit, query(library, number), "query").call(2), 4 * number + 2);
                }
            });
        }
    });
    assert_eq!(compilations.into_inner(), 1);
}

/// Other tests' memory would count, so the queries run in a process of their own.
#[test]
fn ten_thousand_queries_leave_memory_flat() {
    if !orc_tests::is_alone(&[]) {
        return;
    }
    let resident = || {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        statm.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
    };
    let (library, jit) = (compiled(""), Jit::builder().level(Level::O0).build().unwrap());
    let peak_over = |numbers: std::ops::Range<i64>| {
        let run = |number| {
            assert_eq!(unary(&jit, query(&library, number), "query").call(2), 4 * number + 2);
            resident()
        };
        numbers.map(run).max().unwrap()
    };
    let (early, late) = (peak_over(0..2500), peak_over(2500..10_000));
    assert!(late < early + (1 << 20), "resident memory went from {early} to {late} bytes");
}

#[test]
fn code_is_not_reused_once_a_dependency_has_changed() {
    let term = |value| format!("define i64 @term(i64) {{ ret i64 {value} }}");
    let library = compiled("");
    for mode in [Mode::Eager, Mode::Lazy, Mode::Tiered] {
        let jit = Jit::builder().mode(mode).build().unwrap();
        // SAFETY: the code is harmless.
        let add = |value| unsafe { jit.add_module(Module::parse(term(value)).unwrap()) }.unwrap();
        let is_reused = || compile(&jit, begin(&library, ""), "sum").profile().is_reused;
        let first = add(1);
        let old = unary(&jit, begin(&library, ""), "sum");
        // SAFETY: as above.
        unsafe { jit.add_module(Module::parse("@unrelated = global i8 0").unwrap()) }
            .unwrap()
            .remove();
        assert!(is_reused());

        first.remove();
        let mut unit = begin(&library, "");
        unit.register("sum").unwrap();
        // SAFETY: as above.
        refusal(unsafe { jit.add_specialization(unit.finalize().unwrap()) }, "`term`");
        add(2);
        let new = unary(&jit, begin(&library, ""), "sum");
        assert_eq!([old.call(1), new.call(1)], [1, 2]);
        drop(old);
        assert!(is_reused());
    }
}

#[test]
fn reuse_notices_a_weak_symbol_that_appears_and_a_call_that_the_ir_does_not_show() {
    extern "C" fn fmod(_: f64, _: f64) -> f64 {
        50.0
    }
    let library = library(&["
        declare extern_weak void @hook()
        define i64 @entry(i64 %x) {
          %float = sitofp i64 %x to double  %rest = frem double 7.0, %float
          %whole = fptosi double %rest to i64
          %is_there = icmp ne ptr @hook, null  %bonus = select i1 %is_there, i64 100, i64 0
          %sum = add i64 %whole, %bonus
          ret i64 %sum
        }"]);
    let jit = Jit::new().unwrap();
    let ask = || unary(&jit, begin(&library, ""), "entry");
    let define = |name| jit.define_function(name, fmod as extern "C" fn(f64, f64) -> f64).unwrap();
    define("fmod");
    let first = ask();
    define("hook");
    let second = ask();
    let fmod = Module::parse("define double @fmod(double, double) { ret double 3.0 }").unwrap();
    // SAFETY: the code is harmless.
    unsafe { jit.add_module(fmod) }.unwrap();
    assert_eq!([first, second, ask()].map(|entry| entry.call(4)), [50, 150, 103]);
}
