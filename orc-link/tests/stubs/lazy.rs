//! What a lazy unit puts off, and who keeps it alive.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use orc_core::{Alias, Flags, Generation, LazyUnit, Lookup, Scope, Session, Task};
use orc_link::InProcess;

use crate::support::{Jit, NOTE, c, call, compile};

#[test]
fn an_object_is_linked_by_its_first_call_and_keeps_its_address() {
    let jit = Jit::new();
    jit.add_lazy(&c("long twice(long x) { return 2 * x; } long negate(long x) { return -x; }"));
    let (twice, negate) = (jit.lookup("twice"), jit.lookup("negate"));
    assert_eq!(jit.links(), 0);
    assert_eq!([call(&twice, 4), call(&twice, 5), call(&negate, 6)], [8, 10, -6]);
    assert_eq!(jit.links(), 1);
    assert_eq!(jit.lookup("twice").address(), twice.address());
}

#[test]
fn a_variable_links_its_object_and_keeps_it_alive() {
    let jit = Jit::new();
    jit.add_lazy(&c("long total = 7, other; long add(long x) { return total += x; }"));
    let add = jit.lookup("add");
    assert_eq!(jit.links(), 0);
    let total = jit.lookup("total");
    assert_eq!((jit.links(), call(&add, 1)), (1, 8));
    let code = add.code().unwrap().downgrade();
    drop((jit, add));
    // SAFETY: the variable is a `long`, and its symbol keeps it alive.
    assert_eq!(unsafe { *total.address().unwrap().as_ptr::<i64>() }, 8);
    drop(total);
    assert!(code.upgrade().is_none());
}

#[test]
fn first_calls_work_after_removal_and_after_the_session() {
    let jit = Jit::new();
    let trackers = [
        jit.add_lazy(&c("long b(long); long a(long x) { return b(x) + 1; }")),
        jit.add_lazy(&c("long c(long); long b(long x) { return c(x) + 10; }")),
        jit.add(&c("long c(long x) { return x + 100; }")),
    ];
    let (a, links) = (jit.lookup("a"), jit.links.clone());
    trackers.into_iter().for_each(|tracker| tracker.remove());
    jit.add(&c("long b(long x) { return 0; }"));
    assert_eq!((call(&jit.lookup("b"), 0), jit.links()), (0, 2));
    drop(jit);
    assert_eq!(call(&a, 0), 111);
    assert_eq!(links.load(SeqCst), 4);
}

#[test]
fn units_that_call_each_other_are_freed_together() {
    let source = |own: &str, other: &str, mark| {
        c(&format!(
            "{NOTE} int atexit(void (*)(void)); long {other}(long);
             static void leave(void) {{ note({mark}); }}
             long {own}(long n) {{ if (n < 2) atexit(leave); return n ? 1 + {other}(n - 1) : 0; }}"
        ))
    };
    let jit = Jit::new();
    let notes = jit.notes();
    let trackers =
        [source("ping", "pong", 1), source("pong", "ping", 2)].map(|it| jit.add_lazy(&it));
    let ping = jit.lookup("ping");
    trackers.into_iter().for_each(|tracker| tracker.remove());
    assert_eq!((call(&ping, 9), notes.take()), (9, vec![]));
    let code = ping.code().unwrap().downgrade();
    drop(ping);
    assert!(code.upgrade().is_none());
    assert_eq!(notes.take(), [2, 1]);
    assert!(!jit.session.dump().contains("object"), "{}", jit.session.dump());
}

#[test]
fn units_that_need_each_others_variables_link_and_are_freed() {
    let objects = [
        c(
            "extern long y; long get_y(long); long x = 1; long get_x(long n) { return x + y + get_y(n); }",
        ),
        c(
            "extern long x; long get_x(long); long y = 20; long get_y(long n) { return n ? get_x(0) : x; }",
        ),
    ];
    for first in ["x", "y", "get_x", "get_y"] {
        let jit = Jit::new();
        objects.iter().for_each(|object| drop(jit.add_lazy(object)));
        let code = jit.lookup(first).code().unwrap().downgrade();
        let get_x = jit.lookup("get_x");
        drop(jit);
        assert_eq!(call(&get_x, 1), 43);
        drop(get_x);
        assert!(code.upgrade().is_none(), "{first}");
    }
}

#[test]
fn a_destructor_makes_first_calls_while_its_code_is_freed() {
    let jit = Jit::new();
    let notes = jit.notes();
    jit.add_lazy(&c(
        "int atexit(void (*)(void)); void last(void); long arm(long x) { return atexit(last); }",
    ));
    jit.add_lazy(&c(&format!(
        "{NOTE} long arm(long); void last(void) {{ note(1); }} void rearm(void) {{ arm(0); }}"
    )));
    let arm = jit.lookup("arm");
    assert_eq!((call(&arm, 0), jit.links()), (0, 1));
    drop((jit, arm));
    assert_eq!(notes.take(), [1]);
}

