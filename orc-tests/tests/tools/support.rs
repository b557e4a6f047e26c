use std::path::PathBuf;
use std::sync::Arc;

use orc_jit::orc_core::BoxError;
use orc_jit::orc_link::{Link, Stage};
use orc_jit::{Builder, Jit, Object, Tracker};
use orc_tests::{Fixture, Outcome};

const FIXTURE: &str = "ORC_TEST_FIXTURE";

pub(crate) fn hooked(
    hook: impl Fn(Stage, &mut Link) -> Result<(), BoxError> + Send + Sync + 'static,
) -> Builder {
    Jit::builder().hook(Arc::new(hook))
}

pub(crate) fn add(jit: &Jit, path: PathBuf) -> Tracker {
    let name = path.file_name().unwrap().to_str().unwrap();
    // SAFETY: the tests' objects are harmless.
    unsafe { jit.add_object(Object::new(name, std::fs::read(&path).unwrap())) }.unwrap()
}

pub(crate) fn with_objects(builder: Builder, fixture: &Fixture, names: &[&str]) -> Jit {
    let jit = builder.build().unwrap();
    names.iter().for_each(|name| drop(add(&jit, fixture.path(name))));
    jit
}

/// Calls `int name(void)`.
pub(crate) fn call(jit: &Jit, name: &str) -> i32 {
    // SAFETY: the tests' functions have this type.
    unsafe { jit.function::<extern "C" fn() -> i32>(name) }.unwrap().call()
}

/// Runs the current test once more, in a process of its own, after the words of `prefix`.
pub(crate) fn run_again(fixture: &Fixture, prefix: &str) -> Outcome {
    let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let test = format!("'{}' --exact {} --nocapture", program.display(), thread.name().unwrap());
    fixture.sh(&format!("env {FIXTURE}=. {prefix} {test}"))
}

/// Whether this is that second run, whose current directory is the fixture.
pub(crate) fn is_second_run() -> bool {
    std::env::var_os(FIXTURE).is_some()
}

pub(crate) fn output(outcome: &Outcome) -> String {
    assert!(outcome.status.success(), "{outcome}");
    String::from_utf8_lossy(&outcome.stdout).into()
}

#[track_caller]
pub(crate) fn assert_in_order(text: &str, phrases: &[&str]) {
    phrases.iter().fold(text, |rest, phrase| match rest.split_once(phrase) {
        Some((_, rest)) => rest,
        None => panic!("`{phrase}` does not come where it should in:\n{text}"),
    });
}
