//! Constructors, resolvers and `main`.

use std::ffi::{CStr, c_char, c_int};
use std::os::unix::process::ExitStatusExt;
use std::sync::Mutex;

use orc_core::{Address, Executor};
use orc_link::InProcess;

use crate::support::*;

/// # Safety
///
/// `list` must be strings that end with a null pointer.
unsafe fn strings(list: *const *const c_char) -> Vec<String> {
    // SAFETY: as the caller promises.
    let pointers = (0..).map(|index| unsafe { *list.add(index) }).take_while(|it| !it.is_null());
    // SAFETY: likewise.
    pointers.map(|it| unsafe { CStr::from_ptr(it) }.to_string_lossy().into_owned()).collect()
}

#[test]
fn constructors_and_main_get_the_same_arguments() {
    static CALLS: Mutex<Vec<(usize, Vec<String>, usize)>> = Mutex::new(Vec::new());
    extern "C" fn main(
        count: c_int,
        list: *const *const c_char,
        variables: *const *const c_char,
    ) -> c_int {
        // SAFETY: this is what `main` is given.
        let seen = unsafe { (list.addr(), strings(list), strings(variables).len()) };
        CALLS.lock().unwrap().push(seen);
        -count
    }
    let (executor, main) = (InProcess::new(), Address::from_ptr(main as *const ()));
    for expected in [std::env::args().collect(), vec!["program".to_owned(), String::new()]] {
        // SAFETY: `main` is harmless.
        unsafe {
            executor.run_constructor(main, None).unwrap();
            assert_eq!(executor.run_main(main).unwrap(), -(expected.len() as i32));
        }
        let calls = std::mem::take(&mut *CALLS.lock().unwrap());
        assert_eq!(calls[0], calls[1]);
        assert_eq!((&calls[0].1, calls[0].2), (&expected, std::env::vars_os().count()));
        executor.set_arguments(vec![c"program".into(), c"".into()]).unwrap();
    }
}

#[test]
fn a_resolver_chooses_an_address() {
    let executor = InProcess::new();
    let resolver = Constant::new(&executor, 0x1234);
    // SAFETY: the function only returns a number.
    let chosen = unsafe { executor.run_resolver(resolver.0.address(orc_core::Segment::Code)) };
    assert_eq!(chosen.unwrap(), Address::new(0x1234));
}

#[test]
fn a_panic_becomes_an_error() {
    extern "C-unwind" fn constructor() {
        std::panic::resume_unwind(Box::new("out of cheese"));
    }
    // SAFETY: the function only panics.
    let outcome = unsafe {
        InProcess::new().run_constructor(Address::from_ptr(constructor as *const ()), None)
    };
    assert!(outcome.unwrap_err().to_string().ends_with("panicked: out of cheese"));
}

#[test]
fn an_uncaught_exception_terminates_as_in_a_linked_program() {
    let (directory, path) = build_library("throwing.cpp", &[]);
    let output = launch(&[], || {
        limit(rustix::process::Resource::Core, 0);
        let executor = InProcess::new();
        // SAFETY: the fixture is harmless, and its function only throws.
        unsafe {
            let library = executor.open_library(&path).unwrap();
            std::fs::remove_dir_all(directory.path()).unwrap();
            executor.run_main(address_of(&*library, "throw_error")).unwrap();
        }
    });
    if let Some(output) = output {
        assert_eq!(output.status.signal(), Some(libc::SIGABRT));
        assert!(text_of(&output).contains("what():  left uncaught"), "{}", text_of(&output));
    }
}

#[test]
fn main_may_end_its_thread_and_leave_the_others_running() {
    alone(|| {
        let (_directory, path) = build_library("last_thread.c", &["-pthread"]);
        let executor = InProcess::new();
        // SAFETY: the fixture is harmless.
        let library = unsafe { executor.open_library(&path) }.unwrap();
        // The thread that forks is the child's main thread.
        in_child(|| {
            // SAFETY: the function ends the child.
            let outcome = unsafe { executor.run_main(address_of(&*library, "leave_early")) };
            panic!("main returned {outcome:?}");
        });
    });
}