#[test]
fn a_thread_locals_destructor_keeps_the_stubs_that_it_calls() {
    let jit = Jit::new();
    let notes = jit.notes();
    jit.add_library("libstdc++.so.6");
    let source = r#"
        extern "C" void last();
        namespace { thread_local struct Guard { long n; ~Guard() { last(); } } guard; }
        extern "C" long touch(long x) { return guard.n = x; }"#;
    jit.add_lazy(&compile("c++", source, &[]));
    jit.add_lazy(&c(&format!("{NOTE} void last(void) {{ note(5); }}")));
    let thread = std::thread::spawn(move || {
        let touch = jit.lookup("touch");
        assert_eq!(call(&touch, 1), 1);
        touch.code().unwrap().downgrade()
    });
    assert!(thread.join().unwrap().upgrade().is_none());
    assert_eq!(notes.take(), [5]);
}

#[test]
fn weak_references_and_lost_definitions_outlive_the_session() {
    let jit = Jit::new();
    jit.add_lazy(&c("
        __attribute__((weak)) long present(void), absent(void);
        __attribute__((weak)) long shared(void) { return 1; }
        long sum(long x) { return shared() + (present ? present() : 0) + (absent ? 1000 : 0); }"));
    jit.add_lazy(&c("long shared(void) { return 20; } long present(void) { return 300; }"));
    let sum = jit.lookup("sum");
    drop(jit);
    assert_eq!(call(&sum, 0), 320);
}

#[test]
fn an_unforeseen_import_comes_from_the_search_order_and_then_from_the_process() {
    let source = "long labs(long); long size(long x) { return labs(x); }";
    let object = compile("c", source, &["-fno-builtin"]);
    for outlives in [false, true] {
        let jit = Jit::new();
        jit.add(&c("long labs(long x) { return 99; }"));
        jit.add_lazy_importing(&object, Lookup::new());
        let size = jit.lookup("size");
        let _jit = (!outlives).then_some(jit);
        assert_eq!(call(&size, -4), if outlives { 4 } else { 99 });
    }
}

#[test]
fn a_missing_import_fails_the_lookup_and_not_the_call() {
    let jit = Jit::new();
    jit.add_lazy(&c("long missing(void); long f(void) { return missing(); }"));
    let error = jit.main.lookup("f").unwrap_err();
    assert_eq!(error.to_string(), "undefined symbol `missing`, needed by object");
}

#[test]
fn an_object_with_a_constructor_is_started_by_its_lookup() {
    let jit = Jit::new();
    let notes = jit.notes();
    let source =
        "__attribute__((constructor)) static void start(void) { note(1); } void f(void) {}";
    jit.add_lazy(&c(&format!("{NOTE} {source}")));
    jit.lookup("f");
    assert_eq!(notes.take(), [1]);
}

#[test]
fn a_lazy_alias_looks_for_its_target_when_it_is_called() {
    let jit = Jit::new();
    let alias = Alias::new("early", "late", Flags::EXPORTED | Flags::CALLABLE);
    let interface = alias.interface();
    // SAFETY: the alias runs nothing, and its target will fit its caller.
    unsafe {
        jit.main.define(interface, LazyUnit::new(jit.executor.clone(), alias, Lookup::new()))
    }
    .unwrap();
    let early = jit.lookup("early");
    jit.add(&c("long late(long x) { return x + 1; }"));
    assert_eq!(call(&early, 1), 2);
    drop(jit);
    assert_eq!(call(&early, 2), 3);
}

#[test]
fn a_first_call_survives_the_session_being_dropped_under_it() {
    // The dispatcher sits on its tasks, so the call's work is waiting when the session goes.
    let (sender, tasks) = mpsc::channel();
    let holds = Arc::new(AtomicBool::new(false));
    let is_holding = holds.clone();
    let dispatch = move |task: Task| {
        if is_holding.load(SeqCst) { drop(sender.send(task)) } else { task.run() }
    };
    let jit = Jit::with(Session::with_dispatcher(Arc::new(dispatch)), Arc::new(InProcess::new()));
    jit.add_lazy(&c("long next(long x) { return x + 1; }"));
    let next = jit.lookup("next");
    holds.store(true, SeqCst);
    let caller = std::thread::spawn(move || call(&next, 1));
    let _held = tasks.recv().unwrap();
    holds.store(false, SeqCst);
    drop(jit);
    assert_eq!(caller.join().unwrap(), 2);
}

#[test]
fn a_first_call_turns_to_the_process_if_the_dylib_that_it_is_searching_goes() {
    let jit = Jit::new();
    let (slow, (sender, questions)) = (jit.session.create_dylib("slow"), mpsc::channel());
    // SAFETY: it defines nothing.
    unsafe { slow.add_generator(move |question: Generation| drop(sender.send(question))) }.unwrap();
    jit.main.set_search_order(&[(jit.main.clone(), Scope::All), (slow, Scope::All)]).unwrap();
    let source = "long labs(long); long size(long x) { return labs(x); }";
    jit.add_lazy_importing(&compile("c", source, &["-fno-builtin"]), Lookup::new());
    let size = jit.lookup("size");
    let caller = std::thread::spawn(move || call(&size, -4));
    let _unanswered = questions.recv().unwrap();
    drop(jit);
    assert_eq!(caller.join().unwrap(), 4);
}
