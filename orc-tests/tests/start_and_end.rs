//! Every way that ELF has of running code before and after `main`.

use std::cell::RefCell;

use orc_jit::orc_core::Lookup;
use orc_jit::{Jit, Object};
use orc_tests::Fixture;

const COMMON: &str = r#"
//- say.h
#include <stdio.h>
#define SAY(name) __attribute__((used)) static void name(void) { puts(#name); }
#define PUT(where, ...) \
    __attribute__((used, section(where), aligned(8))) static void (*NAME(__COUNTER__)[])(void) = {__VA_ARGS__};
#define NAME(n) PASTE(entry, n)
#define PASTE(a, b) a##b
//- main.c
#include <stdio.h>
int main(void) { puts("main"); }
"#;

/// Checks the order in which `sources` and `main` print their lines, from objects and bitcode.
#[track_caller]
fn check(sources: &str, flags: &str, order: &str) {
    let expected = order.replace(' ', "\n") + "\n";
    let fixture = Fixture::new(COMMON).with(sources);
    let fixture = fixture.build(&format!("$CC {flags} -c *.c; $CC {flags} -emit-llvm -c *.c"));
    fixture.check("*.o", &expected);
    fixture.check("*.bc", &expected);
}

#[test]
fn preinit_array_runs_before_every_constructor() {
    let sources = r#"
        //- a.c
        #include "say.h"
        __attribute__((constructor(101))) SAY(urgent)
        //- b.c
        #include "say.h"
        SAY(one) SAY(two) PUT(".preinit_array", one, two)"#;
    check(sources, "", "one two urgent main");
}

#[test]
fn init_and_fini_fragments_enclose_the_arrays() {
    let sources = r#"
        //- a.c
        #include "say.h"
        SAY(init_a) SAY(fini_a)
        __asm__(".section .init,\"ax\"; call init_a; .section .fini,\"ax\"; call fini_a; .text");
        __attribute__((constructor)) SAY(up)
        __attribute__((destructor)) SAY(down)
        //- b.c
        #include "say.h"
        SAY(init_b) SAY(fini_b)
        __asm__(".section .init,\"ax\"; call init_b; .section .fini,\"ax\"; call fini_b; .text");"#;
    check(sources, "", "init_a init_b up main down fini_a fini_b");
}

#[test]
fn ctors_run_backwards_and_dtors_forwards() {
    let sources = r#"
        //- a.c
        #include "say.h"
        SAY(c1) SAY(c2) PUT(".ctors", c1, c2)
        SAY(d1) SAY(d2) PUT(".dtors", d1, d2)"#;
    check(sources, "", "c2 c1 main d1 d2");
}

#[test]
fn priorities_of_ctors_and_of_init_array_interleave() {
    let sources = r#"
        //- a.c
        #include "say.h"
        __attribute__((constructor(300))) SAY(up300)
        __attribute__((constructor(101))) SAY(up101)
        __attribute__((destructor(300))) SAY(down300)
        __attribute__((destructor(101))) SAY(down101)
        //- b.c
        #include "say.h"
        SAY(up200) PUT(".init_array.00200", up200)
        SAY(down200) PUT(".fini_array.00200", down200)"#;
    check(sources, "-fno-use-init-array", "up101 up200 up300 main down300 down200 down101");
}

#[test]
fn exit_handlers_run_before_destructors() {
    let sources = r#"
        //- a.c
        #include <stdlib.h>
        #include "say.h"
        SAY(handler)
        __attribute__((constructor)) static void up(void) { atexit(handler); }
        __attribute__((destructor)) SAY(down)"#;
    check(sources, "", "main handler down");
}

#[test]
fn a_constructor_may_exit() {
    let sources = r#"
        //- a.c
        #include <stdlib.h>
        #include "say.h"
        SAY(handler)
        __attribute__((constructor)) static void up(void) { atexit(handler); exit(0); }
        __attribute__((destructor)) SAY(down_a)
        //- b.c
        #include "say.h"
        __attribute__((constructor)) SAY(up_b)
        __attribute__((destructor)) SAY(down_b)"#;
    check(sources, "", "handler down_b down_a");
}

#[test]
fn so_may_a_thread_that_it_waits_for() {
    let sources = r#"
        //- a.c
        #include <pthread.h>
        #include <stdlib.h>
        static void *work(void *unused) { exit(0); }
        __attribute__((constructor)) static void up(void) {
            pthread_t thread;
            pthread_create(&thread, 0, work, 0);
            pthread_join(thread, 0);
        }
        //- b.c
        #include "say.h"
        __attribute__((constructor)) SAY(up_b)
        __attribute__((destructor)) SAY(down_b)"#;
    check(sources, "", "down_b");
}

