use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orc_core::{Absolute, Address, Executor, ExecutorError, Flags, Memory, Name, Value};
use orc_link::InProcess;

use crate::support::*;

#[test]
fn a_batch_tells_functions_from_data_and_from_what_is_missing() {
    unsafe extern "C" {
        static environ: usize;
    }
    let names =
        ["getpid", "no such thing", "environ", "", "getpid\0", "getpid@", "@"].map(Name::new);
    let found = InProcess::new().process().find(&names).unwrap();
    let function = Absolute::function(Address::from_ptr(libc::getpid as *const ()));
    let data = Absolute::data(Address::from_ptr(&raw const environ));
    assert_eq!(found, [Some(function), None, Some(data), None, None, None, None]);
    // SAFETY: `dlerror` has no preconditions.
    assert!(unsafe { libc::dlerror() }.is_null());
}

#[test]
fn a_version_can_be_named() {
    let process = InProcess::new().process();
    let default = address_of(&*process, "glob");
    let oldest = if cfg!(target_arch = "aarch64") { "glob@GLIBC_2.17" } else { "glob@GLIBC_2.2.5" };
    assert_eq!(address_of(&*process, "glob@GLIBC_2.27"), default);
    assert_eq!(address_of(&*process, "glob@@GLIBC_2.27"), default);
    assert_ne!(address_of(&*process, oldest), default);
    assert_eq!(find(&*process, "glob@GLIBC_0"), None);
}

#[test]
fn a_library_is_private_and_is_unloaded_when_dropped() {
    let (executor, (_directory, path)) = (InProcess::new(), build_library("symbols.c", &[]));
    let name = CString::new(path.as_os_str().as_bytes()).unwrap();
    // SAFETY: the fixture is harmless, and has these symbols.
    unsafe {
        let library = executor.open_library(&path).unwrap();
        assert_eq!(library.name().as_bytes(), name.as_bytes());
        assert_eq!(find(&*library, "variable").unwrap().flags, Flags::EXPORTED);
        address_of(&*library, "variable").as_ptr::<i32>().write(8);
        assert_eq!(function::<extern "C" fn() -> i32>(address_of(&*library, "get_variable"))(), 8);
        assert_eq!(find(&*executor.process(), "get_variable"), None);
        assert!(is_loaded(&name));
    }
    assert!(!is_loaded(&name));
}

#[test]
fn a_library_gives_its_own_functions_but_the_variables_that_it_really_uses() {
    let (executor, (_directory, path)) = (InProcess::new(), build_library("symbols.c", &[]));
    // SAFETY: the fixture is harmless.
    let (library, process) = (unsafe { executor.open_library(&path) }.unwrap(), executor.process());
    assert_ne!(address_of(&*library, "rand"), address_of(&*process, "rand"));
    assert_eq!(address_of(&*library, "opterr"), address_of(&*process, "opterr"));
}

#[test]
fn an_interposed_function_is_the_same_through_every_library() {
    let (_directory, path) = build_library("symbols.c", &[]);
    alone_with(&[&format!("LD_PRELOAD={}", path.display())], || {
        for name in ["libc.so.6", "libm.so.6"] {
            // SAFETY: the system's libraries are harmless, and this is the type of `rand`.
            unsafe {
                let library = InProcess::new().open_library(Path::new(name)).unwrap();
                assert_eq!(function::<extern "C" fn() -> i32>(address_of(&*library, "rand"))(), 4);
            }
        }
    });
}

#[test]
fn a_librarys_thread_local_is_each_threads_own() {
    let (executor, (_directory, path)) = (InProcess::new(), build_library("symbols.c", &[]));
    // SAFETY: the fixture is harmless.
    let library = unsafe { executor.open_library(&path) }.unwrap();
    let Value::ThreadLocal(variable) = find(&*library, "per_thread").unwrap().value else {
        panic!("not a thread-local");
    };
    let index = executor.thread_local_index(variable).unwrap();
    // SAFETY: these are the functions' types.
    let (get, own) = unsafe {
        (
            function::<extern "C" fn(&[u64; 2]) -> usize>(address_of(&*library, "__tls_get_addr")),
            function::<extern "C" fn() -> usize>(address_of(&*library, "own_per_thread")),
        )
    };
    assert_eq!(get(&index), own());
    std::thread::spawn(move || assert_eq!(get(&index), own())).join().unwrap();
}

#[test]
fn the_cpp_runtime_does_not_hide_our_replacements() {
    let executor = InProcess::new();
    // SAFETY: the system's libraries are harmless.
    let library = unsafe { executor.open_library(Path::new("libstdc++.so.6")) }.unwrap();
    for name in
        ["__tls_get_addr", "__cxa_thread_atexit", "__cxa_thread_atexit_impl", "__cxa_atexit"]
    {
        assert_eq!(find(&*library, name), find(&*executor.process(), name), "{name}");
    }
    let once = find(&*library, "_ZSt15__once_callable").unwrap();
    assert!(matches!(once.value, Value::ThreadLocal(_)));
}

#[test]
fn the_loader_answers_questions_from_and_about_an_arena() {
    let executor = InProcess::new();
    let mut memory = executor.allocate(&request(16, 0, 0)).unwrap();
    write(&mut *memory, orc_core::Segment::Code, crate::machine_code::CALL_THIRD);
    type Call = extern "C" fn(*mut libc::c_void, *const libc::c_char, *const ()) -> *const ();
    // SAFETY: that is what was assembled.
    let call = unsafe { function::<Call>(memory.address(orc_core::Segment::Code)) };
    let next = call(libc::RTLD_NEXT, c"getpid".as_ptr(), libc::dlsym as *const ());
    assert_eq!(next, libc::getpid as *const ());

    let mut info = std::mem::MaybeUninit::uninit();
    // SAFETY: the address is only compared, and success fills the description.
    unsafe {
        assert_ne!(libc::dladdr(call as *const _, info.as_mut_ptr()), 0);
        assert!(info.assume_init().dli_sname.is_null());
    }
}

#[test]
fn what_cannot_be_loaded_is_an_error_that_names_it() {
    let (directory, truncated) = build_library("symbols.c", &[]);
    std::fs::File::options().write(true).open(&truncated).unwrap().set_len(2000).unwrap();
    let text = directory.path().join("text.so");
    std::fs::write(&text, "not a library").unwrap();
    for path in
        [&truncated, &text, directory.path(), "libmissing.so".as_ref(), "".as_ref(), "a\0".as_ref()]
    {
        // SAFETY: nothing is loaded.
        match unsafe { InProcess::new().open_library(path) }.err() {
            Some(ExecutorError::Library { path: named, reason }) => {
                assert!(named == path && !reason.is_empty());
            }
            other => panic!("{path:?}: {other:?}"),
        }
    }
}
