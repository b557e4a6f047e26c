use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use orc_jit::orc_cod::{Alone, LazyOptions, LikelyCallees, Partitioner, WholeModule};
use orc_jit::{Address, FailureHandler, Jit, Level, Mode, Name};

use crate::support::{Recorder, add, add_to, adding, changed, jit, unary};

const CALLS: &str = "
    @table = constant [2 x ptr] [ptr @rare, ptr @unused]
    define internal i64 @always(i64 %x) { %y = add i64 %x, 1  ret i64 %y }
    define internal i64 @rare(i64 %x) { ret i64 -1 }
    define i64 @unused(i64 %x) { ret i64 0 }
    define i64 @start(i64 %x) {
      %y = call i64 @always(i64 %x)
      switch i64 %x, label %done [i64 0, label %zero  i64 1, label %one]
    zero: %z = call i64 @rare(i64 %y)  ret i64 %z
    one: ret i64 1
    done: ret i64 %y }";

fn alone() -> LazyOptions {
    changed(LazyOptions::default(), |it| {
        it.partitioner = Arc::new(Alone);
    })
}

/// The pieces that one call of `start` has compiled.
#[track_caller]
fn check(options: LazyOptions, text: &str, result: i64, pieces: &str) {
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    add(&jit, below.lazy(options), text);
    assert_eq!(unary(&jit, "start").call(5), result);
    assert_eq!(below.pieces(), pieces);
}

#[test]
fn the_policy_chooses_the_pieces() {
    let policies: [(Arc<dyn Partitioner>, _); 3] = [
        (Arc::new(Alone), "start | always"),
        (Arc::new(LikelyCallees), "always start"),
        (Arc::new(WholeModule), "always rare start unused"),
    ];
    for (partitioner, pieces) in policies {
        check(
            changed(LazyOptions::default(), |it| {
                it.partitioner = partitioner;
            }),
            CALLS,
            6,
            pieces,
        );
    }
}

#[test]
fn looking_up_compiles_no_function() {
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    add(&jit, below.lazy(alone()), CALLS);
    let table = jit.lookup("table").unwrap().address().unwrap();
    // SAFETY: the table holds two pointers.
    let [_, unused] = unsafe { *table.as_ptr::<[u64; 2]>() };
    assert_eq!(jit.lookup("unused").unwrap().address(), Some(Address::new(unused)));
    assert!(jit.lookup("rare").is_err());
    assert_eq!(below.pieces(), "");
}

#[test]
fn a_piece_grows_to_what_cannot_be_separated() {
    let group = "$g = comdat any
        define linkonce_odr i64 @start(i64 %x) comdat($g) { ret i64 1 }
        define linkonce_odr i64 @twin(i64 %x) comdat($g) { ret i64 2 }
        define i64 @other(i64 %x) { ret i64 3 }";
    check(alone(), group, 1, "start twin");

    let label = "
        define i64 @start(i64 %x) { %y = call i64 @jump(ptr blockaddress(@jump, %b))  ret i64 %y }
        define i64 @jump(ptr %to) { indirectbr ptr %to, [label %a, label %b]
          a: ret i64 1  b: ret i64 2 }";
    check(alone(), label, 2, "jump start");

    let indirect = "@chosen = ifunc i64 (i64), ptr @choose
        define internal ptr @choose() { ret ptr @fast }
        define internal i64 @fast(i64 %x) { ret i64 4 }
        define i64 @start(i64 %x) { %y = call i64 @chosen(i64 %x)  ret i64 %y }";
    check(alone(), indirect, 4, "choose | start | fast");
}

#[test]
fn assembly_is_emitted_once_and_foreign_bodies_never() {
    let text = r#"module asm ".pushsection .data; .globl magic; magic: .quad 9; .popsection"
        @magic = external global i64
        define available_externally i64 @labs(i64 %x) { ret i64 -1 }
        define i64 @read() { %x = load i64, ptr @magic  ret i64 %x }
        define i64 @start(i64 %x) { %y = call i64 @read()  %z = call i64 @labs(i64 %y)  ret i64 %z }"#;
    check(alone(), text, 9, "start | read");
}

