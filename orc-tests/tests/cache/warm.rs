//! Second runs, through the library.

use std::num::NonZeroUsize;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use orc_jit::cache::{Cache, Key, MemoryStore, Store};
use orc_jit::orc_cod::{Alone, LazyFunction, MoveUp, WholeModule};
use orc_jit::orc_core::{BoxError, Bytes};
use orc_jit::orc_layers::llvm_sys::core::*;
use orc_jit::orc_layers::llvm_sys::ir_reader::LLVMParseIRInContext2;
use orc_jit::{Address, Builder, Context, FailureHandler, IrLibrary, Jit, Mode, Module};

use crate::runs::{MODES, Run, memory};

const NONE: [&str; 0] = [];

const SMALL: &str = "
    @calls = internal global i64 0
    define internal i64 @leaf(i64 %x) noinline {
      %n = atomicrmw add ptr @calls, i64 1 monotonic
      %y = add i64 %x, %n
      ret i64 %y
    }
    define i64 @left(i64 %x) { %y = call i64 @leaf(i64 %x)  %z = mul i64 %y, 2  ret i64 %z }
    define i64 @right(i64 %x) { %y = call i64 @leaf(i64 %x)  %z = mul i64 %y, 3  ret i64 %z }";

fn text(text: &str) -> Module {
    Module::unparsed("input", text.to_owned())
}

fn with(cache: &Cache, mode: Mode, jobs: usize) -> Builder {
    Jit::builder().cache(cache.clone()).mode(mode).jobs(NonZeroUsize::new(jobs).unwrap())
}

/// A chain of functions that is large enough to be split. `f0` adds 12,000 to its argument.
pub(crate) fn large(linkage: &str) -> String {
    let function = |index: usize| {
        let steps: String = (0..200).map(|n| format!("%v{} = add i64 %v{n}, 1\n", n + 1)).collect();
        let end = match index {
            59 => "ret i64 %v200".into(),
            _ => format!("%r = call i64 @f{}(i64 %v200)\nret i64 %r", index + 1),
        };
        let linkage = if index.is_multiple_of(3) { linkage } else { "internal" };
        format!("define {linkage} i64 @f{index}(i64 %v0) {{\n{steps}{end}\n}}\n")
    };
    (0..60).map(function).collect()
}

#[test]
fn a_second_run_compiles_nothing_in_any_mode_from_any_form() {
    let large = large("");
    let forms: [&dyn Fn() -> Module; 3] =
        [&|| text(&large), &|| Module::parse(&large).unwrap(), &|| {
            Module::unparsed("input", text(&large).to_bitcode().unwrap())
        }];
    for (mode, form) in MODES.into_iter().flat_map(|mode| forms.map(|form| (mode, form))) {
        let cache = memory();
        let cold = Run::new(with(&cache, mode, 3), [form()]);
        assert_eq!(cold.call("f0", 1), 12_001);
        assert_eq!(cold.compiled().len(), 60);
        let misses = cache.stats().misses;

        let warm = Run::new(with(&cache, mode, 3), [form()]);
        assert_eq!((warm.call("f30", 0), warm.call("f0", 2)), (6000, 12_002));
        assert_eq!(warm.compiled(), NONE, "{mode:?}");
        assert_eq!(cache.stats().misses, misses);
    }
}

/// Compiling leaves traces in a context, which a run that compiles nothing does not.
#[test]
fn live_modules_are_found_whatever_their_context_has_been_through() {
    let source = |name: &str| {
        format!(
            "define i64 @{name}(i64 %x) {{
               call void asm sideeffect \"\", \"\"()
               fence seq_cst
               ret i64 %x
             }}"
        )
    };
    for mode in MODES {
        let cache = memory();
        for is_cold in [true, false] {
            let (run, context) = (Run::new(with(&cache, mode, 1), []), Context::new());
            for name in ["one", "two"] {
                let source = source(name);
                // SAFETY: the text is valid and harmless, and outlives the parser.
                unsafe {
                    let (start, mut module) = (source.as_ptr().cast(), null_mut());
                    let text = LLVMCreateMemoryBufferWithMemoryRangeCopy(
                        start,
                        source.len(),
                        c"".as_ptr(),
                    );
                    let module = Module::build(&context, |raw| {
                        assert_eq!(LLVMParseIRInContext2(raw, text, &mut module, null_mut()), 0);
                        module
                    });
                    LLVMDisposeMemoryBuffer(text);
                    run.jit.add_module(module.unwrap()).unwrap();
                }
                assert_eq!(run.call(name, 7), 7);
            }
            assert_eq!(run.compiled().is_empty(), !is_cold, "{mode:?}");
        }
    }
}

