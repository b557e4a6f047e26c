use std::sync::Arc;

use orc_jit::orc_core::{BoxError, InPlace, LayerUnit};
use orc_jit::orc_layers::{CompileLayer, Compiler, Error, LevelSelector, LlvmCompiler};
use orc_jit::orc_link::ObjectLinker;
use orc_jit::{Builder, Jit, Level, Mode, Module, Object, Result, Target};

use crate::support::*;

/// Notes its level whenever it compiles `next`.
struct Noting(Level, LlvmCompiler, Seen<Level>);

impl Noting {
    fn new(target: &Target, level: Level, seen: &Seen<Level>) -> Self {
        Self(level, LlvmCompiler::new(target.clone(), level), seen.clone())
    }
}

impl Compiler for Noting {
    fn compile(&self, mut module: Module) -> Result<Object> {
        if module.to_text()?.lines().any(|it| it.starts_with("define") && it.contains("@next")) {
            self.2.push(self.0);
        }
        self.1.compile(module)
    }
}

/// The level at which `next` ends up.
fn level_of(builder: &Builder, module: Module) -> Level {
    let seen = Seen::new();
    let noted = seen.clone();
    let builder = builder.clone().compiler(move |target, level| Noting::new(target, level, &noted));
    let jit = builder.build().unwrap();
    add_module(&jit, module);
    assert_eq!(call_hot(&jit, "next", 1), 2);
    seen.take().pop().unwrap()
}

fn marked(attribute: &str, flag: &str) -> Module {
    let function = NEXT.replace(") {", &format!(") {attribute} {{"));
    let flags = format!("!llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, {flag}}}");
    Module::parse(format!("{function}\n{flags}")).unwrap()
}

const OTHER_FLAG: &str = r#"!"other", i32 3"#;

#[test]
fn the_caller_chooses_even_for_bitcode_and_over_any_mark() {
    in_every_mode(|builder, _| {
        for level in Level::ALL {
            let bitcode = marked(r#""orc-level"="1""#, OTHER_FLAG).to_bitcode().unwrap();
            let module = Module::from_bytes("bitcode", bitcode).unwrap().with_level(level);
            assert_eq!(level_of(&builder, module), level);
        }
    });
}

#[test]
fn flags_and_attributes_choose() {
    in_every_mode(|builder, _| {
        for (attribute, flag, level) in [
            ("", OTHER_FLAG, Level::O2),
            ("", r#"!"orc-level", i32 1"#, Level::O1),
            ("", r#"!"orc-level", !"3""#, Level::O3),
            (r#""orc-level"="1""#, r#"!"orc-level", i32 3"#, Level::O1),
        ] {
            assert_eq!(level_of(&builder, marked(attribute, flag)), level, "{attribute} {flag}");
        }
    });
}

#[test]
fn no_function_gets_less_than_it_asks_for() {
    let text = format!("{NEXT}\ndefine void @cold() \"orc-level\"=\"0\" {{ ret void }}");
    assert_eq!(level_of(&Jit::builder(), Module::parse(text).unwrap()), Level::O2);
}

#[test]
fn a_mark_that_is_no_level_is_an_error() {
    let jit = Jit::new().unwrap();
    add_module(&jit, marked(r#""orc-level"="7""#, OTHER_FLAG));
    let error = jit.lookup("next").unwrap_err();
    assert_eq!(error.cause(), Some(&Error::Level { mark: "7".into() }));
}

#[test]
fn the_rule_can_be_replaced() {
    let rule = |module: &mut Module, default| -> Result<Level, BoxError> {
        Ok(if module.flag("other")?.as_deref() == Some("3") { Level::O3 } else { default })
    };
    in_every_mode(|builder, _| {
        let builder = builder.level(Level::O1).level_rule(rule);
        assert_eq!(level_of(&builder, marked("", OTHER_FLAG)), Level::O3);
        assert_eq!(level_of(&builder, marked("", r#"!"orc-level", i32 0"#)), Level::O1);
    });
}

#[test]
fn a_module_above_the_jits_level_is_inlined_across_pieces() {
    const CALLER: &str = "define i64 @outer(i64 %x) { %y = call i64 @next(i64 %x)  ret i64 %y }";
    let module = || Module::parse(format!("{NEXT}\n{CALLER}")).unwrap();
    let rule = |_: &mut Module, _| -> Result<Level, BoxError> { Ok(Level::O2) };
    let builder = Jit::builder().mode(Mode::Lazy).level(Level::O0).dispatcher(Arc::new(InPlace));
    for (builder, module) in
        [(builder.clone(), module().with_level(Level::O2)), (builder.level_rule(rule), module())]
    {
        let seen = Seen::new();
        let noted = seen.clone();
        let note = move |module: &mut Module| -> Result<(), BoxError> {
            noted.push(module.to_text()?);
            Ok(())
        };
        let jit = builder.late_transform(note).build().unwrap();
        add_module(&jit, module);
        // Once compiled, it cannot share a piece with its caller.
        assert_eq!((unary(&jit, "next").call(1), unary(&jit, "outer").call(1)), (2, 2));
        let outer = seen.take().into_iter().find(|it| it.contains("@outer")).unwrap();
        assert!(!outer.contains(" call "), "{outer}");
    }
}

#[test]
fn the_selector_is_also_a_layer() {
    let (jit, seen) = (Jit::new().unwrap(), Seen::new());
    let (linker, noted) = (Arc::new(ObjectLinker::new()), seen.clone());
    let selector = LevelSelector::new(Level::O0, move |level| {
        Arc::new(CompileLayer::new(linker.clone(), Noting::new(&Target::host(), level, &noted)))
    });
    let module = marked(r#""orc-level"="3""#, OTHER_FLAG);
    let interface = module.interface().unwrap();
    // SAFETY: the code is harmless.
    unsafe { jit.dylib().define(interface, LayerUnit::new(Arc::new(selector), module)) }.unwrap();
    assert_eq!((unary(&jit, "next").call(1), seen.take()), (2, vec![Level::O3]));
}
