//! The published suite passes what is right, and fails what is wrong.

#[cfg(target_arch = "x86_64")]
#[path = "../../examples/swapped_linker/image.rs"]
mod image;
#[cfg(target_arch = "x86_64")]
#[path = "../../examples/swapped_linker/linker.rs"]
mod linker;

use std::collections::BTreeSet;
use std::sync::Arc;

use orc_jit::conformance::{Capability, Report, Suite};
use orc_jit::orc_core::{Interface, Layer, Linker, Lookup, Responsibility};
use orc_jit::orc_layers::{BaselineCompiler, Compiler, LlvmCompiler, Target};
use orc_jit::orc_link::ObjectLinker;
use orc_jit::{Level, Module, Object, Result};

fn run(suite: Suite) -> Report {
    // SAFETY: the faults that these tests plant give errors and wrong numbers, and nothing worse.
    unsafe { suite.run() }
}

#[track_caller]
fn assert_fails(suite: Suite, expected: &[&str]) {
    let report = run(suite);
    let failed: BTreeSet<_> = report.failures.iter().map(|failure| failure.case).collect();
    assert_eq!(failed, expected.iter().copied().collect(), "{report}");
    assert_eq!(report.is_success(), expected.is_empty());
    assert!(report.passed.len() > 10, "{report}");
}

#[test]
fn our_linker_conforms() {
    assert_fails(Suite::for_linker(Arc::new(ObjectLinker::new())), &[]);
}

#[test]
fn our_compiler_conforms_at_every_level() {
    for level in [Level::O0, Level::O1, Level::O2, Level::O3] {
        assert_fails(Suite::for_compiler(LlvmCompiler::new(Target::host(), level)), &[]);
    }
    assert_fails(Suite::for_compiler(BaselineCompiler::new(Target::host())), &[]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_linker_of_the_example_fails_only_what_it_lacks() {
    let linker = Arc::new(linker::SmallLinker::default());
    assert_fails(
        Suite::for_linker(linker.clone()).without(Capability::IndirectFunctions),
        &["common symbols are merged", "each thread has its own copy"],
    );
    assert_eq!(linker.live_objects(), 0);
}

/// Our linker, with another way to emit.
struct Faulty(ObjectLinker, fn(ObjectLinker, Responsibility, Object));

impl Layer<Object> for Faulty {
    fn emit(&self, responsibility: Responsibility, object: Object) {
        self.1(self.0.clone(), responsibility, object);
    }
}

impl Linker for Faulty {
    fn interface(&self, object: &Object) -> Result<Interface> {
        self.0.interface(object)
    }

    fn imports(&self, object: &Object) -> Result<Lookup> {
        self.0.imports(object)
    }
}

fn faulty(emit: fn(ObjectLinker, Responsibility, Object)) -> Suite {
    Suite::for_linker(Arc::new(Faulty(ObjectLinker::new(), emit)))
}

#[test]
fn a_linker_that_waits_before_it_resolves_is_caught() {
    let suite = faulty(|linker, responsibility, object| {
        let imports = linker.imports(&object).unwrap_or_default();
        responsibility
            .lookup(imports, move |responsibility, _| linker.emit(responsibility, object));
    });
    let report = run(suite);
    assert!(report.failures.iter().any(|it| it.case == "modules can need each other"), "{report}");
}

#[test]
fn a_linker_that_leaks_is_caught() {
    let suite = faulty(|linker, responsibility, object| {
        std::mem::forget(responsibility.dylib().lookup("watched"));
        linker.emit(responsibility, object);
    });
    let cases = [
        "a handle keeps what its code uses, and then lets go",
        "modules that need each other are freed",
    ];
    assert_fails(suite.without(Capability::Constructors), &cases);
}

#[test]
fn a_linker_that_panics_on_bad_input_is_caught() {
    let suite = faulty(|linker, responsibility, object| {
        linker.interface(&object).expect("a planted fault");
        linker.emit(responsibility, object);
    });
    assert_fails(suite, &["a damaged object is an error"]);
}

/// Our compiler, which first replaces one text in the IR by another.
struct Rewriting(&'static str, &'static str);

impl Compiler for Rewriting {
    fn compile(&self, mut module: Module) -> Result<Object> {
        let module = Module::parse(module.to_text()?.replace(self.0, self.1))?;
        LlvmCompiler::new(Target::host(), Level::O0).compile(module)
    }
}

#[test]
fn a_compiler_that_is_wrong_is_caught() {
    let caught = |from, to, case| assert_fails(Suite::for_compiler(Rewriting(from, to)), &[case]);
    caught("thread_local ", "", "each thread has its own copy");
    caught("fmul", "fadd", "jump tables, constant pools and library calls work");
    caught("\"nonsense\"", "\"\"", "a module that cannot be compiled is an error");
}
