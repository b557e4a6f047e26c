//! Users' transforms, and the identities of all steps.

use std::collections::HashSet;
use std::sync::Arc;

use orc_jit::orc_core::BoxError;
use orc_jit::orc_layers::{Compiler, LevelSelector, LlvmCompiler, Optimizer, Pipeline};
use orc_jit::{
    CodeModel, Identified, Identity, Jit, Level, Module, Object, Passes, Target, TargetOptions,
};

use crate::support::*;

const SUM: &str = "define i64 @sum(i64 %x) { %y = add i64 7000, 700  ret i64 %y }";

#[test]
fn transforms_run_before_and_after_the_passes() {
    in_every_mode(|builder, _| {
        let builder = builder.late_transform(rewrite("8700", "42"));
        let jit = builder.transform(rewrite("7000", "8000")).build().unwrap();
        add(&jit, SUM);
        assert_eq!(call_hot(&jit, "sum", 0), 42);
    });
}

#[test]
fn a_pipeline_string_replaces_the_passes_of_every_level() {
    in_every_mode(|builder, _| {
        for (passes, sum) in [("instcombine", 42), ("dce", 7700)] {
            let builder = builder.clone().passes(Passes::parse(passes).unwrap());
            let jit = builder.late_transform(rewrite("7700", "42")).build().unwrap();
            add_module(&jit, Module::parse(SUM).unwrap().with_level(Level::O3));
            assert_eq!(call_hot(&jit, "sum", 0), sum);
        }
    });
}

#[test]
fn an_object_transform_changes_what_is_linked() {
    let patch = |object: Object| -> Result<Object, BoxError> {
        let mut bytes = object.bytes().to_vec();
        if let Some(at) = bytes.windows(8).position(|it| it == b"original") {
            bytes[at..at + 8].copy_from_slice(&42_i64.to_le_bytes());
        }
        Ok(Object::new(object.name(), bytes))
    };
    in_every_mode(|builder, _| {
        let jit = builder.object_transform(patch).build().unwrap();
        add(
            &jit,
            r#"@word = global [8 x i8] c"original", align 8
            define i64 @read(i64 %x) { %y = load i64, ptr @word  ret i64 %y }"#,
        );
        assert_eq!(call_hot(&jit, "read", 0), 42);
    });
}

#[test]
fn a_transform_that_fails_or_breaks_the_module_fails_its_symbols() {
    let refuse = |_: &mut Module| -> Result<(), BoxError> { Err("not today".into()) };
    for (builder, message) in [
        (Jit::builder().transform(refuse), "<module>: not today"),
        (Jit::builder().late_transform(rewrite("%x, 1", "%y, 1")), "invalid IR"),
    ] {
        let jit = builder.build().unwrap();
        add(&jit, NEXT);
        let error = jit.lookup("next").unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

fn pipeline(target: &Target, level: Level, passes: Passes) -> Pipeline {
    Pipeline::new(Arc::new(LlvmCompiler::new(target.clone(), level)))
        .with_transform(Arc::new(Optimizer::new(target.clone(), passes)))
}

#[test]
fn every_setting_changes_the_identity() {
    let x86 = Target::new("x86_64-unknown-linux-gnu").unwrap();
    let with_option = |set: fn(&mut TargetOptions)| {
        let mut options = TargetOptions::default();
        set(&mut options);
        x86.with_options(options)
    };
    let targets = [
        x86.clone(),
        Target::host(),
        Target::new("aarch64-unknown-linux-gnu").unwrap(),
        x86.with_cpu("haswell").unwrap(),
        x86.with_features("+avx").unwrap(),
        x86.with_code_model(CodeModel::Large).unwrap(),
        with_option(|it| it.fuse_floats = true),
        with_option(|it| it.frame_pointers = true),
        with_option(|it| it.trap_unreachable = true),
        with_option(|it| it.guaranteed_tail_calls = true),
    ];
    let mut seen = HashSet::new();
    for target in &targets {
        for level in Level::ALL {
            for passes in [Passes::none(), Level::O1.into(), Passes::parse("dce").unwrap()] {
                let identity = || pipeline(target, level, passes.clone()).identity().unwrap();
                assert!(seen.insert(identity()) && !seen.insert(identity()));
            }
        }
    }
    let host = format!("{:?}", Target::host().identity());
    assert!(host.contains("LLVM 22.") && host.contains(Target::host().cpu()), "{host}");
}

#[test]
fn a_step_with_no_identity_leaves_the_whole_without_one() {
    let plain = || pipeline(&Target::host(), Level::O2, Passes::none());
    let keep = |object: Object| -> Result<Object, BoxError> { Ok(object) };
    let rule = |_: &mut Module, level: Level| -> Result<Level, BoxError> { Ok(level) };
    let selector = || LevelSelector::new(Level::O2, move |_| plain());
    assert_eq!(plain().with_transform(Arc::new(rewrite("a", "b"))).identity(), None);
    assert_eq!(plain().with_object_transform(Arc::new(keep)).identity(), None);
    assert_eq!(selector().with_rule(Arc::new(rule)).identity(), None);

    let mut identities = vec![plain().identity(), selector().identity()];
    for identity in [Identity::new("ab").with("c"), Identity::new("a").with("bc")] {
        let transform = Identified::new(identity.clone(), rewrite("a", "b"));
        let (keep, rule) =
            (Identified::new(identity.clone(), keep), Identified::new(identity, rule));
        identities.push(plain().with_transform(Arc::new(transform)).identity());
        identities.push(plain().with_object_transform(Arc::new(keep)).identity());
        identities.push(selector().with_rule(Arc::new(rule)).identity());
    }
    assert_eq!(identities.iter().flatten().collect::<HashSet<_>>().len(), identities.len());
}