#[test]
fn types_are_checked_and_state_is_fresh_in_a_second_run() {
    for mode in MODES {
        let cache = memory();
        for _ in 0..2 {
            let run = Run::new(with(&cache, mode, 1), [text(SMALL)]);
            assert_eq!([run.call("left", 10), run.call("left", 10)], [20, 22]);
            // SAFETY: it is refused.
            assert!(unsafe { run.jit.function::<extern "C" fn() -> f32>("left") }.is_err());
        }
    }
}

#[test]
fn a_second_run_compiles_only_what_the_first_did_not() {
    for mode in [Mode::Lazy, Mode::Tiered] {
        let cache = memory();
        let first = Run::new(with(&cache, mode, 1).partitioner(Alone), [text(SMALL)]);
        assert_eq!(first.call("left", 10), 20);
        let second = Run::new(with(&cache, mode, 1).partitioner(Alone), [text(SMALL)]);
        assert_eq!([second.call("right", 10), second.call("left", 10)], [30, 22]);
        assert_eq!([first.compiled(), second.compiled()], [&["leaf", "left"][..], &["right"]]);
    }
}

#[test]
fn pieces_of_different_runs_may_overlap() {
    for mode in [Mode::Lazy, Mode::Tiered] {
        let cache = memory();
        // Each puts `leaf` with its own function.
        for (name, result) in [("left", 20), ("right", 30)] {
            let run = Run::new(with(&cache, mode, 1), [text(SMALL)]);
            assert_eq!(run.call(name, 10), result);
            assert_eq!(run.compiled(), ["leaf", name]);
        }
        let run = Run::new(with(&cache, mode, 1).partitioner(WholeModule), [text(SMALL)]);
        assert_eq!(
            [run.call("left", 10), run.call("right", 10), run.call("left", 10)],
            [20, 33, 24]
        );
        assert_eq!(run.compiled(), NONE);
    }
}