#[test]
fn a_constructor_may_wait_for_a_thread() {
    let sources = r#"
        //- a.c
        #include <pthread.h>
        void *work(void *);
        __attribute__((constructor)) static void up(void) {
            pthread_t thread;
            pthread_create(&thread, 0, work, 0);
            pthread_join(thread, 0);
        }
        //- b.c
        #include <stdio.h>
        void *work(void *unused) { puts("thread"); return 0; }"#;
    check(sources, "", "thread main");
}

/// Each object needs the one before it. The second's constructor fails.
const CHAIN: &str = "
    //- first.c
    void note(char);
    int first;
    __attribute__((constructor)) static void up(void) { note('A'); }
    __attribute__((destructor)) static void down(void) { note('a'); }
    //- second.c
    void note(char), fail(void);
    extern int first;
    int *second = &first;
    __attribute__((constructor)) static void up(void) { note('B'); fail(); }
    __attribute__((destructor)) static void down(void) { note('b'); }
    //- third.c
    void note(char);
    extern int *second;
    int **third = &second;
    __attribute__((constructor)) static void up(void) { note('C'); }
    __attribute__((destructor)) static void down(void) { note('c'); }
    //- fourth.c
    void note(char);
    extern int **third;
    int ***fourth = &third;
    __attribute__((destructor)) static void down(void) { note('d'); }";

extern "C-unwind" fn give_up() {
    panic!("cannot go on");
}

fn chain(note: extern "C" fn(u8), fail: extern "C-unwind" fn()) -> Jit {
    let (fixture, jit) = (Fixture::new(CHAIN).build("$CC -c *.c"), Jit::new().unwrap());
    jit.define_function("note", note).unwrap();
    jit.define_function("fail", fail).unwrap();
    for name in ["first.o", "second.o", "third.o", "fourth.o"] {
        // SAFETY: the objects are harmless.
        unsafe { jit.add_object(Object::new(name, fixture.read(name))) }.unwrap();
    }
    jit
}

#[test]
fn removal_destroys_only_what_was_constructed() {
    thread_local!(static NOTES: RefCell<String> = RefCell::default());
    extern "C" fn note(letter: u8) {
        NOTES.with_borrow_mut(|notes| notes.push(letter.into()));
    }
    let jit = chain(note, give_up);
    let message = jit.lookup("fourth").unwrap_err().to_string();
    assert!(message.contains("second.o") && message.contains("cannot go on"), "{message}");
    drop(jit);
    assert_eq!(NOTES.take(), "ABa");

    let jit = chain(note, give_up);
    jit.dylib().lookup_all(Lookup::new().required("fourth").start_through(0)).unwrap();
    drop(jit);
    assert_eq!(NOTES.take(), "");
}

extern "C" fn print_note(letter: u8) {
    eprint!("<{}>", char::from(letter));
}

/// Runs the calling test again, where it runs `body`, and checks all that is noted up to the exit.
fn check_notes(expected: &str, body: impl FnOnce()) {
    if std::env::var_os("IS_SECOND_RUN").is_some() {
        return body();
    }
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current());
    let again =
        format!("$RUN '{}' --exact {} --nocapture", program.display(), test.name().unwrap());
    let outcome = Fixture::new(COMMON).sh(&format!("env IS_SECOND_RUN=1 RUST_BACKTRACE=0 {again}"));
    let notes = outcome.stderr.split('<').filter_map(|it| Some(it.split_once('>')?.0));
    assert_eq!(notes.filter(|it| it.len() == 1).collect::<String>(), expected, "{outcome}");
}

fn leave_a_failed_chain() {
    let jit = chain(print_note, give_up);
    jit.lookup("fourth").unwrap_err();
    std::mem::forget(jit);
}

extern "C-unwind" fn exit() {
    std::process::exit(0);
}

#[test]
fn so_does_exit() {
    check_notes("ABa", leave_a_failed_chain);
}

#[test]
fn a_constructor_that_exits_adds_only_its_own_object_as_a_shared_library_does() {
    const NOTES: &str = "ABba";
    let host = r#"
        //- host.c
        #include <dlfcn.h>
        #include <stdio.h>
        #include <stdlib.h>
        void note(char letter) { putchar(letter); }
        void fail(void) { exit(0); }
        int main(void) { dlopen("./fourth.so", RTLD_NOW); return 1; }"#;
    let native = Fixture::new(CHAIN).with(host).build(
        "$CC -rdynamic host.c -o host
         for name in first second third fourth; do
             $CC -shared -fPIC $name.c ${previous-} -o $name.so; previous=./$name.so
         done",
    );
    native.sh("$RUN ./host").prints(NOTES);
    check_notes(&format!("AB{NOTES}a"), || {
        leave_a_failed_chain();
        chain(print_note, exit).lookup("fourth").unwrap();
    });
}

#[test]
fn an_exit_on_another_thread_adds_none() {
    extern "C-unwind" fn wait_for_exit() {
        std::thread::spawn(|| exit()).join().unwrap();
    }
    check_notes("ABa", || drop(chain(print_note, wait_for_exit).lookup("fourth")));
}
