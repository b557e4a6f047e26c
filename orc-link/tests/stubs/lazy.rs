//! What a lazy unit puts off, and who keeps it alive.

use crate::support::{Jit, NOTE, c, call};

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
    assert_eq!(links.load(std::sync::atomic::Ordering::SeqCst), 4);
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
