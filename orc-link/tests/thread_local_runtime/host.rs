//! The host's own variables, and the runtime as part of a plugin.

use std::process::Command;
use std::sync::Arc;

use orc_core::{Address, Executor, Library, Name, ThreadLocal, Value};
use tempfile::tempdir;

use crate::access::{Variable, Word, executor};
use crate::fixed::refusal;
use crate::support::{Worker, alone, compile, on_new_thread, run};

fn find(library: &dyn Library, name: &str) -> Value {
    library.find(&[Name::new(name)]).unwrap()[0].unwrap().value
}

fn thread_local(library: &dyn Library, name: &str) -> ThreadLocal {
    match find(library, name) {
        Value::ThreadLocal(variable) => variable,
        other => panic!("{other:?}"),
    }
}

/// `library.c` loaded, its variable, and its own idea of where that is.
fn open(flags: &[&str]) -> (Arc<dyn Library>, ThreadLocal, extern "C" fn() -> u64) {
    let directory = tempdir().unwrap();
    // With descriptors, AArch64's default, the loader makes a block static whenever it has room.
    let dialect: &[_] = if cfg!(target_arch = "aarch64") { &["-mtls-dialect=trad"] } else { &[] };
    let flags = [flags, dialect, &["-shared", "-fPIC"]].concat();
    let path = compile("library.c", &flags, directory.path(), "library.so");
    // SAFETY: the library has no constructors, and `address` has this signature.
    unsafe {
        let library = executor().open_library(&path).unwrap();
        let address = find(&*library, "address").address().unwrap().as_ptr::<u8>();
        let variable = thread_local(&*library, "variable");
        (library, variable, std::mem::transmute::<*mut u8, extern "C" fn() -> u64>(address))
    }
}

#[test]
fn a_start_up_library_has_every_model() {
    let errno = thread_local(&*executor().process(), "errno");
    let (variable, fixed) =
        (Variable::new(errno), executor().thread_pointer_offset(errno).unwrap());
    let visit = || {
        // SAFETY: always safe to call.
        let native = Word(Address::from_ptr(unsafe { libc::__errno_location() }).get());
        assert_eq!([variable.word(), Word::fixed(fixed)], [native; 2]);
    };
    visit();
    on_new_thread(visit);
}

#[test]
fn a_later_library_has_a_fixed_offset_only_if_the_loader_gave_it_one() {
    for (model, is_fixed) in
        [("-ftls-model=global-dynamic", false), ("-ftls-model=initial-exec", true)]
    {
        let older = Worker::new();
        let (_library, found, address) = open(&["-DVALUE=5", model]);
        let variable = Variable::new(found);
        let fixed = is_fixed.then(|| executor().thread_pointer_offset(found).unwrap());
        assert!(is_fixed || refusal(found).contains("library.so was loaded after start-up"));
        let visit = move || {
            assert_eq!(variable.word(), Word(address()));
            assert!(fixed.is_none_or(|fixed| Word::fixed(fixed) == variable.word()));
            variable.word().replace(0)
        };
        assert_eq!([visit(), older.run(visit), on_new_thread(visit)], [5; 3]);
    }
}

#[test]
fn a_library_that_takes_anothers_place_gets_its_own_copies() {
    alone(|| {
        let worker = Worker::new();
        for (value, model) in [(1, "global-dynamic"), (2, "initial-exec"), (3, "global-dynamic")] {
            let (_library, found, address) =
                open(&[&format!("-DVALUE={value}"), &format!("-ftls-model={model}")]);
            let variable = Variable::new(found);
            let visit = move || (variable.word().replace(0), variable.word().0 == address());
            assert_eq!([visit(), worker.run(visit)], [(value, true); 2]);
        }
    });
}

#[test]
fn two_plugins_live_in_one_process() {
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--example", "thread_local_plugin", "--message-format=json"]);
    let messages = run(build.current_dir(env!("CARGO_MANIFEST_DIR")));
    let plugin = messages.split('"').find(|text| text.ends_with("thread_local_plugin.so")).unwrap();

    let directory = tempdir().unwrap();
    let copies = ["first.so", "second.so"].map(|name| directory.path().join(name));
    for copy in &copies {
        std::fs::copy(plugin, copy).unwrap();
    }
    let host = compile("plugin_host.c", &["-pthread", "-ldl"], directory.path(), "host");
    let expected =
        ["main", "older", "newer"].map(|name| format!("{name} 100 101\n{name} 200 201\n"));
    assert_eq!(run(Command::new(&host).args(&copies)), expected.concat());
    assert_eq!(run(Command::new(&host).args(&copies).arg("no descriptors")), expected.concat());
}
