use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use orc_jit::orc_core::Layer;
use orc_jit::{Level, Module, Name};

use crate::support::{Recorder, add, add_module, adding, jit, unary};

/// Two exported functions, too large to share a piece, with an unoptimised helper in common.
const SHARING: &str = "
    @count = internal global i64 0
    define internal i64 @helper(i64 %x) {
      %slot = alloca i64  store i64 %x, ptr %slot  %y = load i64, ptr %slot
      %z = atomicrmw add ptr @count, i64 %y monotonic  ret i64 %z }
    define weak i64 @one(i64 %x) { %a = call i64 @helper(i64 %x)  %b = mul i64 %a, 3  ret i64 %b }
    define weak i64 @two(i64 %x) { %a = call i64 @helper(i64 %x)  %b = mul i64 %a, 5  ret i64 %b }";

#[test]
fn a_small_module_stays_whole() {
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    add(&jit, below.split(2000), SHARING);
    assert_eq!(unary(&jit, "one").call(1), 0);
    assert_eq!(below.pieces(), "helper one two");
}

#[test]
fn unoptimised_callees_are_inlined_across_pieces() {
    let (jit, below) = (jit(), Recorder::new(Level::O2));
    add(&jit, below.split(1), SHARING);
    assert_eq!([unary(&jit, "one").call(2), unary(&jit, "two").call(1)], [0, 10]);
    assert_ne!(below.text_of("one"), below.text_of("two"));
    for function in ["one", "two"] {
        assert!(!below.text_of(function).contains("call i64"), "{}", below.text_of(function));
    }
}

#[test]
fn promoted_names_are_deterministic_hidden_and_never_clash() {
    let texts = [(); 2].map(|()| {
        let (jit, below) = (jit(), Recorder::new(Level::O0));
        add(&jit, below.split(1), SHARING);
        unary(&jit, "one");
        assert!(jit.lookup("helper").is_err() && jit.lookup("count").is_err());
        below.text_of("one")
    });
    assert_eq!(texts[0], texts[1]);

    // The same bitcode twice, each copy with a symbol of its own to be looked up by.
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    add(&jit, below.split(1), SHARING);
    assert_eq!(unary(&jit, "two").call(7), 0);
    jit.dylib().remove_symbols([Name::new("one")]).unwrap();
    add(&jit, below.split(1), SHARING);
    assert_eq!([unary(&jit, "one").call(1), unary(&jit, "two").call(1)], [0, 35]);
}

#[test]
fn a_piece_that_fails_fails_the_module() {
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    let broken = "declare void @absent()  define void @three() { call void @absent()  ret void }";
    add(&jit, below.split(1), &format!("{SHARING} {broken}"));
    assert!(jit.lookup("one").unwrap_err().to_string().contains("`absent`"));
}

#[test]
fn exit_handlers_of_different_pieces_run_newest_first_on_removal() {
    static ORDER: AtomicI64 = AtomicI64::new(0);
    extern "C" fn note(digit: i64) {
        ORDER.store(ORDER.load(SeqCst) * 10 + digit, SeqCst);
    }
    let text = "
        @__dso_handle = external hidden global i8
        declare void @note(i64)  declare i32 @atexit(ptr)  declare i32 @__cxa_atexit(ptr, ptr, ptr)
        define internal void @nine() { call void @note(i64 9)  ret void }
        define i64 @plain(i64 %x) { call i32 @atexit(ptr @nine)  ret i64 0 }
        define i64 @with(i64 %x) { %digit = inttoptr i64 %x to ptr
          call i32 @__cxa_atexit(ptr @note, ptr %digit, ptr @__dso_handle)  ret i64 0 }";
    let below = Recorder::new(Level::O0);
    for layer in [below.split(1) as Arc<dyn Layer<_>>, below.lazy(<_>::default())] {
        let jit = jit();
        jit.define_function("note", note as extern "C" fn(i64)).unwrap();
        let tracker = add(&jit, layer, text);
        for (function, digit) in [("with", 1), ("plain", 0), ("with", 2)] {
            unary(&jit, function).call(digit);
        }
        tracker.remove();
        // A worker may yet hold the code, and this waits for it.
        drop(jit);
        assert_eq!(ORDER.swap(0, SeqCst), 291);
    }
}

#[test]
fn a_module_that_is_nearly_all_one_function_stays_whole() {
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    let small = "define i64 @small(i64 %x) { ret i64 1 }";
    add(&jit, below.split(10), &(adding("large", 100, None) + small));
    assert_eq!(unary(&jit, "large").call(1), 101);
    assert_eq!(below.pieces(), "large small");
}

#[test]
fn pieces_do_not_grow_with_the_module() {
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    let text: String = (0..60).map(|n| adding(&format!("f{n}"), 999, None)).collect();
    add(&jit, below.split(2000), &text);
    assert_eq!(unary(&jit, "f59").call(1), 1000);
    let largest = below.pieces().split(" | ").map(|piece| piece.split(' ').count()).max();
    assert_eq!(largest, Some(4));
}

/// Large enough for the module to keep what its summary has read, and for the layer to look inside.
#[test]
fn bitcode_that_is_mostly_data_is_compiled_from_what_was_read() {
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    let text = format!(
        "@text = constant [100001 x i8] c\"{}b\"
         define i64 @last(i64 %x) {{ %at = getelementptr i8, ptr @text, i64 %x
           %byte = load i8, ptr %at  %y = zext i8 %byte to i64  ret i64 %y }}",
        "a".repeat(100_000)
    );
    let bitcode = Module::parse(text).unwrap().to_bitcode().unwrap();
    add_module(&jit, below.split(2000), Module::unparsed("data", bitcode));
    assert_eq!(unary(&jit, "last").call(100_000), i64::from(b'b'));
    assert_eq!(below.texts().len(), 1);
}