#[test]
fn the_last_tier_is_kept_too_and_the_policy_is_still_obeyed() {
    let cache = memory();
    let run = |plan: MoveUp| {
        let builder = with(&cache, Mode::Tiered, 1).partitioner(Alone);
        let run = Run::new(builder.tier_policy(move |_: &LazyFunction<'_>| plan), [text(SMALL)]);
        assert_eq!(run.call("left", 10), 20);
        assert_eq!(run.jit.lazy_layer().unwrap().move_up("left").unwrap(), 1);
        assert_eq!(run.call("left", 10), 22);
        run.compiled()
    };
    assert_eq!(run(MoveUp::After(1000)), ["leaf", "left", "left"]);
    assert_eq!(run(MoveUp::After(2000)), NONE);
    assert_eq!(run(MoveUp::OnRequest), ["leaf", "left"]);
    assert_eq!(run(MoveUp::AtOnce), ["leaf", "left"]);
    assert_eq!(run(MoveUp::AtOnce), NONE);
}

#[test]
fn code_from_the_cache_still_turns_hot() {
    let cache = memory();
    let builder = with(&cache, Mode::Tiered, 1).partitioner(Alone);
    let first = Run::new(builder.clone(), [text(SMALL)]);
    first.call("left", 0);
    let second = Run::new(builder, [text(SMALL)]);
    let began = std::time::Instant::now();
    while second.compiled() != ["leaf", "left"] {
        second.call("left", 0);
        assert!(began.elapsed().as_secs() < 120, "{:?}", second.compiled());
    }
}

#[test]
fn a_function_is_not_failed_by_another_of_its_piece() {
    let source = "declare i64 @absent(i64)
                  define i64 @bad(i64 %x) { %y = call i64 @absent(i64 %x)  ret i64 %y }
                  define i64 @good(i64 %x) { ret i64 %x }";
    extern "C" fn fallback(_: i64) -> i64 {
        -1
    }
    let address = Address::new(fallback as extern "C" fn(i64) -> i64 as usize as u64);
    // SAFETY: the fallback has the type of every function.
    let on_failure = unsafe { FailureHandler::new(move |_| Some(address)) };
    let builder = with(&memory(), Mode::Lazy, 1).partitioner(WholeModule).on_failure(on_failure);
    for is_cold in [true, false] {
        let run = Run::new(builder.clone(), [text(source)]);
        assert_eq!([run.call("good", 5), run.call("bad", 5)], [5, -1]);
        assert_eq!(run.compiled().is_empty(), !is_cold);
    }
}

#[test]
fn an_entry_serves_whichever_weak_definitions_win() {
    let (large, rival) = (large("weak"), "define i64 @f3(i64 %x) { ret i64 0 }");
    let all: String = (1..20).map(|n| rival.replace("f3", &format!("f{}", 3 * n)) + "\n").collect();
    for mode in MODES {
        let cache = memory();
        let run = |rivals: &str| Run::new(with(&cache, mode, 2), [text(rivals), text(&large)]);
        assert_eq!(run(&all).call("f0", 1), 0);
        let unopposed = run("");
        assert_eq!(unopposed.call("f0", 1), 12_001);
        assert!(mode != Mode::Eager || unopposed.compiled().is_empty());
        assert_eq!(run(rival).call("f0", 1), 0);
    }
}

#[test]
fn one_module_can_be_added_twice() {
    let source = large("weak")
        + r#"declare void @report(i64)
             define internal void @start() {
               %x = call i64 @f1(i64 0)
               call void @report(i64 %x)
               ret void
             }
             @llvm.global_ctors = appending global [1 x { i32, ptr, ptr }]
               [{ i32, ptr, ptr } { i32 65535, ptr @start, ptr null }]"#;
    static TOTAL: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn report(number: usize) {
        TOTAL.fetch_add(number, Relaxed);
    }
    for mode in MODES {
        let cache = memory();
        for _ in 0..2 {
            let run = Run::new(with(&cache, mode, 2), [text(&source), text(&source)]);
            run.jit.define_function("report", report as extern "C" fn(usize)).unwrap();
            assert_eq!(run.call("f0", 0), 12_000);
            assert_eq!(TOTAL.swap(0, Relaxed), 2 * 11_800);
        }
    }
}

/// Keeps a list of what is written, and loses one of the entries.
struct Spy {
    store: MemoryStore,
    written: Mutex<Vec<(Key, Bytes)>>,
    lost: Mutex<Option<Key>>,
}

impl Spy {
    fn new() -> Arc<Self> {
        let (written, lost) = Default::default();
        Arc::new(Self { store: MemoryStore::new(1 << 30), written, lost })
    }
}

impl Store for Spy {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, BoxError> {
        Ok(self.store.get(key)?.filter(|_| *self.lost.lock().unwrap() != Some(*key)))
    }

    fn put(&self, key: &Key, entry: Bytes) -> Result<(), BoxError> {
        self.written.lock().unwrap().push((*key, entry.clone()));
        self.store.put(key, entry)
    }
}

#[test]
fn any_one_entry_can_be_lost() {
    for mode in MODES {
        let spy = Spy::new();
        let check = || {
            let run = Run::new(with(&Cache::new(spy.clone()), mode, 1), [text(SMALL)]);
            assert_eq!([run.call("left", 10), run.call("right", 10)], [20, 33]);
        };
        check();
        let written = spy.written.lock().unwrap().clone();
        assert!(written.len() >= 2);
        for (key, _) in written {
            *spy.lost.lock().unwrap() = Some(key);
            check();
        }
    }
}

/// If this fails, raise the version of the format.
#[test]
fn the_notes_are_those_of_version_2() {
    let spy = Spy::new();
    let source = "define i64 @f(i64 %x) { ret i64 %x }";
    Run::new(with(&Cache::new(spy.clone()), Mode::Lazy, 1), [text(source)]).call("f", 0);
    let written = spy.written.lock().unwrap();
    let [symbols, stubs, _principal, piece] = [0, 1, 2, 3].map(|index| &written[index].1[44..]);
    // The fingerprint before the outline is of LLVM's bitcode, and so is not ours to fix.
    let outline = &stubs[1 + stubs.iter().position(|byte| *byte < 0x80).unwrap()..];
    assert_eq!(symbols, [1, 1, b'f', 9, 0, 1, 1, 1, 64, 1, 64, 0, 0, 0, 0, 0]);
    assert_eq!(outline, [1, 1, b'f', 1, b'f', 0, 4, 2, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 1, 0, 0]);
    assert_eq!(piece[..13], [0, 1, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0]);
}

#[test]
fn no_address_of_the_host_enters_an_entry() {
    let source = "@value = external global i64
                  define i64 @f(i64 %x) { %v = load i64, ptr @value  %y = add i64 %v, %x  ret i64 %y }";
    static VALUES: [i64; 2] = [100, 200];
    for mode in MODES {
        let spy = Spy::new();
        for (index, value) in VALUES.iter().enumerate() {
            let run = Run::new(with(&Cache::new(spy.clone()), mode, 1), [text(source)]);
            let address = std::ptr::from_ref(value) as u64;
            // SAFETY: the variable is static.
            unsafe { run.jit.define_data("value", Address::new(address)) }.unwrap();
            assert_eq!(run.call("f", 1), value + 1);
            assert_eq!(run.compiled().is_empty(), index == 1);
            for (_, entry) in &*spy.written.lock().unwrap() {
                assert!(entry.windows(6).all(|bytes| bytes != &address.to_le_bytes()[..6]));
            }
        }
    }
}

#[test]
fn a_piece_serves_whatever_has_become_of_its_callee_in_another_module() {
    let caller = "declare i64 @callee(i64)
                  define i64 @f(i64 %x) { %y = call i64 @callee(i64 %x)  %z = add i64 %y, 1  ret i64 %z }";
    extern "C" fn host(x: i64) -> i64 {
        x + 100
    }
    let callee = "define i64 @callee(i64 %x) { %y = add i64 %x, 10  ret i64 %y }";
    // The first run compiles for a callee that has a body already, or only a stub.
    for is_called_first in [true, false] {
        let builder = with(&memory(), Mode::Lazy, 1);
        for (turn, is_called_first) in [is_called_first, !is_called_first].into_iter().enumerate() {
            let run = Run::new(builder.clone(), [text(caller), text(callee)]);
            assert!(!is_called_first || run.call("callee", 0) == 10);
            assert_eq!([run.call("f", 0), run.call("f", 1)], [11, 12]);
            assert_eq!(run.compiled().is_empty(), turn == 1);
        }
        let run = Run::new(builder, [text(caller)]);
        run.jit.define_function("callee", host as extern "C" fn(i64) -> i64).unwrap();
        assert_eq!(run.call("f", 0), 101);
    }
}

#[test]
fn specialisations_are_served_whatever_their_pointers() {
    let source = "define i64 @scale(i64 %x, i64 %by, ptr %table) {
                    %base = load i64, ptr %table
                    %product = mul i64 %x, %by
                    %sum = add i64 %base, %product
                    ret i64 %sum
                  }";
    static TABLES: [i64; 2] = [100, 200];
    for mode in MODES {
        let cache = memory();
        for (by, table, is_new) in [(3, 0, true), (3, 1, false), (4, 1, true), (4, 0, false)] {
            let mut unit = IrLibrary::new([text(source)]).unwrap().specialize("query").unwrap();
            unit.clone_function("scale", "query").unwrap();
            unit.fix_argument("query", 1, by).unwrap();
            unit.fix_argument("query", 2, std::ptr::from_ref(&TABLES[table])).unwrap();
            unit.register("query").unwrap();
            let run = Run::new(with(&cache, mode, 1), []);
            // SAFETY: the code is harmless, and its type is checked against the IR's.
            let query = unsafe {
                let code = run.jit.add_specialization(unit.finalize().unwrap()).unwrap();
                code.function::<extern "C" fn(i64, i64, *const i64) -> i64>("query").unwrap()
            };
            assert_eq!(query.call(2, 0, std::ptr::null()), TABLES[table] + 2 * by);
            assert_eq!(run.compiled().is_empty(), !is_new, "{mode:?}");
        }
    }
}

#[test]
fn a_bad_module_is_refused_every_time() {
    let invalid = "define i64 @f(i64 %x) { %y = add i64 %y, 1  ret i64 %y }";
    let builder = with(&memory(), Mode::Eager, 1);
    for _ in 0..2 {
        let run = Run::new(builder.clone(), [text(invalid)]);
        assert!(run.jit.lookup("f").unwrap_err().to_string().contains("invalid IR"));
        // SAFETY: it is refused.
        let refusal = unsafe { run.jit.add_module(text("define nonsense")) }.unwrap_err();
        assert!(refusal.to_string().starts_with("input: line 1"), "{refusal}");
    }
}
