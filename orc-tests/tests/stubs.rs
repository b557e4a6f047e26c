//! Lazy objects and redirection through the facade, on Clang's output.

use orc_jit::orc_core::{Flags, Interface, Lookup, Responsibility};
use orc_jit::{Address, FailureHandler, Function, Jit, Module, Object};
use orc_tests::Fixture;

fn object(fixture: &Fixture, name: &str) -> Object {
    Object::new(name, fixture.read(name))
}

fn function(jit: &Jit, name: &str) -> Function<extern "C" fn(i64) -> i64> {
    // SAFETY: the tests ask only for functions of this type.
    unsafe { jit.function(name) }.unwrap()
}

#[test]
fn unusual_calling_conventions_pass_through_first_calls() {
    let conventions = ["preserve_none", "preserve_most", "preserve_all", "swiftcall", "ms_abi"];
    let fixture = Fixture::new(
        "//- mix.h
         typedef double pair __attribute__((vector_size(16)));
         __attribute__((CONVENTION)) long mix(long a, long b, long c, long d, long e, long f, long g,
             long h, long i, long j, long k, long l, pair v, double w)
         //- callee.c
         #include \"mix.h\"
         { long all[] = {a, b, c, d, e, f, g, h, i, j, k, l, v[0], v[1], w}, sum = 0;
           for (int n = 0; n < 15; n++) sum = 16 * sum + all[n];
           return sum; }
         //- caller.c
         #include \"mix.h\"
         ;
         long caller(long x) { return x + mix(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, (pair){13, 14}, 15); }",
    );
    conventions.into_iter().fold(fixture, |fixture, convention| {
        let fixture = fixture.build(&format!("$CC -c -DCONVENTION={convention} callee.c caller.c"));
        let jit = Jit::new().unwrap();
        for name in ["callee.o", "caller.o"] {
            // SAFETY: the objects only compute.
            unsafe { jit.add_lazy_object(object(&fixture, name)) }.unwrap();
        }
        let caller = function(&jit, "caller");
        drop(jit);
        assert_eq!(caller.call(1), 0x123456789abcdf0, "{convention}");
        fixture
    });
}

#[test]
fn lazy_cpp_objects_share_inline_functions_and_exceptions() {
    let fixture = Fixture::new(
        "//- shared.h
         #include <stdexcept>
         #include <string>
         inline long next() { static long n; return ++n; }
         //- thrower.cpp
         #include \"shared.h\"
         void fail(long x) { throw std::runtime_error(std::string(x + next(), '!')); }
         //- catcher.cpp
         #include \"shared.h\"
         void fail(long);
         extern \"C\" long attempt(long x) {
             try { fail(x); } catch (const std::exception &e) { x = std::string(e.what()).size(); }
             return 100 * next() + x;
         }",
    )
    .build("$CXX -c thrower.cpp catcher.cpp");
    let jit = Jit::new().unwrap();
    // SAFETY: the objects catch what they throw.
    unsafe {
        jit.add_library("libstdc++.so.6").unwrap();
        jit.add_lazy_object(object(&fixture, "thrower.o")).unwrap();
        jit.add_lazy_object(object(&fixture, "catcher.o")).unwrap();
    }
    let attempt = function(&jit, "attempt");
    drop(jit);
    assert_eq!([attempt.call(30), attempt.call(30)], [231, 433]);
}

#[test]
fn a_lazy_object_knows_its_functions_by_the_address_that_others_do() {
    let fixture = Fixture::new(
        "//- own.c
         long twice(long x) { return 2 * x; }
         long (*table[])(long) = {twice};
         long address(long in_table) { return (long)(in_table ? table[0] : twice); }
         long call(long x) { return table[0](x) + twice(x); }",
    );
    ["$CC", "$CC -fPIE", "$GCC -fPIC", "$GCC -O2 -fPIE"].into_iter().fold(
        fixture,
        |fixture, compiler| {
            let fixture = fixture.build(&format!("{compiler} -c own.c"));
            // The object is linked by a first call, or for the sake of its variable.
            for first in ["address", "table"] {
                let jit = Jit::new().unwrap();
                // SAFETY: the object only computes.
                unsafe { jit.add_lazy_object(object(&fixture, "own.o")) }.unwrap();
                jit.lookup(first).unwrap();
                let public = jit.lookup("twice").unwrap().address().unwrap().get().cast_signed();
                assert_eq!(
                    [0, 1].map(|it| function(&jit, "address").call(it)),
                    [public; 2],
                    "{compiler}"
                );
                assert_eq!(function(&jit, "call").call(3), 12);
            }
            fixture
        },
    );
}

