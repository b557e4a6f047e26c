use orc_jit::orc_layers::{Compiler, Error, LlvmCompiler};
use orc_jit::{CodeModel, Jit, Level, Module, Object, Target, TargetOptions};

use crate::support::*;

#[test]
fn what_llvm_does_not_know_is_an_error_at_once() {
    let error = Jit::builder().cpu("abacus").build().unwrap_err();
    assert_eq!(error.cause(), Some(&Error::UnknownCpu { name: "abacus".into() }));
    let error = Jit::builder().features("+beads").build().unwrap_err();
    assert_eq!(error.cause(), Some(&Error::UnknownFeature { switch: "+beads".into() }));
    let arm = Target::new("aarch64-unknown-linux-gnu").unwrap();
    let error = arm.with_code_model(CodeModel::Medium).unwrap_err().to_string();
    assert!(error.contains("code model"), "{error}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn cpu_features_and_code_model_are_read_back_and_reach_the_code() {
    use orc_jit::orc_core::BoxError;

    const POPCNT: [u8; 4] = [0xf3, 0x48, 0x0f, 0xb8];
    const COUNT: &str = "@bias = global i64 10
        declare i64 @llabs(i64) nobuiltin
        define i64 @count(i64 %x) {
            %a = call i64 @llabs(i64 %x)  %n = call i64 @llvm.ctpop.i64(i64 %a)
            %b = load i64, ptr @bias  %y = add i64 %n, %b  ret i64 %y
        }";
    in_every_mode(|builder, _| {
        for (cpu, features, model, has_popcnt) in [
            ("x86-64", "", CodeModel::Small, false),
            ("x86-64", "+popcnt", CodeModel::Medium, true),
            ("x86-64-v2", "", CodeModel::Large, true),
            ("x86-64-v2", "-popcnt", CodeModel::Small, false),
        ] {
            let seen = Seen::new();
            let noted = seen.clone();
            let note = move |object: Object| -> Result<Object, BoxError> {
                noted.push(object.bytes().to_vec());
                Ok(object)
            };
            let builder = builder.clone().cpu(cpu).features(features).code_model(model);
            let jit = builder.object_transform(note).build().unwrap();
            let target = jit.target();
            assert_eq!((target.cpu(), target.features()), (cpu, features));
            assert_eq!((target.code_model(), target.triple()), (model, Target::host().triple()));
            assert!(target.data_layout().unwrap().starts_with("e-m:"));
            add(&jit, COUNT);
            assert_eq!(call_hot(&jit, "count", -7), 13);
            let objects = seen.take().concat();
            let has = |bytes: &[u8]| objects.windows(bytes.len()).any(|it| it == bytes);
            assert_eq!((has(&POPCNT), has(b".ltext")), (has_popcnt, model == CodeModel::Large));
        }
    });
}

#[test]
fn floats_are_fused_only_if_that_is_asked_for() {
    // (1 + 2^-30)² - (1 + 2^-29) is 2^-60, which a rounded product loses.
    const RESIDUE: &str = "define i64 @residue(i64 %bits) {
        %x = bitcast i64 %bits to double  %square = fmul double %x, %x
        %rest = fsub double %square, 0x3FF0000000800000
        %y = bitcast double %rest to i64  ret i64 %y
    }";
    let can_fuse = cfg!(target_arch = "aarch64") || Target::host().features().contains("+fma,");
    in_every_mode(|builder, _| {
        for fuse_floats in [false, true] {
            let mut options = TargetOptions::default();
            options.fuse_floats = fuse_floats;
            let jit = builder.clone().target_options(options).build().unwrap();
            add(&jit, RESIDUE);
            let residue = call_hot(&jit, "residue", 0x3FF0_0000_0040_0000);
            assert_eq!(residue != 0, fuse_floats && can_fuse);
        }
    });
}

#[test]
fn the_other_options_reach_the_code() {
    const FUNCTIONS: &str = "declare fastcc void @far(i64)
        define fastcc void @leaf(i64 %x) { ret void }
        define void @stop() { call fastcc void @far(i64 0)  unreachable }";
    let compile = |set: fn(&mut TargetOptions)| {
        let mut options = TargetOptions::default();
        set(&mut options);
        let target = Target::new("x86_64-unknown-linux-gnu").unwrap().with_options(options);
        LlvmCompiler::new(target, Level::O2).compile(Module::parse(FUNCTIONS).unwrap()).unwrap()
    };
    let has =
        |object: &Object, code: &[u8]| object.bytes().windows(code.len()).any(|it| it == code);
    for (set, code) in [
        // push rbp; mov rbp, rsp
        ((|it| it.frame_pointers = true) as fn(&mut TargetOptions), &[0x55, 0x48, 0x89, 0xe5][..]),
        // ud2
        (|it| it.trap_unreachable = true, &[0x0f, 0x0b]),
        // ret 8: the callee pops its arguments.
        (|it| it.guaranteed_tail_calls = true, &[0xc2, 0x08, 0x00]),
    ] {
        assert!(has(&compile(set), code) && !has(&compile(|_| ()), code), "{code:x?}");
    }
}