#[test]
fn unoptimised_callees_are_inlined() {
    let (jit, below) = (jit(), Recorder::new(Level::O2));
    add(&jit, below.lazy(alone()), CALLS);
    assert_eq!(unary(&jit, "start").call(5), 6);
    assert_eq!(below.pieces(), "start");
}

#[test]
fn calls_skip_the_stubs_of_this_module_and_of_others() {
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    let layer = below.lazy(changed(alone(), |it| {
        it.inlining = false;
    }));
    let callees = "define i64 @early(i64 %x) { %y = add i64 %x, 1  ret i64 %y }
                   define i64 @late(i64 %x) { %y = mul i64 %x, 10  ret i64 %y }";
    let caller = "declare i64 @early(i64)  declare i64 @late(i64)
        define internal i64 @own(ptr byval(i64) %x) { %y = load i64, ptr %x  ret i64 %y }
        define i64 @address(i64 %x) { call i64 @early(i64 0)  ret i64 ptrtoint (ptr @early to i64) }
        define i64 @start(i64 %x) { %a = call i64 @early(i64 %x)  %b = call i64 @late(i64 %a)
          %p = alloca i64  store i64 %b, ptr %p  %c = call i64 @own(ptr %p)  ret i64 %c }";
    for text in [callees, caller] {
        add(&jit, layer.clone(), text);
    }
    let early = unary(&jit, "early");
    assert_eq!(
        [early.call(1), unary(&jit, "start").call(2), unary(&jit, "start").call(3)],
        [2, 30, 40]
    );
    let text = below.text_of("start");
    let count = |part| text.matches(part).count();
    assert_eq!(
        [count("call i64 @.orc"), count("call i64 @"), count("call i64 %")],
        [1, 1, 2],
        "{text}"
    );
    let address = Address::new(unary(&jit, "address").call(0).cast_unsigned());
    assert_eq!(Some(address), early.symbol().address());
}

#[test]
fn idle_threads_compile_callees_and_hints() {
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    let layer = below.lazy(changed(alone(), |it| {
        it.idle_threads = 1;
    }));
    add(&jit, layer.clone(), CALLS);
    unary(&jit, "start").call(5);
    below.wait_for("rare");
    assert!(!below.pieces().contains("unused"));
    layer.expect(["unused", "no such function"]);
    below.wait_for("unused");
    assert_eq!(layer.first_calls(), ["start", "always"].map(Name::new));
}

#[test]
fn a_recorded_run_is_compiled_ahead_of_its_calls() {
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    let layer = below.lazy(changed(alone(), |it| {
        it.idle_threads = 1;
    }));
    layer.expect(["unused", "always"]);
    add(&jit, layer, CALLS);
    jit.lookup("table").unwrap();
    below.wait_for("always");
    assert_eq!(below.pieces(), "unused | always");
}

