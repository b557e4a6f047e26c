//! The layers, stacked over a linker in a session.

use std::sync::{Arc, Mutex};

use orc_core::{
    Address, Dylib, Interface, Layer, LayerUnit, Linker, Object, Responsibility, Session,
};
use orc_layers::{
    CompileLayer, Compiler, Error, Level, LlvmCompiler, Module, Optimizer, Target, Transform,
    TransformLayer,
};
use tracing::span::{Attributes, Id, Record};

use crate::support::*;

/// A linker that only keeps the objects that it is given.
#[derive(Default)]
struct Recorder(Mutex<Vec<Object>>);

impl Layer<Object> for Recorder {
    fn emit(&self, responsibility: Responsibility, object: Object) {
        self.0.lock().unwrap().push(object);
        responsibility.resolve(|_| Some(Address::new(1).into())).unwrap().emit().unwrap();
    }
}

impl Linker for Recorder {
    fn interface(&self, _: &Object) -> orc_core::Result<Interface> {
        unreachable!("a module has its own interface")
    }
}

struct Stack {
    _session: Session,
    dylib: Dylib,
    linker: Arc<Recorder>,
    top: Arc<dyn Layer<Module>>,
}

impl Stack {
    fn new(compiler: impl Compiler) -> Self {
        let (session, linker) = (Session::new(), Arc::<Recorder>::default());
        let top = Arc::new(CompileLayer::new(linker.clone(), compiler));
        Self { dylib: session.create_dylib("main"), _session: session, linker, top }
    }

    fn under(self, transform: impl Transform) -> Self {
        Self { top: Arc::new(TransformLayer::new(self.top, transform)), ..self }
    }

    fn add(&self, module: Module) {
        let interface = module.interface().unwrap();
        // SAFETY: the linker runs nothing.
        unsafe { self.dylib.define(interface, LayerUnit::new(self.top.clone(), module)) }.unwrap();
    }

    fn find(&self, name: &str) -> orc_core::Result<()> {
        self.dylib.lookup(name).map(drop)
    }

    fn objects(&self) -> Vec<Object> {
        self.linker.0.lock().unwrap().clone()
    }
}

#[test]
fn a_module_is_transformed_and_compiled_when_first_needed() {
    let stack = Stack::new(LlvmCompiler::default()).under(|module: &mut Module| {
        *module = Module::parse(module.to_text()?.replace("42", "43"))?;
        Ok(())
    });
    stack.add(module(ANSWER));
    assert!(stack.objects().is_empty());
    stack.find("main").unwrap();
    stack.find("main").unwrap();
    let [object] = &stack.objects()[..] else { panic!("expected one object") };
    assert_eq!(run(object).status.code(), Some(43));
}

#[test]
fn a_failure_fails_only_its_own_symbols() {
    for source in [INVALID, UNSELECTABLE] {
        let stack =
            Stack::new(LlvmCompiler::default()).under(Optimizer::new(Target::host(), Level::O1));
        stack.add(module(source));
        stack.add(module(ANSWER));
        assert!(matches!(cause(stack.find("f")), Error::Invalid { .. } | Error::Fatal { .. }));
        stack.find("main").unwrap();
        assert_eq!(stack.objects().len(), 1);
    }
}

#[test]
fn a_transforms_error_names_the_module() {
    let stack = Stack::new(LlvmCompiler::default()).under(|_: &mut Module| Err("not today".into()));
    stack.add(module(ANSWER));
    assert_eq!(stack.find("main").unwrap_err().to_string(), "input: not today");
}

#[test]
fn users_transforms_and_compilers_see_no_invalid_ir() {
    struct Never;
    impl Compiler for Never {
        fn compile(&self, _: Module) -> orc_core::Result<Object> {
            panic!("invalid IR reached the compiler")
        }
    }
    impl Transform for Never {
        fn apply(&self, _: &mut Module) -> Result<(), orc_core::BoxError> {
            panic!("invalid IR reached the transform")
        }
    }
    for stack in [Stack::new(Never), Stack::new(Never).under(Never)] {
        stack.add(module(INVALID));
        assert!(matches!(cause(stack.find("f")), Error::Invalid { .. }));
    }
}

/// The spans that have been opened.
#[derive(Default)]
struct Names(Mutex<Vec<&'static str>>);

impl tracing::Subscriber for Names {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target().starts_with("orc_layers")
    }
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.0.lock().unwrap().push(span.metadata().name());
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn each_stage_has_a_span() {
    silently(|| {
        let names = Arc::new(Names::default());
        tracing::subscriber::with_default(names.clone(), || build(module(ANSWER), Level::O1));
        assert_eq!(*names.0.lock().unwrap(), ["parse", "verify", "optimize", "codegen"]);
    });
}

#[test]
fn screening_does_not_wait_for_a_subscriber_that_is_in_use() {
    silently(|| {
        let names = Arc::new(Names::default());
        let inputs = [ANSWER.into(), module(ANSWER).to_bitcode().unwrap()];
        let _in_use = names.0.lock().unwrap();
        for input in inputs {
            let screen = || Module::unparsed("input", input).screen();
            tracing::subscriber::with_default(names.clone(), screen).unwrap();
        }
    });
}