#[test]
fn a_lazy_object_is_linked_when_it_is_installed_as_a_signal_handler() {
    let fixture = Fixture::new(
        "//- install.c
         #include <signal.h>
         void handle(int);
         long install(long _) { return signal(SIGURG, signal(SIGURG, handle)) == handle; }
         //- handle.c
         void note(void);
         void handle(int number) { note(); }",
    )
    .build("$CC -c install.c handle.c");
    let jit = Jit::new().unwrap();
    let (sender, produced) = std::sync::mpsc::channel();
    let interface = Interface::new("notes").with("note", Flags::EXPORTED | Flags::CALLABLE);
    let unit = move |_: Responsibility| sender.send(()).unwrap();
    // SAFETY: the handler is taken back at once, for a signal that nothing sends.
    unsafe {
        jit.add_lazy_unit(interface, unit, Lookup::new()).unwrap();
        jit.add_lazy_object(object(&fixture, "handle.o")).unwrap();
        jit.add_object(object(&fixture, "install.o")).unwrap();
    }
    let install = function(&jit, "install");
    assert!(produced.try_recv().is_err());
    assert_eq!((install.call(0), produced.try_recv()), (1, Ok(())));
}

#[test]
fn a_custom_unit_that_fails_goes_to_the_handler() {
    extern "C" fn fallback(x: i64) -> i64 {
        -x
    }
    let (sender, errors) = std::sync::mpsc::channel();
    let handle = move |error: &orc_jit::Error| {
        sender.send(error.to_string()).ok().map(|()| Address::from_ptr(fallback as *const ()))
    };
    // SAFETY: the fallback has the type of both functions.
    let jit = Jit::builder().on_failure(unsafe { FailureHandler::new(handle) }).build().unwrap();
    let interface = Interface::new("formula").with("f", Flags::EXPORTED | Flags::CALLABLE);
    let unit = |responsibility: Responsibility| responsibility.fail("division by zero");
    // SAFETY: the unit produces nothing.
    unsafe { jit.add_lazy_unit(interface, unit, Lookup::new()) }.unwrap();
    jit.add_redirectable("g").unwrap();

    assert_eq!(["f", "f", "g"].map(|name| function(&jit, name).call(3)), [-3; 3]);
    let (failed, unset) = ("formula: division by zero", "g: called before it was given a target");
    assert_eq!(Vec::from_iter(errors.try_iter()), [failed, failed, unset]);
}

#[test]
fn a_recursive_function_is_replaced_by_one_module_after_another() {
    let jit = Jit::new().unwrap();
    let (fold, _) = jit.add_redirectable("fold").unwrap();
    let handle = function(&jit, "fold");
    for (operation, expected) in [("add", 16), ("mul", 120)] {
        let text = format!(
            "declare i64 @fold(i64)
             define i64 @version(i64 %n) {{
               %done = icmp eq i64 %n, 0
               br i1 %done, label %base, label %step
             base:
               ret i64 1
             step:
               %less = sub i64 %n, 1
               %rest = call i64 @fold(i64 %less)
               %result = {operation} i64 %n, %rest
               ret i64 %result
             }}"
        );
        // SAFETY: the module only computes, and has the type of the handle.
        unsafe {
            let tracker = jit.add_module(Module::parse(&text).unwrap()).unwrap();
            fold.redirect(&jit.lookup("version").unwrap()).unwrap();
            tracker.remove();
        }
        assert_eq!(handle.call(5), expected);
    }
    let code = handle.symbol().code().unwrap().downgrade();
    drop((jit, fold));
    assert_eq!(handle.call(4), 24);
    drop(handle);
    assert!(code.upgrade().is_none());
}
