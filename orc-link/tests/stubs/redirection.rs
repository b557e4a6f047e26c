//! Pointing a function at new code, and what becomes of the old.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use orc_core::{Object, Redirectable, Symbol};

use crate::support::{Jit, NOTE, c, call, call_at};

fn redirectable(jit: &Jit, name: &str) -> Redirectable {
    let function = Redirectable::new(jit.executor.clone(), name, jit.on_failure.clone()).unwrap();
    function.define(&jit.main.tracker()).unwrap();
    function
}

fn redirect(function: &Redirectable, target: &Symbol) {
    // SAFETY: every version is a `long version(long)`.
    unsafe { function.redirect(target) }.unwrap();
}

/// Links `object`, and leaves its `version` with no name and no owner but the result.
fn load(jit: &Jit, object: &Object) -> Symbol {
    let tracker = jit.add(object);
    let symbol = jit.lookup("version");
    tracker.remove();
    symbol
}

/// Its destructor notes `number`.
fn version(number: i64, body: &str) -> Object {
    c(&format!(
        "{NOTE} long f(long), g(long), caller(long);
         __attribute__((destructor)) static void leave(void) {{ note({number}); }}
         long version(long x) {{ {body} }}"
    ))
}

#[test]
fn linked_callers_follow_a_redirection() {
    let jit = Jit::new();
    let notes = jit.notes();
    let f = redirectable(&jit, "f");
    jit.add(&c("long f(long); long caller(long x) { return f(x) + 1; }"));
    let caller = jit.lookup("caller");
    for (number, body, expected) in [(1, "return 10 * x;", 31), (2, "return 100 * x;", 301)] {
        let target = load(&jit, &version(number, body));
        redirect(&f, &target);
        assert_eq!(call(&caller, 3), expected);
        // SAFETY: the slot is a pointer, which nothing is changing.
        assert_eq!(unsafe { *f.slot().as_ptr::<u64>() }, target.address().unwrap().get());
    }
    assert_eq!(notes.take(), []);
    // SAFETY: no call is under way.
    unsafe { f.release_old_targets() };
    assert_eq!(notes.take(), [1]);
    drop((f, jit));
    assert_eq!((call(&caller, 4), notes.take()), (401, vec![]));
    drop(caller);
    assert_eq!(notes.take(), [2]);
}

#[test]
fn a_call_finishes_in_the_old_code() {
    let jit = Jit::new();
    let notes = jit.notes();
    let f = redirectable(&jit, "f");
    let waits = version(1, "note(0); while (!*(volatile char *)x) {} return 1;");
    redirect(&f, &load(&jit, &waits));
    let may_return = AtomicBool::new(false);
    thread::scope(|scope| {
        let old = scope.spawn(|| call_at(f.address(), may_return.as_ptr() as i64));
        while notes.take().is_empty() {
            thread::yield_now();
        }
        redirect(&f, &load(&jit, &version(2, "return 2;")));
        let meanwhile = (call_at(f.address(), 0), notes.take());
        may_return.store(true, SeqCst);
        assert_eq!((meanwhile, old.join().unwrap()), ((2, vec![]), 1));
    });
}

#[test]
fn threads_call_while_it_is_redirected() {
    let jit = Jit::new();
    let (f, object) = (redirectable(&jit, "f"), c("long n; long version(long x) { return n; }"));
    let advance = |number| {
        let tracker = jit.add(&object);
        // SAFETY: the variable is a `long`, which nothing is using yet.
        unsafe { *jit.lookup("n").address().unwrap().as_ptr() = number };
        redirect(&f, &jit.lookup("version"));
        tracker.remove();
    };
    advance(0i64);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mut last = 0;
                while last < 200 {
                    let next = call_at(f.address(), 0);
                    assert!((last..=200).contains(&next), "{next} after {last}");
                    last = next;
                }
            });
        }
        (1..=200).for_each(advance);
    });
}

#[test]
fn targets_that_call_the_function_are_freed_with_any_last_handle() {
    // f leads to g, g to `caller`, and that to f. The caller's destructor goes round once more.
    let caller = c(&format!(
        "{NOTE} long f(long); long caller(long x) {{ return x ? 1 + f(x - 1) : 0; }}
         __attribute__((destructor)) static void leave(void) {{ note(f(30)); }}"
    ));
    let versions = [version(1, "return g(x);"), version(2, "return caller(x);")];
    for last in 0..5 {
        let jit = Jit::new();
        let notes = jit.notes();
        let functions = ["f", "g"].map(|name| redirectable(&jit, name));
        jit.add(&caller);
        let mut handles = ["f", "g", "caller"].map(|name| jit.lookup(name)).to_vec();
        for (function, version) in functions.iter().zip(&versions) {
            let target = load(&jit, version);
            redirect(function, &target);
            handles.push(target);
        }
        let all: Vec<_> = handles.iter().map(|it| it.code().unwrap().downgrade()).collect();
        let last = handles.swap_remove(last);
        drop((handles, functions, jit));
        assert_eq!((call(&last, 5), notes.take()), (5, vec![]));
        drop(last);
        assert_eq!(notes.take(), [2, 1, 30]);
        assert!(all.iter().all(|code| code.upgrade().is_none()));
    }
}

#[test]
fn threads_that_drop_a_cycle_at_once_free_it_once() {
    let object = version(1, "return x ? f(x - 1) : 7;");
    for _ in 0..50 {
        let jit = Jit::new();
        let (notes, f) = (jit.notes(), redirectable(&jit, "f"));
        let handles = [load(&jit, &object), jit.lookup("f")];
        redirect(&f, &handles[0]);
        drop((f, jit));
        thread::scope(|scope| {
            for handle in handles {
                scope.spawn(move || (0..20).for_each(|_| assert_eq!(call(&handle.clone(), 2), 7)));
            }
        });
        assert_eq!(notes.take(), [1]);
    }
}
