use std::collections::BTreeSet;

use orc_jit::{Error, Function, IrLibrary, Jit, Module, Specialization, Specialized, Variables};
use orc_tests::Fixture;

pub(crate) type Unary = Function<extern "C" fn(i64) -> i64>;

/// A library of modules called `0.ll`, `1.ll` and so on.
pub(crate) fn library(texts: &[&str]) -> IrLibrary {
    IrLibrary::new(modules(texts)).unwrap()
}

pub(crate) fn modules(texts: &[&str]) -> Vec<Module> {
    let parse = |(number, text)| Module::parse(text).unwrap().with_name(format!("{number}.ll"));
    texts.iter().enumerate().map(parse).collect()
}

pub(crate) fn library_of(fixture: &Fixture, files: &[&str]) -> IrLibrary {
    IrLibrary::new(files.iter().map(|&it| Module::from_bytes(it, fixture.read(it)).unwrap()))
        .unwrap()
}

#[track_caller]
pub(crate) fn closure(library: &IrLibrary, entry: &str) -> String {
    library.closure([entry], Variables::Copied).unwrap().to_text().unwrap()
}

/// The globals that `text` has, in order of their names, with a `?` after each declaration.
pub(crate) fn globals(text: &str) -> String {
    let lines = text
        .lines()
        .filter(|line| ["define", "declare", "@"].iter().any(|it| line.starts_with(it)));
    let describe = |line: &str| {
        let name = line.split_once('@').unwrap().1.split([' ', '(']).next().unwrap();
        let is_declared = line.starts_with("declare") || line.contains("= external ");
        format!("{name}{}", if is_declared { "?" } else { "" })
    };
    Vec::from_iter(lines.map(describe).collect::<BTreeSet<_>>()).join(" ")
}

/// Runs the closure of `entry`, which takes and gives an integer.
#[track_caller]
pub(crate) fn run(library: &IrLibrary, entry: &str, argument: i64) -> i64 {
    let jit = Jit::new().unwrap();
    // SAFETY: the tests' code is harmless, and the type is checked against the IR's.
    let function: Unary = unsafe {
        jit.add_module(library.closure([entry], Variables::Copied).unwrap()).unwrap();
        jit.function(entry).unwrap()
    };
    function.call(argument)
}

pub(crate) fn begin(library: &IrLibrary, generated: &str) -> Specialization {
    let mut unit = library.specialize("unit").unwrap();
    unit.add_module(Module::parse(generated).unwrap()).unwrap();
    unit
}

#[track_caller]
pub(crate) fn compile(jit: &Jit, mut unit: Specialization, name: &str) -> Specialized {
    unit.register(name).unwrap();
    // SAFETY: the tests' code is harmless.
    unsafe { jit.add_specialization(unit.finalize().unwrap()) }.unwrap()
}

#[track_caller]
pub(crate) fn unary(jit: &Jit, unit: Specialization, name: &str) -> Unary {
    // SAFETY: the type is checked against the IR's.
    unsafe { compile(jit, unit, name).function(name) }.unwrap()
}

#[track_caller]
pub(crate) fn refusal<T: std::fmt::Debug>(result: Result<T, Error>, phrase: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(phrase), "{error}");
    error
}

#[track_caller]
pub(crate) fn assert_has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no `{phrase}` in:\n{text}");
    }
}
