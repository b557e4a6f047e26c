//! What an entry is found by.

#[expect(dead_code, reason = "only a build script exports it")]
#[path = "../../../orc-layers/source_digest.rs"]
mod source_digest;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use orc_jit::cache::{Cache, CacheLayer, MemoryStore};
use orc_jit::orc_core::BoxError;
use orc_jit::orc_layers::{
    CodeModel, Compiler, Identified, Identity, LlvmCompiler, Target, TargetOptions,
};
use orc_jit::orc_link::{InProcess, ObjectLinker};
use orc_jit::{Builder, Jit, Level, Module, Object, Passes};

use crate::runs::{MODES, Run, memory};

const DOUBLE: &str = "define i64 @f(i64 %x) { %y = add i64 %x, %x  ret i64 %y }";

fn nothing(_: &mut Module) -> Result<(), BoxError> {
    Ok(())
}

fn same(object: Object) -> Result<Object, BoxError> {
    Ok(object)
}

fn keep(_: &mut Module, level: Level) -> Result<Level, BoxError> {
    Ok(level)
}

fn named<T>(name: &str, step: T) -> Identified<T> {
    Identified::new(Identity::new(name), step)
}

/// Whether anything had to be compiled.
fn compiles(cache: &Cache, builder: Builder, module: Module) -> bool {
    let run = Run::new(builder.cache(cache.clone()), [module]);
    assert_eq!(run.call("f", 21), 42);
    !run.compiled().is_empty()
}

#[test]
fn changing_any_one_ingredient_misses() {
    let x86 = cfg!(target_arch = "x86_64");
    let mut options = TargetOptions::default();
    options.frame_pointers = true;
    let llvm = |target: &Target, level| LlvmCompiler::new(target.clone(), level);
    let base = Jit::builder;
    let builders = [
        base(),
        base().level(Level::O1),
        base().level(Level::O1).passes(Level::O2.into()),
        base().passes(Passes::none()),
        base().passes("instcombine".parse().unwrap()),
        base().cpu(if x86 { "x86-64" } else { "cortex-a53" }),
        base().cpu(if x86 { "k8" } else { "cortex-a57" }),
        base().features(if x86 { "-popcnt" } else { "-crc" }),
        base().code_model(CodeModel::Large),
        base().target_options(options),
        base().transform(named("one", nothing)),
        base().transform(named("two", nothing)),
        base().late_transform(named("one", nothing)),
        base().object_transform(named("one", same)),
        base().level_rule(named("one", keep)),
        base().compiler(move |target, level| named("one", llvm(target, level))),
    ];
    let text = |text: &str| Module::unparsed("input", text.to_owned());
    let modules: [&dyn Fn() -> Module; 4] = [
        &|| text(&DOUBLE.replace("add i64 %x, %x", "mul i64 %x, 2")),
        &|| text(DOUBLE).with_level(Level::O3),
        &|| Module::parse(DOUBLE).unwrap(),
        &|| Module::parse(DOUBLE.replace("add", "add nsw")).unwrap(),
    ];
    let cache = memory();
    for is_cold in [true, false] {
        for mode in MODES {
            for (index, builder) in builders.iter().enumerate() {
                let compiled = compiles(&cache, builder.clone().mode(mode), text(DOUBLE));
                assert_eq!(compiled, is_cold, "builder {index}, {mode:?}");
            }
            for (index, module) in modules.iter().enumerate() {
                let compiled = compiles(&cache, base().mode(mode), module());
                assert_eq!(compiled, is_cold, "module {index}, {mode:?}");
            }
        }
    }
}

#[test]
fn the_triple_and_the_versions_are_ingredients() {
    let linker = Arc::new(ObjectLinker::with_executor(Arc::new(InProcess::new())));
    let compiler = |triple| LlvmCompiler::new(Target::new(triple).unwrap(), Level::O2);
    let scope =
        |triple| CacheLayer::new(linker.clone(), compiler(triple), memory()).scope().unwrap();
    assert_eq!(scope("x86_64-pc-linux-gnu"), scope("x86_64-pc-linux-gnu"));
    assert_ne!(scope("x86_64-pc-linux-gnu"), scope("x86_64-pc-linux-musl"));

    // Neither version can be changed here, but both are in what is hashed.
    let llvm =
        orc_tests::Run::succeed(std::process::Command::new("llvm-config-22").arg("--version"));
    let identity = format!("{:?}", compiler("x86_64-pc-linux-gnu").identity().unwrap());
    assert!(identity.contains(llvm.trim()) && identity.contains(env!("CARGO_PKG_VERSION")));
}

#[test]
fn so_is_the_source_of_this_build() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../orc-layers/src");
    let identity = format!("{:?}", LlvmCompiler::default().identity().unwrap());
    assert!(identity.contains(&format!("{:016x}", source_digest::of(&source).unwrap())));

    let digest = |text| {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("inner")).unwrap();
        fs::write(directory.path().join("inner/file.rs"), text).unwrap();
        source_digest::of(directory.path()).unwrap()
    };
    assert_eq!(digest("one"), digest("one"));
    assert_ne!(digest("one"), digest("two"));
}

#[test]
fn the_name_of_a_module_and_the_number_of_threads_are_not() {
    for mode in MODES {
        let (cache, builder) = (memory(), Jit::builder().mode(mode));
        assert!(compiles(&cache, builder.clone(), Module::unparsed("one", DOUBLE)));
        let builder = builder.jobs(7.try_into().unwrap());
        assert!(!compiles(&cache, builder, Module::unparsed("another", DOUBLE)));
    }
}

#[test]
fn nothing_is_kept_of_a_step_with_no_identity() {
    struct Anonymous(LlvmCompiler);
    impl Compiler for Anonymous {
        fn compile(&self, module: Module) -> orc_jit::Result<Object> {
            self.0.compile(module)
        }
    }
    let builders = [
        Jit::builder().transform(nothing),
        Jit::builder().late_transform(nothing),
        Jit::builder().object_transform(same),
        Jit::builder()
            .compiler(|target, level| Anonymous(LlvmCompiler::new(target.clone(), level))),
    ];
    let cache = Cache::new(MemoryStore::new(1 << 20));
    for (builder, mode) in builders.iter().flat_map(|builder| MODES.map(|mode| (builder, mode))) {
        assert!(compiles(&cache, builder.clone().mode(mode), Module::unparsed("input", DOUBLE)));
    }
    assert!(compiles(&cache, Jit::builder().level_rule(keep), Module::parse(DOUBLE).unwrap()));
    assert_eq!(cache.stats(), Default::default());
}