#[test]
fn a_failure_reaches_the_handler_and_spares_the_rest_of_the_piece() {
    extern "C" fn instead(_: i64) -> i64 {
        -7
    }
    let bad_bodies = [
        ("call void @absent()", "`absent`"),
        (r#"call void asm "no_such_instruction", ""()"#, "no_such_instruction"),
        ("%r = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()  store volatile i32 %r, ptr null", "nvvm"),
    ];
    for (body, cause) in bad_bodies {
        let causes = Arc::new(Mutex::new(Vec::new()));
        let record = Arc::clone(&causes);
        // SAFETY: the replacement has the type of the function that fails.
        let handler = unsafe {
            FailureHandler::new(move |error| {
                record.lock().unwrap().push(error.to_string());
                Some(Address::from_ptr(instead as *const ()))
            })
        };
        let builder = Jit::builder().mode(Mode::Lazy).partitioner(WholeModule).on_failure(handler);
        let jit = builder.build().unwrap();
        let bad =
            format!("declare void @absent()  define i64 @bad(i64 %x) {{ {body}  ret i64 0 }}");
        add_to(&jit, &format!("{CALLS} {bad}"));
        assert_eq!(unary(&jit, "start").call(5), 6);
        assert_eq!(unary(&jit, "bad").call(5), -7);
        assert_eq!(unary(&jit, "start").call(0), -1);
        assert!(
            matches!(&causes.lock().unwrap()[..], [only] if only.contains(cause)),
            "{causes:?}"
        );
    }
}

#[test]
fn modules_in_a_cycle_work_after_removal_and_go_with_their_last_handle() {
    static ENDED: AtomicI64 = AtomicI64::new(0);
    extern "C" fn note(value: i64) {
        ENDED.fetch_add(value, SeqCst);
    }
    let half = |own: &str, other: &str| {
        format!(
            "@llvm.global_dtors = appending global [1 x {{ i32, ptr, ptr }}]
               [{{ i32, ptr, ptr }} {{ i32 65535, ptr @end, ptr null }}]
             declare void @note(i64)  declare i64 @{other}(i64)
             define internal void @late() noinline {{ call void @note(i64 1)  ret void }}
             define internal void @end() {{ call void @late()  ret void }}
             define i64 @{own}(i64 %x) {{ %stop = icmp eq i64 %x, 0  br i1 %stop, label %a, label %b
               a: ret i64 0
               b: %y = sub i64 %x, 1  %z = call i64 @{other}(i64 %y)  %r = add i64 %z, 2  ret i64 %r }}"
        )
    };
    for mode in [Mode::Lazy, Mode::Tiered] {
        let jit = Jit::builder().mode(mode).build().unwrap();
        jit.define_function("note", note as extern "C" fn(i64)).unwrap();
        let trackers = [add_to(&jit, &half("ping", "pong")), add_to(&jit, &half("pong", "ping"))];
        let ping = unary(&jit, "ping");
        trackers.into_iter().for_each(|tracker| tracker.remove());
        assert!(jit.lookup("pong").is_err());
        drop(jit);
        assert_eq!((ping.call(4), ENDED.load(SeqCst)), (8, 0));
        drop(ping);
        assert_eq!(ENDED.swap(0, SeqCst), 2);
    }
}

#[test]
fn a_call_may_say_other_things_of_its_arguments_than_its_callee_does() {
    let jit = Jit::builder().mode(Mode::Lazy).partitioner(Alone);
    let jit = jit.jobs(std::num::NonZeroUsize::MIN).build().unwrap();
    add_to(
        &jit,
        "define i64 @callee(ptr readnone %p, ptr readonly %q) noinline memory(none) { ret i64 7 }
         define i64 @caller(i64 %x) {
           %p = alloca i64
           %y = call i64 @callee(ptr readonly %p, ptr writable %p)
           ret i64 %y
         }",
    );
    assert_eq!(unary(&jit, "caller").call(0), 7);
}

#[test]
fn a_callee_is_shown_only_if_it_is_small_with_all_that_it_calls() {
    for (linkage, is_shown) in [("", false), ("linkonce_odr", true)] {
        let (jit, below) = (jit(), Recorder::new(Level::O0));
        let middle =
            adding("middle", 50, Some("leaf")).replace("define", &format!("define {linkage}"));
        let text = adding("start", 1, Some("middle")) + &middle + &adding("leaf", 50, None);
        add(&jit, below.lazy(alone()), &text);
        assert_eq!(unary(&jit, "start").call(0), 101);
        assert_eq!(below.text_of("start").contains("available_externally"), is_shown);
    }
}

#[test]
fn idle_threads_read_ahead_of_a_row_of_calls() {
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    let names: Vec<_> = ('a'..='n').map(String::from).collect();
    let text: String = names.iter().map(|name| adding(name, 1, None)).collect();
    add(&jit, below.lazy(changed(LazyOptions::default(), |it| it.idle_threads = 1)), &text);
    for name in &names[..5] {
        assert_eq!(unary(&jit, name).call(1), 2);
    }
    below.wait_for("n");
    assert!(below.pieces().split(" | ").any(|piece| piece == "f g h i j k l m n"));
    assert_eq!(unary(&jit, "n").call(1), 2);
}
